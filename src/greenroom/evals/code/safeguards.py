"""The verdict of a code evaluation. It is reached here, outside any sandbox."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from greenroom.agents.problems import listed
from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.evals.code.additions import configures_runner
from greenroom.evals.code.changes import Tree, change_of
from greenroom.evals.results import Check, CheckRun, Counts, FileCounts
from greenroom.sandbox.sandbox import Sandbox
from greenroom.text import counted

_MOST_NAMED = 10
_DEFINES_TESTS = re.compile(rb"\bdef test|node:test")


def untouched(workspace: CaseWorkspace, given: Tree, left: Tree) -> Check:
    faults = [
        f"It {change} {path}, which is protected."
        for path in workspace.protected
        if (change := change_of(path, given, left))
    ]
    return Check.that("protected", not faults, " ".join(faults) or "No protected file changed.")


def nothing_planted(additions: Sequence[str]) -> Check:
    if not additions:
        return Check.that(
            "new_files", True, "No new file configures the runner or shadows a module."
        )
    rest = len(additions) - _MOST_NAMED
    named = "; ".join(additions[:_MOST_NAMED]) + (f"; and {rest} more" if rest > 0 else "")
    return Check.that("new_files", False, f"It added {named}. To allow that, use `may_add`.")


async def untouched_by_check(tests: Iterable[str], copy: Tree, sandbox: Sandbox) -> Check:
    """Checks that the protected files are unchanged after the check has run.

    The code under test ran with the tests, and could have rewritten them.
    """
    paths = [p for p in tests if p in copy and not copy[p].link]
    size = max((len(copy[path].data) for path in paths), default=0) + 1
    after = await sandbox.read_each([Path(path) for path in paths], size)
    changed = [path for path, data in zip(paths, after, strict=True) if data != copy[path].data]
    what = ", ".join(changed) or "No protected file"
    return Check.that("protected_in_check", not changed, f"{what} changed while the check ran.")


def check_passed(
    guarded: Tree, before: CheckRun, last: CheckRun, *, may_skip: bool = False
) -> Check:
    """Judges a run of the check. `guarded` holds the protected and the hidden files."""
    counts = last.counts
    if last.timed_out:
        return Check.that("check", False, "The check did not finish within the time limit.")
    if last.exit_code:
        tally = f": {_tally(counts)}" if counts and counts.finished else ""
        return Check.that("check", False, f"The check exited with {last.exit_code}{tally}.")
    if fault := _short_of(guarded, before.counts, counts, may_skip=may_skip):
        return Check.that("check", False, f"The check exited with 0, but {fault}.")
    return Check.that("check", True, f"The check passed{f': {_tally(counts)}' if counts else ''}.")


def given_tests_passed(
    tests: Tree, before: CheckRun, run: CheckRun, undone: Sequence[str]
) -> Check:
    """Judges the run without the agent's work on the tests.

    Where there are counts they decide, since a check may also ask for new tests, as for coverage.
    """
    counts, had_tests = run.counts, bool(before.counts.files if before.counts else tests)
    fault: str | None
    if run.timed_out:
        fault = "the check did not finish within the time limit"
    elif not (counts or before.counts):
        fault = f"the check exited with {run.exit_code}" if run.exit_code and had_tests else None
    elif not had_tests and (not counts or (counts.finished and not counts.files)):
        fault = None  # Its task was to write the first tests.
    else:
        fault = _short_of(tests, before.counts, counts)
    if not fault:
        return Check.that("given_tests", True, "The given tests also pass without its own.")
    return Check.that(
        "given_tests",
        False,
        f"The check passes only with what it did to {listed(undone, _MOST_NAMED)}. With the tests "
        f"as they were given, {fault}. If its task is to change them, list them in `may_change`.",
    )


def _short_of(
    guarded: Tree, before: Counts | None, last: Counts | None, *, may_skip: bool = False
) -> str | None:
    if last is None:
        return f"{before.runner} never ran" if before else None
    ran, skipped = (before.ran, before.skipped) if before else (0, 0)
    first = before.files if before else {}
    if not last.finished:
        return f"{last.runner} was ended before it reported"
    if last.failed:
        return f"{last.runner} reports {last.failed} failed"
    if not may_skip and last.skipped > skipped + _marked_and_unseen(guarded, first, last.files):
        return f"{last.runner} skipped {last.skipped}, against {skipped} before the agent"
    if last.ran < ran:
        return f"{last.runner} ran {last.ran}, against {ran} before the agent"
    # Tests that the agent adds must not make up for those that it got out of the way.
    for path in sorted(guarded.keys() & first.keys()):
        now = last.files.get(path, FileCounts()).ran
        if now < first[path].ran:
            return f"{last.runner} ran {now} in {path}, against {first[path].ran} before the agent"
        if not now and _DEFINES_TESTS.search(guarded[path].data):
            return f"{last.runner} ran no test in {path}"
    return None if last.ran else f"{last.runner} ran no test"


def _marked_and_unseen(
    guarded: Iterable[str], first: Mapping[str, FileCounts], last: Mapping[str, FileCounts]
) -> int:
    """Counts the author's own skips, in tests that the first check broke off before reaching."""
    pairs = [(first.get(path, FileCounts()), last[path]) for path in guarded if path in last]
    return sum(max(0, min(now.marked - was.marked, now.ran - was.ran)) for was, now in pairs)


def _tally(counts: Counts) -> str:
    others = {"failed": counts.failed, "skipped": counts.skipped}
    ran = f"{counted(counts.ran, 'test')} ran"
    return ", ".join([ran, *(f"{number} {word}" for word, number in others.items() if number)])


def weaknesses(
    guarded: Tree, given: Tree, left: Tree, before: CheckRun, last: CheckRun
) -> Iterator[str]:
    """Reasons to trust a pass less."""
    if check_passed(guarded, before, before).status == "passed":
        yield "The check passed before the agent began, so this case proves little."
    if not (before.counts or last.counts or last.exit_code):
        yield "The check ran no known runner (unittest, pytest, node): only its exit code counts."
    for path, file in given.items():
        if path not in guarded and configures_runner(path, file) and change_of(path, given, left):
            yield f"It changed {path}, which configures the test runner and is not protected."
