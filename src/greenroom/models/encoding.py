"""JSON and server-sent events, at speed, for text that may hold halves of surrogate pairs."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from greenroom.json_values import MAX_VALUES, TOO_MANY_VALUES, has_too_many_values

MOST_EVENT_BYTES = 16 * 2**20
_MOST_STRAY_BYTES = 2**20


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeError):
        return mend(json.dumps(value, ensure_ascii=False)).encode()


def mend(text: str) -> str:
    """Joins surrogate pairs, and replaces a half that stands alone."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class EventParser:
    """Bytes in, the JSON of each event out. The types are in the JSON, so names are ignored."""

    def __init__(self) -> None:
        self.done = False  # `[DONE]` came
        self.irregular = False  # an event may have held half of a surrogate pair
        self.stray = bytearray()  # lines that are no part of an event stream
        self._rest = bytearray()
        self._data = bytearray()  # an event whose JSON goes on in the next line

    def feed(self, chunk: bytes) -> list[Any]:
        if self._rest:
            _extend(self._rest, chunk)
            if b"\n" not in chunk:
                return []
            chunk = bytes(self._rest)
            self._rest.clear()
            _check_values(chunk)
        lines = chunk.split(b"\n")
        self._rest += lines.pop()
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                if self._data:
                    _extend(self._data, b"\n" + line[5:])
                    continue
                try:
                    events.append(from_json(line[5:]))
                except ValueError:
                    events += self._parse_slowly(line[5:])
            elif line in (b"", b"\r"):
                if self._data:
                    _check_values(bytes(self._data))
                    events += self._parse_slowly(bytes(self._data))
                    if self._data:
                        raise ValueError("an event is not JSON")
            elif not line.startswith((b"event:", b":")) and len(self.stray) < _MOST_STRAY_BYTES:
                self.stray += line + b"\n"
        return events

    def _parse_slowly(self, data: bytes) -> list[Any]:
        self._data.clear()
        if data.strip() == b"[DONE]":
            self.done = True
        elif data.strip():
            try:
                self.irregular = True
                event = json.loads(data.decode(errors="replace"), strict=False)
                from_json(encode(event))  # for its limit on nesting
                return [event]
            except (ValueError, RecursionError):
                self._data += data
        return []


def _check_values(text: bytes) -> None:
    if len(text) > MAX_VALUES and any(map(has_too_many_values, text.split(b"\ndata:"))):
        raise ValueError(f"an event is too large, as {TOO_MANY_VALUES}")


def _extend(event: bytearray, more: bytes) -> None:
    event += more
    if len(event) > MOST_EVENT_BYTES:
        raise ValueError(f"an event is larger than {MOST_EVENT_BYTES >> 20} MiB")
