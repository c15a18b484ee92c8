"""Reads the rows of a CSV, TSV, JSON Lines or YAML file. It raises `Unreadable` or `SpecError`."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from greenroom.agents.json_text import load_object
from greenroom.agents.problems import Problem, SpecError, Unreadable, listed, quoted
from greenroom.agents.scalars import Plain
from greenroom.agents.spec.dataset import FORMAT_LINE
from greenroom.agents.spec.rows.columns import Columns
from greenroom.agents.yaml_text import read_items

SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # of each kind of table, the likeliest first
MOST_COLUMNS = 1000
TOO_WIDE = f"has more than {MOST_COLUMNS:,} columns. Remove those that the cases do not need."
_MOST_TITLE_ROWS = 30
_RULE = re.compile(r":?-{3,}:?|")  # a cell of the line below a markdown table's header
_NOT_UTF_8 = "The file is not UTF-8 text. Save it as UTF-8, which in Excel is 'CSV UTF-8'."


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # in a table, as a spreadsheet shows it
    line: int
    cells: dict[str, Any]  # by column
    short: bool = False  # It has fewer cells than the header.
    above_header: bool = False  # It is not read, although it looks more like a row than a title.
    warnings: Sequence[Problem] = ()


def read_rows(suffix: str, data: bytes, columns: Columns) -> Iterator[Row]:
    """Yields the rows that are not empty."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, _NOT_UTF_8) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(line, f"It holds U+0000. {_NOT_UTF_8}")
    if text.startswith("```"):
        raise Unreadable(1, "Remove the ``` lines around the rows.")
    return READERS[suffix](io.StringIO(text, newline=None).read(), columns)


def _table(text: str, columns: Columns, separators: str) -> Iterator[Row]:
    separator, start, header = find_header(text, columns, separators)
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    for number, line, cells in _records(text, separator):
        filled = _without_empty_end(cells)
        # Files that were joined repeat their header.
        if filled == header or all(map(_RULE.fullmatch, filled)):
            continue
        if number < start:
            if sum(map(bool, filled)) >= min(2, len(header)):
                yield Row(number, line, {}, above_header=True)
            continue
        if len(filled) > len(header):
            raise Unreadable(
                line,
                f"row {number}: has {len(filled)} cells, and the header has {len(header)}. Put "
                f"double quotes around text that holds {separator!r}, or name the last column.",
            )
        padded = filled + [""] * (len(header) - len(filled))
        row = {n: cell for n, own, cell in zip(names, header, padded, strict=True) if own or cell}
        yield Row(number, line, row, short=len(cells) < len(header))


def find_header(text: str, columns: Columns, separators: str) -> tuple[str, int, list[str]]:
    """Finds the separator and the row by which the most columns are known, below any title."""
    candidates = []
    for separator in separators:
        try:
            for number, line, cells in islice(_records(text, separator), _MOST_TITLE_ROWS):
                if any(cells[MOST_COLUMNS:]):
                    continue
                known = len({cell for cell in cells[:MOST_COLUMNS] if columns.fields_of(cell)})
                candidates.append((known, separator, number, line, _without_empty_end(cells)))
        except Unreadable:
            continue  # With the right separator, this is raised again when the rows are read.
    known, separator, number, line, header = max(
        candidates, key=lambda each: each[0], default=(0, "", 0, 1, [])
    )
    if not known:
        if any(any(cells[MOST_COLUMNS:]) for *_, cells in islice(_records(text, separators[0]), 1)):
            raise Unreadable(1, f"The file {TOO_WIDE}")
        raise _no_header(text, separators, [each[3:] for each in candidates], columns)
    for name in header:
        if columns.fields_of(name) and header.count(name) > 1:
            raise Unreadable(line, f"The header has {quoted(name)} twice. Remove or rename one.")
    return separator, number, header


def _no_header(
    text: str, separators: str, rows: list[tuple[int, list[str]]], columns: Columns
) -> Unreadable:
    if not any(cells for _, cells in rows):
        list(_records(text, separators[0]))  # raises, if that is why nothing was found
        return Unreadable(1, "The file is empty. Write a header, and a case in each row below it.")
    line, cells = max(rows, key=lambda row: len(row[1]))
    wanted = listed(map(repr, columns.mapped.values())) or "a field of a case, such as `input`"
    return Unreadable(
        line,
        f"No row is a header that names {wanted}. This one has "
        f"{', '.join(quoted(cell, 30) for cell in cells[:10])}. Add a header, or name its columns "
        "in the agent's file, as in `columns: {input: Question}`.",
    )


def _records(text: str, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each row's number, the line on which it starts, and its cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number, line = 1, 1
    try:
        for cells in reader:
            yield number, line, [cell.strip() for cell in cells]
            number, line = number + 1, reader.line_num + 1
    except csv.Error as error:
        fix = 'A cell that starts with " must end with one, and each " inside it is written "".'
        if "limit" in str(error):
            fix += " Keep cells of over 128 KB in a JSON Lines file."
        raise Unreadable(line, f"row {number}: cannot be read ({error}). {fix}") from None


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell), default=0)]


def _json_lines(text: str, columns: Columns) -> Iterator[Row]:
    for line, source in enumerate(map(str.strip, io.StringIO(text)), 1):
        if not source or source == FORMAT_LINE:
            continue
        try:
            cells = load_object(source, decimal=Plain)
        except Unreadable as error:
            fix = "Write each case as one object, on a line of its own."
            cause = "starts a list" if source.startswith("[") else error
            raise Unreadable(line, f"row {line}: {cause}. {fix}") from None
        # Programs that export a table write null for an empty cell.
        yield Row(line, line, {key: "" if cell is None else cell for key, cell in cells.items()})


def _yaml(text: str, columns: Columns) -> Iterator[Row]:
    for number, item in enumerate(read_items(text), 1):
        if item.problems:
            raise SpecError(item.problems)
        if item.value is None:
            continue
        if not isinstance(item.value, dict) or item.value.keys() & {"tests", "cases"}:
            fix = "Write the cases as a list with no key above it, each starting like `- input: …`."
            raise Unreadable(item.lines[()], f"row {number}: is not a case. {fix}")
        yield Row(number, item.lines[()], item.value, warnings=item.warnings)


READERS: dict[str, Callable[[str, Columns], Iterator[Row]]] = {
    **{suffix: partial(_table, separators=each) for suffix, each in SEPARATORS.items()},
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".yaml": _yaml,
    ".yml": _yaml,
}
