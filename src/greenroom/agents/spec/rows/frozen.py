"""Checks a dataset's rows, and finds the files that they name."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from greenroom.agents.json_text import load_object
from greenroom.agents.limits import TOO_LARGE
from greenroom.agents.problems import Location, Problem, SpecError, Unreadable, quoted
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import (
    JOINED,
    MOST_ROWS,
    Dataset,
    Fields,
    row_lines,
    with_defaults,
    write_rows,
)
from greenroom.agents.spec.paths import Content, PathField, path_fields, with_paths
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate, validate_spec
from greenroom.errors import GreenroomError
from greenroom.json_values import has_too_many_values
from greenroom.threads import TooSlow, end_if_stopped

TOO_MANY = f"has more than {MOST_ROWS:,} rows. Split it into several files."
NO_ROWS = "has no row. Add a case, or remove the entry that names it."
_MOST_DEFAULTS = 200 << 20
_TOO_MANY_DEFAULTS = (
    f"With this row, the fields that every row is given come to over {_MOST_DEFAULTS >> 20} MB. "
    "Shorten them, or move the files of a workspace into `dir`."
)
_AROUND = {"sandbox", "triggers"}  # the keys of a spec that a row can refer to


class RowChecker:
    """Holds rows to the rules of a case, and to those of the spec that they stand in."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self._around = spec.model_dump(mode="json", exclude_unset=True, include=_AROUND)
        self._defaults = dataset.defaults()
        self._allowed: set[str] = set()
        self._rows_left = _MOST_DEFAULTS // len(json.dumps(self._defaults))

    def case_of(self, row: Fields) -> Case:
        """Returns the row's case, or raises `SpecError`."""
        self._rows_left -= 1
        if self._rows_left < 0:
            raise SpecError([Problem("", _TOO_MANY_DEFAULTS)])
        case = validate(Case, fields := with_defaults(row, self._defaults))
        # Only these keys refer to the rest of the spec, and few rows differ in them.
        workspace, trigger = (fields.get(key) or {} for key in ("workspace", "trigger"))
        named = [workspace.get("repo"), workspace.get("ref"), trigger.get("name")]
        if any(named) and repr(named) not in self._allowed:
            try:
                validate_spec(self._around | {"tests": [fields]})
            except SpecError as error:
                raise SpecError(
                    replace(each, path=each.path.removeprefix("tests[0]").lstrip("."))
                    for each in error.errors
                ) from None
            self._allowed.add(repr(named))
        return case


def own_fields(case: Case, row: Fields) -> Fields:
    """Returns what the row sets of its case, in the one spelling that is frozen."""
    fields = case.model_dump(mode="json", exclude_unset=True, include=set(row))
    for key in JOINED & fields.keys():
        fields[key] = {name: value for name, value in fields[key].items() if name in row[key]}
    return fields


def faults_in_rows(
    spec: Spec, files: Mapping[str, bytes], earlier: Mapping[str, Any]
) -> Iterator[tuple[Location, str]]:
    """Yields the first fault of each dataset whose rows are in `files`.

    `earlier` is the document of a sound spec. Of rows that it had too, only the names are read.
    """
    document = spec.document()
    alike = all(document.get(key) == earlier.get(key) for key in _AROUND)
    sound = earlier.get("tests", []) if alike else []
    taken = {case.name for case in spec.cases if not isinstance(case, Dataset)}
    for index, entry in enumerate(spec.tests):
        if not isinstance(entry, Dataset):
            continue
        if entry.columns:
            fix = "Remove it, or write the file's path in `file` and run `greenroom apply`."
            yield ("tests", index, "columns"), f"does nothing for rows that are frozen. {fix}"
        if entry.file in files:
            checker = None if entry.document() in sound else RowChecker(spec, entry)
            try:
                _check(files[entry.file], checker, taken)
            except TooSlow:
                raise
            except GreenroomError as error:
                yield ("tests", index, "file"), str(error)


def _check(frozen: bytes, checker: RowChecker | None, taken: set[str]) -> None:
    number = 0
    for number, line in enumerate(row_lines(frozen), 1):
        if number > MOST_ROWS:
            raise GreenroomError(TOO_MANY)
        end_if_stopped()
        if has_too_many_values(line):
            raise GreenroomError(f"row {number}: {TOO_LARGE}")
        try:
            row = load_object(line.decode()) if checker else json.loads(line)
            name = checker.case_of(row).name if checker else row["name"]
        except SpecError as error:
            raise GreenroomError(f"row {number}: {error.errors[0]}") from None
        except (Unreadable, UnicodeDecodeError) as error:
            raise GreenroomError(f"row {number}: {error}.") from None
        if not name or name != row["name"]:
            raise GreenroomError(f"row {number}: name: is required, as text.")
        if name in taken:
            raise GreenroomError(
                f"row {number}: {quoted(name)} is another case's name. Rename one."
            )
        taken.add(name)
    if not number:
        raise GreenroomError(NO_ROWS)


def paths_in_rows(fields: Iterable[PathField], files: Mapping[str, bytes]) -> list[PathField]:
    """Lists what the sound rows of the datasets among these fields name, each once."""
    found: dict[tuple[str, Content], PathField] = {}
    for field in fields:
        if field.content.rows and field.value in files:
            for _, case in _rows(field, files[field.value]):
                for inner in path_fields(case) if case else ():
                    placed = replace(inner, location=(*field.location, *inner.location))
                    found.setdefault((inner.value, inner.content), placed)
    return list(found.values())


def with_paths_in_rows(
    field: PathField, frozen: bytes, change: Callable[[PathField], str]
) -> bytes:
    """Returns a dataset's rows with each path field replaced by what `change` gives for it."""
    rows = _rows(field, frozen)
    return write_rows(own_fields(with_paths(c, change), row) if c else row for row, c in rows)


def _rows(field: PathField, frozen: bytes) -> Iterator[tuple[Fields, Case | None]]:
    """Yields each row, with its case if it has a `workspace`, the one field that holds paths."""
    assert isinstance(field.holder, Dataset)
    defaults = field.holder.defaults()
    for row in map(json.loads, row_lines(frozen)):
        fields = with_defaults(row, defaults)
        yield row, Case.model_validate(fields) if row.get("workspace") else None
