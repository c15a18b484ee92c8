"""JSON and server-sent events, at speed, for text that may hold halves of surrogate pairs."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

_MOST_LINE_BYTES = 64 * 2**20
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
        self._data = b""  # an event whose JSON goes on in the next line

    def feed(self, chunk: bytes) -> list[Any]:
        if self._rest:
            self._rest += chunk
            if len(self._rest) > _MOST_LINE_BYTES:
                raise ValueError("an event is larger than 64 MiB")
            if b"\n" not in chunk:
                return []
            chunk = bytes(self._rest)
            self._rest.clear()
        lines = chunk.split(b"\n")
        self._rest += lines.pop()
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                data = self._data + line[5:]
                try:
                    events.append(from_json(data))
                    self._data = b""
                except ValueError:
                    events += self._parse_slowly(data)
            elif line in (b"", b"\r"):
                if self._data:
                    raise ValueError("an event is not JSON")
            elif not line.startswith((b"event:", b":")) and len(self.stray) < _MOST_STRAY_BYTES:
                self.stray += line + b"\n"
        return events

    def _parse_slowly(self, data: bytes) -> list[Any]:
        self._data = b""
        if data.strip() == b"[DONE]":
            self.done = True
        elif data.strip():
            try:
                self.irregular = True
                return [json.loads(data.decode(errors="replace"), strict=False)]
            except ValueError:
                self._data = data + b"\n"
        return []
