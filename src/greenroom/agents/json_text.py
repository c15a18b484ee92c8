"""Reads JSON that people write by hand."""

import json
import re
from collections.abc import Callable
from typing import Any

from greenroom.agents.limits import MAX_DEPTH
from greenroom.agents.problems import Unreadable

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])')


def load_object(text: str, decimal: Callable[[str], Any] = float) -> dict[str, Any]:
    """Parses a JSON object. It refuses a repeated key, which would drop the first one's value.

    `decimal` makes the value of a number such as `1.50` from its text.
    """

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise Unreadable(line_of(text, key, key), f'"{key}" is set twice: merge the two')
            members[key] = value
        return members

    _check_depth(text)
    try:
        loaded = json.loads(text, object_pairs_hook=without_repeats, parse_float=decimal)
        if "\\ud" in text.lower():
            json.dumps(loaded, ensure_ascii=False).encode()  # half a surrogate pair is not text
    except json.JSONDecodeError as error:
        rules = "JSON takes double quotes, and no comments or trailing commas"
        cause = f"not valid JSON at column {error.colno}: {error.msg} ({rules})"
        raise Unreadable(error.lineno, cause) from None
    except ValueError as error:
        raise Unreadable(1, f"not usable JSON: {error}") from None
    if not isinstance(loaded, dict):
        raise Unreadable(1, 'expected a JSON object, such as {"key": "value"}')
    return loaded


def _check_depth(text: str) -> None:
    """Refuses deep nesting. How deep `json` itself goes depends on the Python and on its stack."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += bool(token["opens"]) - bool(token["closes"])
        if depth > MAX_DEPTH:
            line = text.count("\n", 0, token.start()) + 1
            raise Unreadable(line, f"not usable JSON: it is nested over {MAX_DEPTH} levels deep")


def line_of(text: str, *strings: str) -> int:
    """Finds the line of the last of these keys or values, looking for each after the one before."""
    position = 0
    for string in strings:
        pattern = re.compile(re.escape(json.dumps(string, ensure_ascii=False)))
        if found := pattern.search(text, position):
            position = found.end()
    return text.count("\n", 0, position) + 1
