"""Limits the answers that a library reads through httpx2, which would take in any amount."""

import re
from collections.abc import AsyncIterator

import anyio
import httpx2

from greenroom.json_values import has_too_many_values

MOST_MESSAGE_BYTES = 32 * 2**20
TOO_LARGE = f"it is larger than {MOST_MESSAGE_BYTES >> 20} MiB"
MOST_MESSAGE_VALUES = 100_000  # fewer than elsewhere, as the MCP SDK makes a model of each object
TOO_MANY_VALUES = f"it has more than {MOST_MESSAGE_VALUES:,} values"

_EVENT_END = re.compile(rb"\n\n|\r\r|\n\r\n")
_DATA = re.compile(rb"\ndata:(.*)")


async def bound(response: httpx2.Response) -> None:
    """Limits a body or, in an event stream, each event. Give it to a client as a response hook."""
    packed = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
    response.headers.pop("Content-Encoding", None)  # The limit counts the unpacked size.
    response.stream = _Bounded(packed)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, packed: httpx2.Response) -> None:
        self._packed = packed

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_events = "text/event-stream" in self._packed.headers.get("Content-Type", "").lower()
        message = bytearray()
        async for chunk in self._packed.aiter_bytes():
            unseen = max(len(message) - 2, 0)
            message += chunk
            if has_events and _EVENT_END.search(message, unseen):
                *events, rest = _EVENT_END.split(message)
                for event in events:
                    _check(b"".join(_DATA.findall(b"\n" + event.replace(b"\r", b"\n"))))
                message = bytearray(rest)
            if len(message) > MOST_MESSAGE_BYTES:
                raise _refused(TOO_LARGE)
            yield chunk
            await anyio.lowlevel.checkpoint()  # One read of a socket can unpack to many chunks.
        _check(bytes(message))

    async def aclose(self) -> None:
        await self._packed.aclose()


def _check(message: bytes) -> None:
    if has_too_many_values(message, MOST_MESSAGE_VALUES):
        raise _refused(TOO_MANY_VALUES)


def _refused(why: str) -> httpx2.ReadError:
    return httpx2.ReadError(f"its answer was refused, as {why}")
