"""Reads one field's value as text, names or data, once its key says which it is."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from greenroom.agents.problems import Lines, Problem, Unreadable, quoted

_DOUBLE_QUOTED = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(?:\s+#.*)?')
_SINGLE_QUOTED = re.compile(r"'([^']*(?:''[^']*)*)'(?:\s+#.*)?")
_BLOCK_SCALAR = re.compile(r"[|>][-+0-9]{0,2}(?:\s+#.*)?")
_FLOW_LIST = re.compile(r"\[([^\[\]{}#]*)\](?:\s+#.*)?")
_LIST_ITEM = re.compile(r"\s*- +([\w*.\-]+(?:\([^#]*\))?)(?:\s+#.*|\s*)")
_BLANK = re.compile(r"(~|null|Null|NULL)?((^|\s+)#.*)?")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(slots=True)
class Written:
    """Holds a field of frontmatter: the rest of its line, and the lines up to the next field."""

    key: str
    line: int
    inline: str
    below: list[str] = field(default_factory=list)
    lines: Lines = field(default_factory=dict)  # of the values inside it, once read as YAML
    warnings: Sequence[Problem] = ()  # about those values

    @property
    def is_block_scalar(self) -> bool:
        return _BLOCK_SCALAR.fullmatch(self.inline) is not None

    def text(self) -> str:
        """Reads it as text, in which a colon or a `#` is an ordinary character."""
        if self.is_block_scalar and all(line[:1] in " #" for line in self.below):
            return str(self._yaml()).strip()
        lines = self._content()
        if not lines:
            return unquote(self.inline)
        first = "" if self.is_block_scalar else unquote(self.inline)
        joined = first + "".join(
            (" " if line[0].isspace() else "\n") + line.strip() for line in lines
        )
        return unquote(joined.strip())

    def names(self) -> Any:
        """Reads it as comma-separated text, a list or a mapping. `Task(a, b)` needs no quotes."""
        lines = self._content()
        inline = "" if lines and self.inline.startswith("#") else self.inline
        if not inline and lines:
            items = [_LIST_ITEM.fullmatch(line) for line in lines]
            if all(items):
                return [item[1] for item in items if item]
            inline, lines = lines[0].strip(), lines[1:]
            if inline.startswith("-") or re.match(r"[^\s(]+\s*:(\s|$)", inline):
                return self._yaml()
        if self.is_block_scalar:
            return self.text().replace("\n", ",")
        if any(not line[0].isspace() and line.strip() != "]" for line in lines):
            raise Unreadable(self.line, f"{self.key} is followed by a line that is not a field")
        joined = " ".join([inline, *map(str.strip, lines)]).strip()
        if (flow := _FLOW_LIST.fullmatch(joined)) and not (lines and "#" in joined):
            return [unquote(name) for name in split_names(flow[1])]
        return self._yaml() if joined.startswith(("[", "{")) else unquote(joined)

    def data(self) -> Any:
        """Reads it as YAML, unless it is one line of text or is blank."""
        if self._content() or self.inline.startswith(("[", "{", "&", "!!")):
            return self._yaml()
        return None if _BLANK.fullmatch(self.inline) else unquote(self.inline)

    def _content(self) -> list[str]:
        return [line for line in self.below if line.strip() and not line.lstrip().startswith("#")]

    def _yaml(self) -> Any:
        from greenroom.agents.yaml_text import read_field  # slow, and most files have no YAML

        document = read_field(self.key, "\n".join([self.inline, *self.below]), self.line)
        self.lines, self.warnings = document.lines, document.warnings
        return document.value[self.key]


@dataclass(slots=True)
class Given:
    """Holds a field that arrived as JSON, and reads it in the same three ways."""

    key: str
    line: int
    value: Any
    lines: Lines = field(default_factory=dict)
    warnings: Sequence[Problem] = ()

    def text(self) -> str:
        if isinstance(self.value, list | dict):
            raise Unreadable(self.line, f"{self.key} must be one value, not {quoted(self.value)}")
        return self.value.strip() if isinstance(self.value, str) else json.dumps(self.value)

    def names(self) -> Any:
        return self.value

    def data(self) -> Any:
        return self.value


Field = Written | Given


def unquote(text: str) -> str:
    """Takes off quotes that enclose the whole value, and leaves any other text as it is."""
    if text.startswith('"') and (match := _DOUBLE_QUOTED.fullmatch(text)):
        if "\\" in match[1]:
            try:
                return str(json.loads(match[1], strict=False)).encode().decode()
            except ValueError:
                pass  # a backslash that escapes nothing, as in C:\Users, stands for itself
        return match[1][1:-1]
    if text.startswith("'") and (match := _SINGLE_QUOTED.fullmatch(text)):
        return match[1].replace("''", "'")
    return text


def split_names(text: str, separators: str = ",") -> list[str]:
    """Splits outside parentheses, so that `Task(a, b)` stays whole."""
    names, depth, start = [], 0, 0
    for mark in re.finditer(f"[(){separators}]", text):
        if mark[0] in "()":
            depth += 1 if mark[0] == "(" else -1
        elif depth <= 0:
            names.append(text[start : mark.start()])
            start = mark.end()
    return list(filter(None, map(str.strip, [*names, text[start:]])))


def name_list(field: Field, value: Any, separators: str = ",") -> list[str]:
    """Lists the names in a field's value, which is text or a list of texts."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise Unreadable(
            field.line, f"{field.key} must be names, comma-separated or a list, not {quoted(value)}"
        )
    return [unquote(name) for item in items for name in split_names(item, separators)]


def boolean(field: Field, value: object) -> bool:
    """Reads true, yes or on, and their opposites, in any case."""
    truth = BOOLEANS.get(str(value).lower())
    if truth is None:
        raise Unreadable(field.line, f"{field.key} takes true or false, not {quoted(value)}")
    return truth
