"""Adds an item to a list in YAML or JSON text, without writing any of the rest anew."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from greenroom.agents.problems import Location
from greenroom.agents.yaml_text import BLANKS, parse_yaml, write_yaml
from greenroom.errors import ConfigError

_NEWLINE = re.compile(r"\r\n|\r|\n")
_NOT_RAW = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")  # YAML would change or refuse


@dataclass
class _Node:
    """A value's place in the text. A mapping's children are its keys and values, by turns."""

    event: Any
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def is_list(self) -> bool:
        return isinstance(self.event, yaml.SequenceStartEvent)

    @property
    def is_blank(self) -> bool:
        event = self.event
        return isinstance(event, yaml.ScalarEvent) and not event.style and event.value in BLANKS

    def child(self, key: str | int) -> "_Node | None":
        if isinstance(key, int):
            return self.children[key] if self.is_list else None
        pairs = zip(self.children[::2], self.children[1::2], strict=False)
        return next(
            (value for name, value in pairs if getattr(name.event, "value", 0) == key), None
        )


def appended(text: str, location: Location, item: Any, *, one_line: bool = False) -> str:
    """Adds to the list at `location`, which starts with a document's number, or makes that list.

    Raises `ConfigError` if an alias or another kind of value is in the way.
    """
    try:
        events = parse_yaml(text)
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = [_node(next(events), events) for _ in starts]
    except yaml.YAMLError as error:
        raise ConfigError(f"It is not valid YAML: {error}") from None
    parent = node = [document for document in documents if not document.is_blank][int(location[0])]
    rest, editor = list(location[1:]), _Editor(text, one_line)
    while rest and (child := node.child(rest[0])):
        parent, node, rest = node, child, rest[1:]
    value: Any = [item]
    for key in reversed(rest):
        value = {key: value}
    if node.is_blank:
        return editor.fill(parent, node, value)
    if not isinstance(node.event, yaml.MappingStartEvent if rest else yaml.SequenceStartEvent):
        raise ConfigError("There is no list to add to.")
    if node.is_flow and not (node.children or parent.is_flow or parent is node):
        return editor.fill(parent, node, value)  # `[]` in a block becomes a block
    return editor.extend_flow(node, value) if node.is_flow else editor.extend_block(node, value)


def newline_of(text: str) -> str:
    """Returns the line break that a text uses."""
    return found[0] if (found := _NEWLINE.search(text)) else "\n"


def _node(event: Any, events: Iterator[Any]) -> _Node:
    node = _Node(event, event.start_mark.index, event.end_mark.index)
    if isinstance(event, yaml.CollectionStartEvent):
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            node.children.append(_node(inner, events))
        node.end = (_node(inner, events) if node.is_flow else node.children[-1]).end
    return node


class _Editor:
    def __init__(self, text: str, one_line: bool) -> None:
        self._text, self._one_line = text, one_line
        self._newline = newline_of(text)

    def fill(self, parent: _Node, node: _Node, value: Any) -> str:
        """Puts a value in the place of an empty one."""
        text = self._text
        if parent.is_flow:
            return f"{text[: node.start]} {_json(value)}{text[node.end :]}"
        indent = self._column(parent.children[0].start) + 2
        end = self._line_after(node.end, indent - 2)
        start = node.start if node.start == node.end else len(text[: node.start].rstrip(" "))
        return self._with_lines(text[:start] + text[node.end : end], value, indent) + text[end:]

    def extend_block(self, node: _Node, value: Any) -> str:
        first = node.children[0].start
        indent = self._column(self._text.rindex("-", 0, first) if node.is_list else first)
        end = self._line_after(node.end, indent)
        return self._with_lines(self._text[:end], value, indent) + self._text[end:]

    def extend_flow(self, node: _Node, value: Any) -> str:
        text, children = self._text, node.children
        at = children[-1].end if children else node.end - 1
        comma = "," if children else ""
        first = children[0].start if children else at
        lead = self._indent(first)
        if self._one_line or not children or len(lead) < self._column(first):
            return f"{text[:at]}{comma and ', '}{_json(value)[1:-1]}{text[at:]}"
        # Each member has a line, so the new one gets lines that are indented alike.
        step = lead.removeprefix(self._indent(node.start)) or "  "
        lines = (line.removeprefix(step) for line in _json(value, step).split("\n")[1:-1])
        added = "".join(f"{self._newline}{lead}{line}" for line in lines)
        return f"{text[:at]}{comma}{added}{text[at:]}"

    def _with_lines(self, before: str, value: Any, indent: int) -> str:
        if not self._one_line:
            lines = write_yaml(value).split("\n")[:-1]
        elif isinstance(value, list):
            lines = [f"- {_json(item)}" for item in value]
        else:
            lines = [f"{key}: {_json(item)}" for key, item in value.items()]
        added = "".join(f"{line and ' ' * indent}{line}{self._newline}" for line in lines)
        return before + ("" if before.endswith(("\r", "\n")) else self._newline) + added

    def _line_after(self, end: int, indent: int) -> int:
        """Finds the line after a value, and after the comments that are indented into it."""
        rest = r"[^\r\n]*(?:\r\n|\r|\n|\Z)" if self._column(end) else ""
        comment = rf"(?:[ \t]*(?:\r\n|\r|\n))*+ {{{indent + 1},}}#[^\r\n]*(?:\r\n|\r|\n|\Z)"
        found = re.compile(f"{rest}(?:{comment})*").match(self._text, end)
        assert found is not None
        return found.end()

    def _column(self, index: int) -> int:
        return index - max(self._text.rfind(mark, 0, index) for mark in "\r\n") - 1

    def _indent(self, index: int) -> str:
        line = self._text[index - self._column(index) : index]
        return line[: len(line) - len(line.lstrip())]


def _json(value: Any, indent: str | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _NOT_RAW.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
