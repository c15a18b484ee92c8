"""Which field of a case each column of a dataset gives, and what its cells mean."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_origin

from greenroom.agents.json_text import load_object
from greenroom.agents.problems import SpecError, Unreadable, did_you_mean, listed, quoted
from greenroom.agents.scalars import Plain
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.dataset import JOINED, Fields
from greenroom.agents.spec.fields import annotation_parts, sections_in
from greenroom.agents.yaml_text import read_yaml
from greenroom.spelling import closest
from greenroom.text import normalized

_NOTES = ("_", "#")  # how the name of a column starts that is meant for people alone
_SILENCE = "To keep a column as a note, start its name with _."


class BadCell(Exception):
    def __init__(self, column: str, message: str) -> None:
        super().__init__(message)
        self.column = column


class Columns:
    """Matches names whatever their letter case, spaces, hyphens and underscores."""

    def __init__(self, mapped: Mapping[str, str]) -> None:
        self.mapped = mapped
        self._fields = {_plain(name): [name] for name in Case.model_fields if name not in mapped}
        for column in map(_plain, mapped.values()):
            self._fields[column] = [key for key in mapped if _plain(mapped[key]) == column]
        self._found: dict[str, list[str]] = {}

    def fields_of(self, column: str) -> list[str]:
        """Names the fields that a column gives. One key of a mapping is `stubs.refund`."""
        if column not in self._found:
            field, _, key = (part.strip() for part in column.partition("."))
            part = [f"{field.lower()}.{key}"] if key and field.lower() in JOINED else []
            is_note = column.startswith(_NOTES) and column not in self.mapped.values()
            self._found[column] = [] if is_note else self._fields.get(_plain(column), part)
        return self._found[column]

    def read(self, cells: Mapping[str, Any]) -> Fields:
        """Returns a row's fields. An empty cell sets none."""
        fields: Fields = {}
        given: dict[str, str] = {}
        for column, cell in cells.items():
            for field in self.fields_of(column):
                if given.setdefault(field, column) != column:
                    raise BadCell(column, f"gives `{field}`, as {given[field]!r} does. Keep one.")
                if isinstance(cell, str) and not cell.strip():
                    continue
                try:
                    _put(fields, field, _value(field, cell) if isinstance(cell, str) else cell)
                except ValueError as error:
                    raise BadCell(column, str(error)) from None
        return fields

    def column_of(self, path: str, among: Iterable[str]) -> str | None:
        """Finds the column that gave the value at a path, such as `turns[0].input`."""
        starts = ((column, field) for column in among for field in self.fields_of(column))
        return next((c for c, f in starts if re.match(rf"{re.escape(f)}\b", path)), None)

    def faults(self, present: Collection[str]) -> Iterator[str]:
        """Names the mapped columns that a file lacks, and those that were meant to be checks."""
        found = set(map(_plain, present))
        for field, column in self.mapped.items():
            if _plain(column) not in found:
                fix = did_you_mean(column, present) or f" It has: {listed(present, 20)}."
                yield f"has no column {column!r}, which `columns` names for `{field}`.{fix}"
        for column in self._unused(present):
            if meant := closest(column, tuple(Checks.model_fields)):
                yield (
                    f"has a column {quoted(column)}, which would check nothing. If it is "
                    f"`{meant}`, rename it or map it in `columns`. {_SILENCE}"
                )

    def warning(self, present: Collection[str]) -> str | None:
        """Names the columns that give no field."""
        if not (unused := self._unused(present)):
            return None
        guesses = (did_you_mean(column, Case.model_fields) for column in unused)
        return (
            f"These columns are not used: {listed(map(quoted, unused), 20)}."
            f"{next(filter(None, guesses), '')} To use one, map it in `columns`. {_SILENCE}"
        )

    def _unused(self, present: Iterable[str]) -> list[str]:
        return [c for c in present if not self.fields_of(c) and not c.startswith(_NOTES)]


def _plain(name: str) -> str:
    return re.sub(r"[\s_\u200b\ufeff-]", "", normalized("NFKC", name)).casefold()


def _put(fields: Fields, field: str, value: Any) -> None:
    name, _, key = field.partition(".")
    if name not in fields:
        fields[name] = {key: value} if key else value
    elif isinstance(fields[name], dict) and (key or isinstance(value, dict)):
        fields[name] = fields[name] | ({key: value} if key else value)
    else:
        raise ValueError(f"`{name}` must be a mapping, such as {{key: value}}.")


def _value(field: str, text: str) -> Any:
    """Reads a cell. Text stays as it is written, unless the field takes a list or a mapping."""
    shape = _shape(field)
    if shape is str:
        return text
    if shape is None:  # any value, as a stub's result is
        with suppress(Unreadable):
            return _json(text) if text.startswith(("{", "[")) else text
        return text
    if shape is list and re.fullmatch(r"\w[\w.\s,;|-]*", text):
        return re.findall(r"[\w.-]+", text)
    value = _structure(text)
    if not isinstance(value, list | dict):
        example = "[a, b]" if shape is list else '{"key": "value"}'
        raise ValueError(f"{quoted(text)} must be JSON or YAML such as {example}, or be empty.")
    return [value] if shape is list and isinstance(value, dict) else value


def _structure(text: str) -> Any:
    with suppress(Unreadable):
        return _json(text)
    if re.search(r"(^|[\[{,:-])\s*[\u201c\u201d\u2018\u201e]", text):
        raise ValueError('has curly quotes, which would become part of the value. Type plain ".')
    try:
        documents = read_yaml(text, "is not valid JSON or YAML")
    except SpecError as error:
        raise ValueError(error.errors[0].message) from None
    for problem in (problem for document in documents for problem in document.problems):
        raise ValueError(f"{problem.path} {problem.message}")
    return documents[0].value if len(documents) == 1 else None


def _json(text: str) -> Any:
    return load_object(f'{{"": {text}}}', decimal=Plain)[""]


@cache
def _shape(field: str) -> type | None:
    """Says whether a field takes a `list`, a `dict` or plain text. None is for any value."""
    name, _, key = field.partition(".")
    annotation: Any = Case.model_fields[name].annotation
    if key:
        known = [s.model_fields[key] for s in sections_in(annotation) if key in s.model_fields]
        annotation = known[0].annotation if known else Any
    if annotation is Any:
        return None
    origins = [get_origin(part) for part in annotation_parts(annotation)]
    outermost = next((origin for origin in origins if origin in (list, dict)), None)
    return outermost or (dict if sections_in(annotation) else str)
