"""Freezes a dataset's file: what is kept is its cases, however the file was saved."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import PurePath

from greenroom.agents.file_store import MAX_FILE_BYTES, MemoryFiles, is_reference
from greenroom.agents.problems import Problem, SpecError, Unreadable, quoted
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import MOST_ROWS, Dataset, Fields, write_rows
from greenroom.agents.spec.paths import PathField, path_fields
from greenroom.agents.spec.rows.columns import BadCell, Columns
from greenroom.agents.spec.rows.formats import MOST_COLUMNS, READERS, TOO_WIDE, Row, read_rows
from greenroom.agents.spec.rows.frozen import NO_ROWS, TOO_MANY, RowChecker, own_fields
from greenroom.agents.spec.rows.names import name_for, unique_names
from greenroom.agents.spec.schema import Spec

_MOST_PROBLEMS = 20
_TOO_LARGE = f"has more than {MAX_FILE_BYTES >> 20} MB of cases. Split it into several files."


@dataclass(frozen=True)
class SavedFile:
    """A dataset's file as it is on disk."""

    path: str  # for messages
    data: bytes
    freeze_paths: Callable[[Case], Case]  # gives a row's case references for its paths


def freeze_datasets(
    spec: Spec, open_file: Callable[[PathField], SavedFile], store: MemoryFiles, warnings: list[str]
) -> Spec:
    """Gives each dataset a name and its rows' reference, or raises `SpecError`.

    Frozen rows have a case's fields, so `columns` has done its work and is left out.
    """
    entries, problems = list(spec.tests), []
    labels = {entry.name for entry in spec.cases}
    taken = {case.name for case in spec.cases if not isinstance(case, Dataset)}
    for field in path_fields(spec):
        if not field.content.rows or is_reference(field.value):
            continue
        written = entries[index := int(field.location[1])].document()
        labels.add(name := written.get("name") or _unused(PurePath(field.value).name, labels))
        try:
            dataset = Dataset.model_validate(written | {"name": name})
            reader = _Reader(spec, dataset, open_file(field))
            frozen = {"name": name, "file": store.add(reader.freeze(taken))}
        except SpecError as error:
            problems += error.errors
            continue
        warnings += reader.warnings
        written.pop("columns", None)
        written.pop("has_workspaces", None)
        written |= {"has_workspaces": True} if reader.has_workspaces else {}
        entries[index] = Dataset.model_validate(written | frozen)
    if problems:
        raise SpecError(problems)
    return spec.model_copy(update={"tests": entries})


def _unused(name: str, taken: set[str]) -> str:
    names = chain([name[:200]], (f"{name[:190]} ({number})" for number in count(2)))
    return next(each for each in names if each not in taken)


class _Reader:
    """Reads one entry's file."""

    def __init__(self, spec: Spec, dataset: Dataset, file: SavedFile) -> None:
        self.warnings: list[str] = []
        self._dataset = dataset
        self._file = file
        self._columns = Columns(dataset.columns)
        self._checker = RowChecker(spec, dataset)
        self._problems: list[Problem] = []
        self._present: dict[str, None] = {}  # the columns so far, in order
        self._rows: list[Fields] = []
        self._asked: list[str] = []
        self._named: dict[str, int] = {}
        self._unchecked: list[int] = []
        self._above_header: list[int] = []
        self._cut: list[Problem] = []

    @property
    def has_workspaces(self) -> bool:
        return any("workspace" in row for row in self._rows)

    def freeze(self, taken: set[str]) -> bytes:
        """Returns the frozen rows, whose names join those `taken`, or raises `SpecError`."""
        try:
            self._read()
        except Unreadable as error:
            self._problems.append(Problem("", str(error), error.line))
        except SpecError as error:
            self._problems += error.errors
        if self._problems:
            raise SpecError(replace(each, file=self._file.path) for each in self._problems)
        names = unique_names(self._rows, self._asked, self._dataset.name, taken)
        frozen = write_rows(map(_named, names, self._rows))
        if len(frozen) > MAX_FILE_BYTES:
            raise SpecError([Problem("", _TOO_LARGE, file=self._file.path)])
        doubts = [*self._cut[:_MOST_PROBLEMS], *(Problem("", text) for text in self._doubts())]
        self.warnings = [str(replace(each, file=self._file.path)) for each in doubts]
        return frozen

    def _read(self) -> None:
        if (suffix := PurePath(self._dataset.file).suffix.lower()) not in READERS:
            fix = "Save a spreadsheet as 'CSV UTF-8'."
            raise _refusal(f"must end in one of {', '.join(READERS)}. {fix}")
        size = rows = 0
        for row in read_rows(suffix, self._file.data, self._columns):
            if row.above_header:
                self._above_header.append(row.number)
                continue
            if (rows := rows + 1) > MOST_ROWS:
                raise _refusal(TOO_MANY)
            self._present |= dict.fromkeys(row.cells)
            if len(self._present) > MOST_COLUMNS:
                raise _refusal(TOO_WIDE)
            self._cut += row.warnings
            if len(self._problems) < _MOST_PROBLEMS and self._add(row):
                size += len(json.dumps(self._rows[-1], ensure_ascii=False))
            if size > MAX_FILE_BYTES:  # as YAML's aliases can make of a small file
                raise _refusal(_TOO_LARGE)
        if not rows:
            raise _refusal(NO_ROWS)
        # A column that is missing is the cause of what its rows lack.
        if faults := [Problem("", text) for text in self._columns.faults(self._present)]:
            self._problems = faults

    def _add(self, row: Row) -> bool:
        try:
            fields = self._columns.read(row.cells)
            case = self._file.freeze_paths(self._checker.case_of(fields))
        except BadCell as error:
            return self._refuse(row, quoted(error.column), str(error))
        except SpecError as error:
            for problem in error.errors:
                self._refuse(row, self._place(row, problem.path), self._advised(row, problem))
            return False
        if case.name and self._named.setdefault(case.name, row.number) != row.number:
            first = f"{quoted(case.name)} is already the name of row {self._named[case.name]}."
            return self._refuse(row, self._place(row, "name"), f"{first} Rename one.")
        if not _is_checked(case):
            if row.short:
                fix = "If it is a note or a total, remove it. If it is a case, add its empty cells."
                return self._refuse(row, "", f"has no check, and ends early. {fix}")
            self._unchecked.append(row.number)
        self._rows.append(own_fields(case, fields))
        self._asked.append(name_for(case.inputs))
        return True

    def _refuse(self, row: Row, place: str, message: str) -> bool:
        path = ", ".join(filter(None, (f"row {row.number}", place)))
        self._problems.append(Problem(path, message, row.line))
        return False

    def _place(self, row: Row, path: str) -> str:
        column = self._columns.column_of(path, row.cells)
        return f"{quoted(column)} ({path})" if column and not path.startswith(column) else path

    def _advised(self, row: Row, problem: Problem) -> str:
        if (problem.path, problem.message) != ("input", "is required."):
            cell = row.cells.get(self._columns.column_of(problem.path, row.cells) or "")
            is_number = isinstance(cell, str) and "number" in problem.message
            return f"{quoted(cell, 30)} {problem.message}" if is_number else problem.message
        if self._columns.column_of("input", row.cells):
            return "is empty. Fill it in, or remove the row."
        has = ", ".join(quoted(column, 30) for column in list(row.cells)[:10]) or "nothing"
        return f"is required, and the row has {has}. Name its column in `columns`, as `input`."

    def _doubts(self) -> Iterator[str]:
        if self._above_header:
            fix = "Move any case below the header."
            yield f"What is above the header is not read: {_numbers(self._above_header)}. {fix}"
        if unused := self._columns.warning(self._present):
            yield unused
        if self._unchecked:
            yield (
                f"Any answer passes where there is no check: {_numbers(self._unchecked)}. Fill in "
                "a check such as `expect_contains`, or give the entry one for all its rows."
            )


def _numbers(rows: list[int]) -> str:
    more = f" and {len(rows) - 10:,} more" if rows[10:] else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:10]))}{more}"


def _is_checked(case: Case) -> bool:
    in_code = case.workspace and (case.workspace.check or case.workspace.protected)
    return bool(in_code) or any(checks.has_checks for checks in case.all_checks)


def _refusal(message: str) -> SpecError:
    return SpecError([Problem("", message)])


def _named(name: str, row: Fields) -> Fields:
    return {"name": name} | {key: value for key, value in row.items() if key != "name"}
