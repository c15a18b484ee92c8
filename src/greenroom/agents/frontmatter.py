"""Splits a markdown file into fields and a body.

Many published files are not valid YAML, mostly for a colon in a description. So a field is a line
that starts `key:` and the lines below it, and YAML is used only for values that need it.
"""

import re
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from greenroom.agents.fields import Written, unquote
from greenroom.agents.problems import Unreadable, quoted

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"\n---[ \t]*(?:\n|\Z)")
_KEY = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1[ \t]*:(?!//)""")
_NAME = re.compile(r"""^["']?name["']?[ \t]*:(.*)""", re.MULTILINE)
_MOST_FIELDS = 1000
_SPEAKERS = ("user", "assistant")


class MarkdownFile(NamedTuple):
    """Holds a markdown file's frontmatter fields and its body."""

    fields: list[Written]
    body: str
    body_line: int


def is_markdown(path: Path) -> bool:
    return path.suffix.lower() == ".md"


def split_document(text: str, is_field: Callable[[str], bool]) -> MarkdownFile | None:
    """Splits a file, unless it has no frontmatter. `is_field` says which keys end a description."""
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    opening = _OPENING.match(text)
    if opening is None:
        return None
    opened = opening[0].count("\n")
    closing = _CLOSING.search(text, opening.end() - 1)
    if closing is None:
        raise Unreadable(opened, "the frontmatter is never closed: end it with a line of ---")
    head = text[opening.end() : closing.start()].replace("\xa0", " ")  # as pasted from a web page
    lines = (dedent(head) if head[:1].isspace() else head).split("\n")

    fields: list[Written] = []
    for number, line in enumerate(lines, opened + 1):
        if key := _KEY.match(line):
            fields.append(Written(key[2], number, line[key.end() :].strip()))
        elif not line.lstrip()[:1].isprintable():  # it could hide a limit's key
            raise Unreadable(number, f"remove the invisible character that starts {quoted(line)}")
        elif fields:
            fields[-1].below.append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Unreadable(number, f"expected `key: value`, found {quoted(line)}")
    _return_strays(fields, is_field)
    if len(fields) > _MOST_FIELDS:
        fix = "end it earlier, with a line of ---"
        raise Unreadable(opened, f"the frontmatter has more than {_MOST_FIELDS:,} fields: {fix}")
    return MarkdownFile(fields, text[closing.end() :].strip(), opened + len(lines) + 2)


def declared_name(text: str) -> str | None:
    """Finds the name in a file too broken to split, so that it still hides others of that name."""
    match = _NAME.search(text[:20_000].replace("\0", ""))
    return unquote(match[1].strip()) or None if match else None


def _return_strays(fields: list[Written], is_field: Callable[[str], bool]) -> None:
    """Gives a description back its lines that only look like fields, such as `user: "Hi"`."""
    start = next((i for i, field in enumerate(fields) if field.key == "description"), len(fields))
    end = start
    for index in range(start + 1, len(fields)):
        if is_field(fields[index].key):
            break
        if _reads_as_prose(fields[index]):
            end = index
    for stray in fields[start + 1 : end + 1]:
        fields[start].below += [f"{stray.key}: {stray.inline}", *stray.below]
    del fields[start + 1 : end + 1]


def _reads_as_prose(field: Written) -> bool:
    return (
        field.key[0].isupper()
        or field.key in _SPEAKERS
        or any(line[:1] not in " \t-#]}" for line in field.below)
    )
