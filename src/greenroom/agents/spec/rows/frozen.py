"""Checks a dataset's rows, and finds the files that they name."""

import json
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace

from greenroom.agents.json_text import load_object
from greenroom.agents.problems import Location, SpecError, Unreadable, quoted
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
from greenroom.agents.spec.paths import PathField, with_paths
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.validate import validate, validate_spec
from greenroom.errors import GreenroomError

TOO_MANY = f"has more than {MOST_ROWS:,} rows. Split it into several files."
NO_ROWS = "has no row. Add a case, or remove the entry that names it."


class RowChecker:
    """Holds rows to the rules of a case, and to those of the spec that they stand in."""

    def __init__(self, spec: Spec, dataset: Dataset) -> None:
        self._around = spec.model_dump(mode="json", exclude_unset=True, exclude={"tests"})
        self._defaults = dataset.defaults()
        self._allowed: set[str] = set()

    def case_of(self, row: Fields) -> Case:
        """Returns the row's case, or raises `SpecError`."""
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
    spec: Spec, files: Mapping[str, bytes], sound: Container[Dataset] = ()
) -> Iterator[tuple[Location, str]]:
    """Yields the first fault of each dataset in `files`. Of a `sound` one, only names are read."""
    taken = {case.name for case in spec.cases if not isinstance(case, Dataset)}
    for index, entry in enumerate(spec.tests):
        if not isinstance(entry, Dataset):
            continue
        if entry.columns:
            fix = "Remove it, or write the file's path in `file` and run `greenroom apply`."
            yield ("tests", index, "columns"), f"does nothing for rows that are frozen. {fix}"
        if entry.file in files:
            checker = None if entry in sound else RowChecker(spec, entry)
            try:
                _check(files[entry.file], checker, taken)
            except GreenroomError as error:
                yield ("tests", index, "file"), str(error)


def _check(frozen: bytes, checker: RowChecker | None, taken: set[str]) -> None:
    number = 0
    for number, line in enumerate(row_lines(frozen), 1):
        if number > MOST_ROWS:
            raise GreenroomError(TOO_MANY)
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


def paths_in_rows(dataset: Dataset, frozen: bytes) -> list[PathField]:
    """Lists the files and folders that sound rows name, each once."""
    found: dict[object, PathField] = {}

    def note(field: PathField) -> str:
        return found.setdefault((field.value, field.content), field).value

    if b'"workspace"' in frozen:
        with_paths_in_rows(dataset, frozen, note)
    return list(found.values())


def with_paths_in_rows(
    dataset: Dataset, frozen: bytes, change: Callable[[PathField], str]
) -> bytes:
    """Returns sound rows with each path field replaced by what `change` gives for it."""
    defaults = dataset.defaults()

    def changed(row: Fields) -> Fields:
        if not row.get("workspace"):  # No other field of a case holds a path.
            return row
        case = Case.model_validate(with_defaults(row, defaults))
        return own_fields(with_paths(case, change), row)

    return write_rows(changed(json.loads(line)) for line in row_lines(frozen))
