"""Adds a test case to the end of a dataset's file, and leaves the rest of its text as it is."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenroom.agents.problems import SpecError, Unreadable, listed
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import JOINED, MOST_ROWS, Dataset, Fields, with_defaults
from greenroom.agents.spec.rows.columns import BadCell, Columns
from greenroom.agents.spec.rows.formats import READERS, SEPARATORS, find_header, read_rows
from greenroom.agents.spec.validate import validate
from greenroom.agents.yaml_edit import appended, newline_of
from greenroom.agents.yaml_text import write_yaml
from greenroom.errors import ConfigError

_FORMULA = ("=", "+", "-", "@")  # how a cell starts that a spreadsheet would run


def rows_in(text: str, path: Path, dataset: Dataset) -> list[Fields]:
    """Gives the fields that each row sets. Raises `ConfigError`."""
    if (suffix := path.suffix.lower()) not in READERS:
        raise ConfigError(f"{path} must end in one of {', '.join(READERS)}.")
    columns = Columns(dataset.columns)
    try:
        rows = read_rows(suffix, text.encode(), columns)
        return [columns.read(row.cells) for row in rows if not row.above_header]
    except (Unreadable, BadCell, SpecError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None


def add_row(text: str, path: Path, dataset: Dataset, case: Fields) -> str:
    """Returns the text of a dataset's file with one more row.

    The result is read back, so it is never a file that means something else. Raises `ConfigError`.
    """
    body = text.removeprefix("\ufeff")
    before = rows_in(body, path, dataset)
    if len(before) >= MOST_ROWS:
        raise ConfigError(f"{path} has {MOST_ROWS:,} rows, which is all that it may have.")
    wanted = validate(Case, case)
    validate(Case, with_defaults(case, dataset.defaults()))
    newline = newline_of(body)
    ended = body if body.endswith(("\r", "\n")) or not body else body + newline
    # A block of text that ends the file gains a line break with whatever comes after it.
    same = (before, rows_in(ended, path, dataset))
    for changed in _attempts(ended, path.suffix.lower(), Columns(dataset.columns), case, newline):
        with suppress(ConfigError, IndexError):
            after = rows_in(changed, path, dataset)
            added = validate(Case, after.pop())
            if after in same and added.content == wanted.content:
                return text.removesuffix(body) + changed
    raise ConfigError(f"A row of {path} would not be read as this case. Choose another file.")


def _attempts(
    text: str, suffix: str, columns: Columns, case: Fields, newline: str
) -> Iterator[str]:
    if suffix in SEPARATORS:
        lines = io.StringIO(text, newline=None).read()
        separator, _, header = find_header(lines, columns, SEPARATORS[suffix])
        yield text + _line(_cells(case, header, columns), separator) + newline
        return
    row = {columns.mapped.get(field, field): value for field, value in case.items()}
    if suffix not in (".yaml", ".yml"):
        yield text + json.dumps(row, ensure_ascii=False) + newline
        return
    for one_line in (False, True):
        with suppress(ConfigError, IndexError):
            yield appended(text, (-1,), row, one_line=one_line)
    for opening in ("", "---\n"):  # for a file with no document, or whose last is no list
        yield text + (opening + write_yaml([row])).replace("\n", newline)


def _cells(case: Fields, header: Sequence[str], columns: Columns) -> list[str]:
    """Puts each field in its column. Only the name may be left out, as rows need none."""
    places = {field: at for at, column in enumerate(header) for field in columns.fields_of(column)}
    cells, missing = [""] * len(header), []
    for field, value in _by_column(case, places):
        if field in places:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            cells[places[field]] = text
        elif field != "name":
            missing.append(f"`{field}`")
    if missing:
        raise ConfigError(
            f"The dataset has no column for {listed(missing)}. Add what is missing to its header, "
            "or save the case in the agent's own file."
        )
    return cells


def _by_column(case: Fields, places: dict[str, int]) -> Iterator[tuple[str, Any]]:
    """Splits a mapping, such as `stubs`, where each of its keys has a column and it has none."""
    for field, value in case.items():
        splits = field in JOINED and field not in places
        parts = {f"{field}.{key}": part for key, part in value.items()} if splits else {}
        yield from parts.items() if parts and parts.keys() <= places.keys() else [(field, value)]


def _line(cells: Sequence[str], separator: str) -> str:
    """Writes a row of CSV.

    A space keeps a formula text in a spreadsheet. A cell is read without it.
    """
    line = io.StringIO()
    safe = [f" {cell}" if cell.startswith(_FORMULA) else cell for cell in cells]
    csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="").writerow(safe)
    return line.getvalue()
