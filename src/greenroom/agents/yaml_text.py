"""Reads YAML as people type it, in a spec or in frontmatter, and writes it.

Values stay text, and the schema converts those that it wants as numbers.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from greenroom.agents import limits
from greenroom.agents.problems import Location, Problem, SpecError, Unreadable
from greenroom.agents.scalars import Plain
from greenroom.agents.yaml_comments import cut_warning
from greenroom.agents.yaml_dumper import Dumper

BLANKS = ("", "~", "null", "Null", "NULL")
_MOST_EXPANDED = 32 << 20
_VALUE_SIZE = 16  # what a value counts for, besides its text
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


@dataclass(slots=True)
class Document:
    """Holds a YAML document's value, and the line of each value inside it."""

    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # those that left the rest readable
    warnings: list[Problem] = field(default_factory=list)


def read_yaml(text: str, invalid: str = "Not valid YAML") -> list[Document]:
    """Reads each YAML or JSON document that is not empty, or raises `SpecError`.

    `invalid` starts the message about a mistake of syntax.
    """
    if len(text) > limits.MAX_BYTES:
        raise SpecError([Problem("", limits.TOO_LARGE)])
    text = text.removeprefix("\ufeff")
    with _explained(text, invalid):
        documents = list(_Reader(text).documents())
    for document in documents:
        limits.unstorable(document.value, document.lines)
    return [document for document in documents if document.value is not None]


def read_items(text: str) -> Iterator[Document]:
    """Yields each item of a long list as a document, to which alone the limits apply."""
    with _explained(text, "Not valid YAML"):
        yield from _Reader(text).items()


@contextmanager
def _explained(text: str, invalid: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise SpecError([_syntax_problem(error, text, invalid)]) from None
    except yaml.reader.ReaderError as error:
        message = f"U+{error.character:04X} is not text. Remove it, and save the file as UTF-8."
        line = text.partition(chr(error.character))[0].count("\n") + 1
        raise SpecError([Problem("", message, line)]) from None


def parse_yaml(text: str) -> Iterator[Any]:
    """Yields the parser's events, whose marks are places in `text`."""
    loader: Any = yaml.CBaseLoader  # the only one that takes a tab between values
    if _is_json(text):
        # JSON may be indented with tabs, and has escapes that libyaml refuses.
        text, loader = text.replace("\t", " "), yaml.BaseLoader
    yield from yaml.parse(text, Loader=loader)


def read_field(key: str, source: str, line: int) -> Document:
    """Reads what follows `key:` on a line of frontmatter, as a document with that one key."""
    text = "\n" * (line - 1) + f"{key}: {source}\n"
    try:
        document, *others = read_yaml(text, f"{key} is not valid YAML")
        if document.problems:
            raise SpecError(document.problems)
    except SpecError as error:
        first = error.errors[0]
        at = min(first.line or line, line + source.rstrip().count("\n"))
        raise Unreadable(at, f"{first.path} {first.message}".lstrip()) from None
    if others or len(document.value) != 1:
        raise Unreadable(line, f"indent every line that belongs to {key}")
    return document


def write_yaml(value: Any) -> str:
    """Writes text that `read_yaml` and any other YAML reader turn back into `value`."""
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


class _Reader:
    """Builds values from the parser's events, so that each limit applies before the work does."""

    def __init__(self, text: str) -> None:
        self._text, self._events = text, parse_yaml(text)
        self._anchors: dict[str, Any] = {}
        self._aliases = self._values = 0
        self._expanded = 0  # characters that aliases stand for, in all documents or items
        self._document = Document()

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document = Document()
                self._document.value = self._value(next(self._events), ())
                yield self._document

    def items(self) -> Iterator[Document]:
        """Yields the items of each document. A document that is not a list is one item."""
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                top = next(self._events)
                for item in self._entries() if isinstance(top, yaml.SequenceStartEvent) else [top]:
                    self._document, self._aliases, self._values = Document(), 0, 0
                    self._document.value = self._value(item, ())
                    yield self._document

    def _value(self, event: Any, location: Location) -> Any:
        self._document.lines.setdefault(location, event.start_mark.line + 1)
        self._count(event)
        if len(location) > limits.MAX_DEPTH:
            raise _refusal(limits.TOO_DEEP, event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise _refusal("YAML tags are not supported. Quote text that starts with '!'.", event)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(location)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*location, n)) for n, item in enumerate(self._entries())]
        else:
            value = _scalar(event)
            self._check_cut(event, location)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _check_cut(self, event: Any, location: Location) -> None:
        end = event.end_mark
        if not event.style and (cut := cut_warning(event.value, location, self._text, end.index)):
            problem = Problem.at(location, cut, {location: end.line + 1})
            self._document.warnings.append(replace(problem, severity="warning"))

    def _mapping(self, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._entries():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise _refusal("A key must be text. Quote a value that starts with '{'.", event)
            key = _joined(event.value)
            here = (*location, key)
            if key == "<<" and not event.style:
                for name, value in self._merged(next(self._events), location).items():
                    inherited.setdefault(name, value)
                continue
            if key in own:
                message = f"is set twice, here and on line {self._document.lines[here]}. Keep one."
                self._document.problems.append(Problem.at(here, message, {here: line}))
            self._document.lines[here] = line
            own[key] = self._value(next(self._events), here)
        return inherited | own

    def _merged(self, event: Any, location: Location) -> dict[str, Any]:
        value = self._value(event, (*location, "<<"))
        merged: dict[str, Any] = {}
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise _refusal("`<<` takes a mapping, or a list of mappings.", event)
            merged |= source
        return merged

    def _alias(self, event: Any) -> Any:
        self._aliases += 1
        if self._aliases > limits.MAX_ALIASES:
            raise _refusal(f"There are more than {limits.MAX_ALIASES:,} aliases.", event)
        if event.anchor not in self._anchors:
            problem = f"*{event.anchor} has no &{event.anchor} that ends before it."
            raise _refusal(f"{problem} Quote text that starts with '*'.", event)
        waiting = [self._anchors[event.anchor]]
        while waiting:  # an alias costs what it expands to
            value = waiting.pop()
            self._count(event)
            self._expanded += _VALUE_SIZE + (len(value) if isinstance(value, str) else 0)
            if isinstance(value, dict):
                self._expanded += sum(map(len, value))
            if self._expanded > _MOST_EXPANDED:
                raise _refusal(f"Its aliases stand for more than {_MOST_EXPANDED >> 20} MB.", event)
            if isinstance(value, dict | list):
                waiting += value.values() if isinstance(value, dict) else value
        return self._anchors[event.anchor]

    def _entries(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any) -> None:
        self._values += 1
        if self._values > limits.MAX_VALUES:
            raise _refusal(limits.TOO_LARGE, event)


def _scalar(event: Any) -> str | None:
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return _joined(event.value)
    return None if event.value in BLANKS else Plain(event.value)


def _joined(text: str) -> str:
    """Joins the two halves in which JSON escapes an emoji, which the YAML parser leaves apart."""
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(json.dumps(pair[0])), text)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _refusal(message: str, event: Any) -> SpecError:
    return SpecError([Problem.at((), message, {(): event.start_mark.line + 1})])


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, invalid: str) -> Problem:
    problem, hint, mark = error.problem or "", "", error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        hint = " Indent with spaces, not tabs."
    elif re.search("^```", text, re.MULTILINE):
        hint = " Remove the ``` lines around it."
    elif odd := re.search("(?m)(?:^[ -]*|:)\xa0", text):
        line = text.count("\n", 0, odd.start()) + 1
        hint = f" Line {line} has a no-break space. Type a plain one."
    elif "cannot start any token" in problem:
        hint = " Quote text that starts with '@', '%' or '`'."
    elif "mapping values" in problem:
        hint = " Check the indentation, and quote text that has ': ' in it."
    elif "escape" in problem:
        hint = " Put text with backslashes in single quotes."
    elif error.context and error.context_mark:
        hint = f" This was {error.context} that starts on line {error.context_mark.line + 1}."
    return Problem("", f"{invalid}: {problem}.{hint}", mark.line + 1 if mark else None)
