"""Fills a trigger's `{a.b}` from a JSON body. A value is only ever text, escaped for its place."""

import json
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from greenroom.agents.spec.fields import SECRET_PREFIX
from greenroom.errors import GreenroomError

PATH = r"[A-Za-z_][\w-]*(?:\.[\w-]+)*"
# `{a.b|c}` takes the first that the body has, and `{{a.b}}` is the text `{a.b}`.
_NAME = rf"{PATH}(?:\|{PATH})*"
_PLACEHOLDER = re.compile(rf"\{{(?P<text>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}", re.ASCII)
_ABSENT: Any = object()
MOST_FILLED = 4_000_000
_TOO_MUCH = f"The trigger's placeholders stand for more than {MOST_FILLED:,} characters."

Values = Mapping[str, str]  # by the placeholder's name


class UnfitBody(GreenroomError):
    """Says why a body cannot fill a trigger. It quotes none of the body, so it may be stored."""


def value_at(body: Any, path: str, default: Any = None) -> Any:
    """Follows a dotted path, in which a number picks an item of a list."""
    for step in path.split("."):
        if isinstance(body, list) and step.isdecimal() and int(step[:9]) < len(body):
            body = body[int(step[:9])]
        elif isinstance(body, dict) and step in body:
            body = body[step]
        else:
            return default
    return body


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def placeholders(template: Any) -> Iterator[str]:
    """Yields the names in a text, or in the values of any JSON."""
    if isinstance(template, str):
        yield from (found["name"] for found in _PLACEHOLDER.finditer(template) if found["name"])
    elif isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from placeholders(part)


def values_for(names: Iterable[str], body: Any) -> dict[str, str]:
    """Returns placeholders' values. A null is empty, and a path that the body lacks is refused."""
    values, size = {}, 0
    for name in dict.fromkeys(names):
        found = (value_at(body, path, _ABSENT) for path in name.split("|"))
        if not (given := [value for value in found if value is not _ABSENT]):
            raise UnfitBody(f"The body has nothing for {{{name}}}.")
        values[name] = next(filter(None, map(as_text, given)), "")
        if (size := size + len(values[name])) > MOST_FILLED:
            raise UnfitBody(_TOO_MUCH)
    return values


def require_room(template: Any, values: Values) -> None:
    """Refuses to fill a template whose placeholders, each time they stand, come to too much."""
    if sum(len(values.get(name, "")) for name in placeholders(template)) > MOST_FILLED:
        raise UnfitBody(_TOO_MUCH)


def fill(template: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """Fills in one pass, so that braces in a value stay text."""
    return _PLACEHOLDER.sub(lambda found: found["text"] or escape(values[found["name"]]), template)


def fill_json(template: Any, values: Values) -> Any:
    """Fills the strings of a JSON value. Its keys and its shape stay as they are."""
    if isinstance(template, dict):
        return {key: fill_json(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [fill_json(item, values) for item in template]
    return fill(template, values) if isinstance(template, str) else template


def fill_url(template: str, values: Values) -> str:
    """Keeps each value inside its own segment or parameter. The schema keeps it out of the host."""
    path = template.partition("?")[0]
    for segment in filter(lambda each: any(placeholders(each)), path.split("/")):
        if not fill(segment, values).strip("."):
            raise UnfitBody(f"{segment} in the reply's address is empty, or only dots.")
    return fill(template, values, lambda value: quote(value, safe="", errors="replace"))


def fill_header(template: str, values: Values) -> str:
    """Percent-encodes what a header cannot hold. No value can make it name a secret."""
    if template.startswith(SECRET_PREFIX):
        return template
    filled = quote(fill(template, values), safe=string.punctuation + " ", errors="replace")
    return filled.replace(":", "%3A", 1) if filled.startswith(SECRET_PREFIX) else filled
