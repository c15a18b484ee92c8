import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom import diffs
from greenroom.diffs import read_diff, write_diff

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "--- d\n"]), max_size=40)


def applied(old, diff):
    new, done = [], 0
    for line in read_diff(diff) if diff else ():
        if line.kind == "added":
            missing = line.new - 1 - len(new)
            new, done = [*new, *old[done : done + missing], f"{line.text}\n"], done + missing
        elif line.kind != "gap":
            assert old[line.old - 1] == f"{line.text}\n"
            new, done = new + old[done : line.old - (line.kind == "removed")], line.old
    return new + old[done:]


@pytest.mark.parametrize("most_pairs", [1, 100, 200_000])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(old=texts, new=texts)
def test_a_diff_turns_the_old_text_into_the_new(most_pairs, old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffs, "_MOST_PAIRS", most_pairs)
        assert applied(old, "".join(write_diff(old, new, ("a", "b")))) == new


@pytest.mark.parametrize("changed", [[0], [5], [29], [5, 12], [5, 13], range(30)])
@pytest.mark.parametrize("to", [[], ["new\n"], ["new\n", "too\n"]])
def test_hunks_are_laid_out_as_usual(changed, to):
    old = [f"{number}\n" for number in range(30)]
    new = [each for at, line in enumerate(old) for each in (to if at in changed else [line])]
    assert list(write_diff(old, new, ("a", "b"))) == list(difflib.unified_diff(old, new, "a", "b"))


def test_changes_far_apart_in_a_long_text_of_repeated_lines_stay_small():
    old = [f"row {number % 100}\n" for number in range(20_000)]
    new = ["first\n", *old[:-1], "last\n"]
    lines = read_diff("".join(write_diff(old, new, ("a", "b"))))
    assert [(line.kind, line.text) for line in lines if line.kind in ("added", "removed")] == [
        ("added", "first"),
        ("removed", "row 99"),
        ("added", "last"),
    ]
