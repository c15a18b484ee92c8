"""The text by which an audit entry is found. It is stored, as the databases fold case unlike."""

from collections.abc import Iterator, Mapping
from typing import Any

from greenroom.text import folded

_MOST_CHARACTERS = 50_000
_SEARCHED = ("actor", "credential", "action", "target", "detail")
_IN_EVERY_CHANGE = ("changes", "before", "after")


def searched(entry: Mapping[Any, Any]) -> str:
    text = "\n".join(_words([entry.get(name) for name in _SEARCHED]))[:_MOST_CHARACTERS]
    return folded(text).encode(errors="replace").decode()  # JSON may hold half of a surrogate pair


def searched_of_insert(context: Any) -> str:
    return searched(context.get_current_parameters())


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from () if name in _IN_EVERY_CHANGE else [str(name)]
            yield from _words(each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _words(each)
    elif value is not None:
        yield str(value)
