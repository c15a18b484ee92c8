"""Says in an audit entry what a change did to each field. The log is kept for ever."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from greenroom.masking import redact_keys
from greenroom.platform.core.shapes import same_json

_MOST_FIELDS = 50
_MOST_CHARACTERS = 400  # of one value
_CONTEXT = 60  # characters before the first that differs
_HIDDEN = "(hidden)"
_MAY_HOLD_SECRETS = {"headers", "env", "args", "query"}
_IN_ADDRESSES = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=[?&])([\w.-]+=)[^&\s]+")


def changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `changes` of an entry: both values of each field that differs, by its path."""
    changes: dict[str, Any] = {}
    for path, *values in _differences((), before, after):
        if len(changes) == _MOST_FIELDS:
            return {"changes": changes, "more_changes": True}
        hide = not _MAY_HOLD_SECRETS.isdisjoint(path)
        old, new = _shortened(*(_without_secrets(value, hide) for value in values))
        changes[".".join(path)] = {"before": old, "after": new}
    return {"changes": changes} if changes else {}


def replaced(field: str, *, existed: bool, remains: bool = True) -> dict[str, Any]:
    """Returns the change of a field that holds a secret, which says only that it changed."""
    before, after = (_HIDDEN, "(replaced)") if existed else (None, _HIDDEN)
    return {field: {"before": before, "after": after if remains else None}}


def _differences(
    path: tuple[str, ...], old: Any, new: Any
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if all(side is None or isinstance(side, Mapping) for side in (old, new)) and (old or new):
        old, new = old or {}, new or {}
        for name in {**old, **new}:
            yield from _differences((*path, str(name)), old.get(name), new.get(name))
    elif not same_json(old, new) and not all(side in (None, "", [], {}) for side in (old, new)):
        yield path, old, new


def _without_secrets(value: Any, hide: bool) -> Any:
    if isinstance(value, Mapping):
        return {k: _without_secrets(v, hide or k in _MAY_HOLD_SECRETS) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_secrets(each, hide) for each in value]
    if not isinstance(value, str) or re.fullmatch(r"(\w+ )?secret://\S+", value):
        return value
    if hide:
        return _HIDDEN
    return redact_keys(_IN_ADDRESSES.sub(lambda found: (found[1] or "") + _HIDDEN, value), _HIDDEN)


def _shortened(old: Any, new: Any) -> tuple[Any, Any]:
    """Cuts long values to the part where they begin to differ."""
    texts = [_as_text(old), _as_text(new)]
    if max(map(len, texts)) <= _MOST_CHARACTERS:
        return old, new
    start = max(0, len(os.path.commonprefix(texts)) - _CONTEXT)  # noqa: RUF071 (no paths)
    end = start + _MOST_CHARACTERS
    old, new = ("…" * bool(start) + t[start:end] + "…" * bool(t[end:]) or None for t in texts)
    return old, new


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
