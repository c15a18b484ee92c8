"""Compares two texts in time that grows with their length, and writes and reads unified diffs."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from greenroom.threads import end_if_stopped

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_MOST_PAIRS = 200_000  # of equal items to choose among, or one for each item if that is more


class Stretch(NamedTuple):
    """Holds the indexes of neighbouring items that are the same, or that replace each other."""

    same: bool
    old: range
    new: range


class Line(NamedTuple):
    kind: str  # added, removed, same, note, or gap where a hunk begins
    text: str = ""
    old: int | None = None  # its number on each side; for a gap, that of the line after it
    new: int | None = None


def write_diff(old: Sequence[str], new: Sequence[str], names: tuple[str, str]) -> Iterator[str]:
    """Yields the lines of a unified diff. Those of `old` and `new` bring their own line ends."""
    for number, hunk in enumerate(hunks(old, new, context=3)):
        if number == 0:
            yield from (f"--- {names[0]}\n", f"+++ {names[1]}\n")
        first, last = hunk[0], hunk[-1]
        before, after = _span(first.old.start, last.old.stop), _span(first.new.start, last.new.stop)
        yield f"@@ -{before} +{after} @@\n"
        for same, removed, added in hunk:
            yield from ((" " if same else "-") + old[index] for index in removed)
            yield from ("+" + new[index] for index in added if not same)


def _span(start: int, stop: int) -> str:
    return str(stop) if stop - start == 1 else f"{start + (stop > start)},{stop - start}"


def hunks(old: Sequence[str], new: Sequence[str], context: int) -> Iterator[list[Stretch]]:
    """Yields each group of changes, with up to `context` unchanged items on either side."""

    def same(at: int, to: int, count: int) -> list[Stretch]:
        return [Stretch(True, range(at, at + count), range(to, to + count))] if count else []

    hunk: list[Stretch] = []
    at = to = 0  # where the last change ended
    for change in _changes(old, new):
        between = change.old.start - at
        if hunk and between > 2 * context:
            yield hunk + same(at, to, context)
            hunk = []
        shown = between if hunk else min(between, context)
        hunk += [*same(change.old.start - shown, change.new.start - shown, shown), change]
        at, to = change.old.stop, change.new.stop
    if hunk:
        yield hunk + same(at, to, min(len(old) - at, context))


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[Stretch]:
    def trimmed(a: range, b: range) -> Stretch:
        most, head, tail = min(len(a), len(b)), 0, 0
        while head < most and old[a[head]] == new[b[head]]:
            head += 1
        while head + tail < most and old[a[~tail]] == new[b[~tail]]:
            tail += 1
        return Stretch(False, a[head : len(a) - tail], b[head : len(b) - tail])

    _, a, b = trimmed(range(len(old)), range(len(new)))
    at, to = a.start, b.start
    for i, j in [*_common(old, a, new, b), (a.stop, b.stop)]:
        if at < i or to < j:
            change = trimmed(range(at, i), range(to, j))
            if change.old or change.new:
                yield change
        at, to = i + 1, j + 1


def _common(old: Sequence[str], a: range, new: Sequence[str], b: range) -> list[tuple[int, int]]:
    """Pairs the items of a common subsequence, by the method of Hunt and Szymanski.

    Its cost is the number of pairs of equal items. So where an item occurs very often, its nth
    occurrence is tried only with those near its nth on the other side. The diff may then be
    longer than it needs to be, but it is still right.
    """
    places = defaultdict(list)
    for i in a:
        places[old[i]].append(i)
    width = max(1, _MOST_PAIRS // max(1, len(b)))
    seen: Counter[str] = Counter()
    ends: list[int] = []  # for each length, the earliest index at which a subsequence of it ends
    chains: list[Any] = [None]  # and that subsequence, as a linked list from its last pair
    for j in b:
        end_if_stopped()
        if not (equal := places.get(item := new[j])):
            continue
        start = max(0, min(seen[item] - width // 2, len(equal) - width))
        seen[item] += 1
        for i in reversed(equal[start : start + width]):
            length = bisect_left(ends, i)
            if length == len(ends):
                ends.append(i)
                chains.append((i, j, chains[length]))
            elif i < ends[length]:
                ends[length], chains[length + 1] = i, (i, j, chains[length])
    pairs, chain = [], chains[-1]
    while chain:
        i, j, chain = chain
        pairs.append((i, j))
    return pairs[::-1]


def read_diff(diff: str) -> Iterator[Line]:
    """Hunks are counted off, since a changed line may start with `---`."""
    old = new = old_left = new_left = 0
    for line in diff.removesuffix("\n").split("\n"):
        sign, text = line[:1], line[1:]
        if (old_left > 0 or new_left > 0) and sign in ("+", "-", " "):
            if sign == "+":
                yield Line("added", text, new=new)
            elif sign == "-":
                yield Line("removed", text, old=old)
            else:
                yield Line("same", text, old, new)
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = map(int, hunk.groups("1"))
            yield Line("gap", old=old, new=new)
        elif not line.startswith(("--- ", "+++ ", "index ")):
            yield Line("note", line)
