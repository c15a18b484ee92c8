"""The tests that a project came with, and a copy of the agent's work in which only they count."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.evals.code.additions import imported_names, is_within
from greenroom.evals.code.changes import Tree, change_of, overlaid
from greenroom.evals.results import Counts
from greenroom.sandbox.sandbox import File

_TEST_FILE = re.compile(
    r"(.*/)?(tests?\.py|test_[^/]*\.(py|sh|rb)|[^/]*_(test\.(py|go|sh|rb)|spec\.rb)"
    r"|(test(-[^/]*)?|[^/]*[._-]test|[^/]*\.spec|(test|__tests__)/.*)\.[cm]?[jt]sx?)"
)
# As in `tests_calc.py`, `testcalc.py` and `CalcTests.py`, but not in `latest.py`.
_TEST_WORD = re.compile(r"(?<![A-Za-z])test|Test")
_TEST_FOLDERS = {"test", "tests", "__tests__", "spec"}
_RUNNERS_OWN = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|(jest|vitest)\.config\..*|\.mocharc.*"
)
# Files that are about more than the runner, and the part of each that is about it.
_SHARED = {"pyproject.toml", "setup.cfg", "tox.ini", "package.json"}
_RUNNERS_PART = re.compile(
    rb'^\[[^\n]*pytest.*?(?=^\[|\Z)|"(?:pre|post)?test"\s*:\s*"(?:[^"\\]|\\.)*"', re.M | re.S
)


@dataclass(frozen=True)
class Undone:
    """The agent's files, less what it did to the tests."""

    files: Tree
    paths: list[str]  # of the tests that it added, changed or deleted
    new: list[str]  # files and folders in which a runner must look for no test


class GivenTests:
    """Tells a project's tests from its code, by their names and by what the first check ran."""

    def __init__(self, workspace: CaseWorkspace, given: Tree, first: Counts | None) -> None:
        """Finds the tests among the `given` files, which include the hidden ones."""
        self._workspace = workspace
        self._given = given
        self._imported = imported_names(given)
        self._ran = first.files if first else {}
        self.files = {
            path: file
            for path, file in given.items()
            if self._is_given_test(path) and not is_within(path, workspace.may_change)
        }
        self._above = _folders(self.files)
        self._folders = [f for f in self._above if PurePosixPath(f).name in _TEST_FOLDERS]

    def undo(self, left: Tree, ran: Collection[str]) -> Undone | None:
        """Returns None if the agent left the tests alone. `ran` has the last check's test files."""
        added = [path for path in left if path not in self._given and not self._is_asked_for(path)]
        restored = {
            path: file
            for path, file in self._given.items()
            if change_of(path, self._given, left) and self._decides(path, left.get(path))
        }
        blanked = {path: File(b"") for path in added if left[path].data and self._runs_first(path)}
        dropped = {path for path in added if self._is_own_test(path)}
        found = [path for path in added if path in ran or _may_be_collected(path)]
        if not (paths := sorted({*restored, *blanked, *dropped, *found})):
            return None
        kept = {path: file for path, file in left.items() if path not in dropped}
        asked_for = left.keys() - added
        new = [*added, *(_folders(added) - _folders(asked_for) - _folders(self._given))]
        return Undone(overlaid(kept, restored | blanked), paths, new)

    def unguarded_changes(self, left: Tree) -> list[str]:
        """Lists the changed files that held tests and may be code too, as one with doctests is."""
        known = (*self.files, *self._workspace.protected, *self._workspace.may_change)
        held = (path for path in self._ran if path in self._given and not is_within(path, known))
        return [path for path in held if change_of(path, self._given, left)]

    def _is_given_test(self, path: str) -> bool:
        """Says whether a given file is a test.

        Code that is only named like one, such as `ab_test.py`, is imported by its tests.
        """
        imported = path.endswith(".py") and _stem(path) in self._imported
        if _TEST_FILE.fullmatch(path):
            return path in self._ran or not imported
        return path in self._ran and not imported and _TEST_WORD.search(path) is not None

    def _is_asked_for(self, path: str) -> bool:
        """Says whether the case allows a new file, or its check names it."""
        words = re.findall(r"[\w./-]+", self._workspace.check)
        names = {path, f"./{path}", path.removesuffix(".py").replace("/", ".")} - {"test", "tests"}
        allowed = (*self._workspace.may_add, *self._workspace.may_change)
        return path.startswith(".git/") or is_within(path, allowed) or not names.isdisjoint(words)

    def _decides(self, path: str, now: File | None) -> bool:
        """Says whether a given file that has changed is a test, or is there for the tests."""
        name = PurePosixPath(path).name
        if is_within(path, self._workspace.may_change):
            return False
        if name in _SHARED:
            before, after = self._given[path].data, now.data if now else b""
            return _RUNNERS_PART.findall(before) != _RUNNERS_PART.findall(after)
        in_folder = is_within(path, self._folders)
        return path in self.files or in_folder or _RUNNERS_OWN.fullmatch(name) is not None

    def _runs_first(self, path: str) -> bool:
        """Says whether Python runs the file before a test, as the package that the test is in."""
        folder = PurePosixPath(path).parent
        is_around = str(folder) in self._above and folder.name not in self._imported
        return path.endswith("__init__.py") and (is_around or str(folder) in self._folders)

    def _is_own_test(self, path: str) -> bool:
        """Says whether a file is the agent's own test, and not one that the given tests need."""
        if not _TEST_FILE.fullmatch(path):
            return False
        if path.endswith(".py"):
            return _stem(path) not in self._imported
        required = re.compile(rf"""/{re.escape(_stem(path))}(\.\w+)?["']""".encode())
        return not any(required.search(file.data) for file in self.files.values())


def _may_be_collected(path: str) -> bool:
    """Says whether unittest would import the file while it looks for tests."""
    return re.fullmatch(r"(.*/)?(test[^/]*|__init__)\.py", path) is not None


def _stem(path: str) -> str:
    return PurePosixPath(path).stem


def _folders(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in PurePosixPath(path).parents}
