"""Text that a person must judge, split up so that a page hides nothing and reorders nothing."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from greenroom.server.console.formats import as_json

Kind = Literal["plain", "blank", "unseen", "leftward"]

# Letters, marks and symbols that draw nothing.
_DRAWS_NOTHING = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
# Tabs and the spaces that end a line, or else a run of what is not plain ASCII.
_UNUSUAL = re.compile(r"(\t+|(?<! ) +$)|[^\t\n -~]+", re.MULTILINE)
_TYPES = {bool: "boolean", int: "number", float: "number", list: "list", dict: "map"}


def pieces(text: str) -> Iterator[tuple[Kind, str]]:
    """Splits a text by kind. Characters that cannot be seen are given by their numbers."""
    position = 0
    for found in _UNUSUAL.finditer(text):
        yield "plain", text[position : found.start()]
        position = found.end()
        if found[1]:
            yield "blank", found[1]
            continue
        for kind, run in groupby(_kinds(found[0]), itemgetter(0)):
            if kind == "unseen":
                yield kind, " ".join(f"U+{ord(character):04X}" for _, character in run)
            else:
                yield kind, "".join(character for _, character in run)
    yield "plain", text[position:]


def _kinds(characters: str) -> Iterator[tuple[Kind, str]]:
    """Pairs each character with its kind. A vowel mark stays in its right-to-left word."""
    kind: Kind = "plain"
    for character in characters:
        direction = unicodedata.bidirectional(character)
        if unicodedata.category(character)[0] in "CZ" or _DRAWS_NOTHING.match(character):
            kind = "unseen"
        elif direction in ("R", "AL", "AN") or (direction, kind) == ("NSM", "leftward"):
            kind = "leftward"
        else:
            kind = "plain"
        yield kind, character


class Argument(NamedTuple):
    name: str
    type: str  # which tells the text 5 from the number 5
    text: str


def listed_arguments(arguments: dict[str, Any], tool: str) -> list[Argument]:
    """Lists all of a call's arguments, with a shell's command first."""
    listed = []
    for name, value in arguments.items():
        if not isinstance(value, str):
            listed.append(Argument(name, _TYPES.get(type(value), "nothing"), as_json(value)))
        elif (tool, name) == ("Bash", "command"):
            listed.insert(0, Argument(name, "command", value))
        else:
            listed.append(Argument(name, "text" if value else "empty text", value))
    return listed
