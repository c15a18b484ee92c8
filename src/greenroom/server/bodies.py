"""The one door of every request's body: its bytes, its JSON values, and the memory of them all."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenroom.json_values import MAX_VALUES, count_values
from greenroom.platform.errors import Busy, TooLarge
from greenroom.threads import in_thread

MAX_API_BYTES = 8 * 2**20
MAX_CALL_BYTES = 32 * 2**20  # a conversation may hold images, and an upload a large file
MAX_HOOK_BYTES = 2 * 2**20  # which anyone may send, with no key
MAX_BRIEF_BYTES = 64 * 2**10  # a sign-in, or feedback
LINGER_S = 2.0

SMALL_BYTES = MAX_VALUES  # A body of this size cannot have too many values, and takes no room.
ROOM_BYTES = 256 * 2**20  # for the larger bodies of all requests that have not ended
VALUE_BYTES = 200  # the room that one JSON value takes

_FEEDBACK = re.compile(r"/+gw(-stage)?/[^/]+/feedback/*")

T = TypeVar("T")


async def parsed(parse: Callable[[bytes], T], body: bytes) -> T:
    """Parses a body. A large one gets a thread, so that other callers are served meanwhile."""
    return parse(body) if len(body) <= SMALL_BYTES else await in_thread(parse, body)


def _most_bytes(path: str) -> int:
    if path.startswith(("/sign-", "/api/login")) or _FEEDBACK.fullmatch(path):
        return MAX_BRIEF_BYTES
    if path.lstrip("/").startswith(("gw", "v1", "mcp")) or path == "/api/files":
        return MAX_CALL_BYTES
    return MAX_HOOK_BYTES if path.startswith("/hooks") else MAX_API_BYTES


def _too_large(limit: int) -> TooLarge:
    size = f"{limit >> 20} MB" if limit >> 20 else f"{limit >> 10} KB"
    return TooLarge(f"The request's body is over the limit of {size}.")


class _Room:
    """Shares out `ROOM_BYTES`. A key holds no more than it leaves, so it locks nobody out."""

    def __init__(self) -> None:
        self._held = Counter[str]()
        self._total = 0

    def take(self, key: str, size: int) -> None:
        if self._held[key] + size > ROOM_BYTES - self._total - size:
            raise Busy("Too many large requests are under way. Try again when one has ended.")
        self._held[key] += size
        self._total += size

    def free(self, key: str, size: int) -> None:
        self._held -= Counter({key: size})
        self._total -= size


class BodyLimit:
    """Refuses a body that is past a limit, once a route that has checked the key asks for it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._room = _Room()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = _most_bytes(scope["path"])
        declared = next((int(v) for k, v in scope["headers"] if k == b"content-length"), 0)
        was_read, unread, key, held = False, declared > limit, "", 0

        def hold(size: int) -> None:
            nonlocal key, held
            if actor := scope["state"].get("actor"):  # Callers with no key count as one.
                key = actor.caller.key_id
            self._room.take(key, size - held)
            held = size

        async def receive_whole() -> Message:
            nonlocal was_read, unread
            if was_read:
                return await receive()
            if declared > limit:
                raise _too_large(limit)
            gathered, unread = bytearray(), True
            while unread:
                if (message := await receive())["type"] != "http.request":
                    return message
                gathered += message["body"]
                unread = message["more_body"]
                if len(gathered) > limit:
                    raise _too_large(limit)
                if len(gathered) > SMALL_BYTES:
                    hold(len(gathered))
            was_read, body = True, bytes(gathered)
            if len(body) > SMALL_BYTES:
                gathered.clear()
                if (values := await in_thread(count_values, body)) > MAX_VALUES:
                    raise TooLarge(f"The request's body has more than {MAX_VALUES:,} JSON values.")
                hold(len(body) + values * VALUE_BYTES)
            return {"type": "http.request", "body": body}

        async def linger(last: Message) -> None:
            """Sends the end of an answer, and reads on for a while before closing.

            A client that is still sending would otherwise be reset before it has read the answer.
            """
            await send({**last, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_S):
                    while (await receive()).get("more_body"):
                        pass
            await send({"type": "http.response.body"})

        def send_or_linger(message: Message) -> Awaitable[None]:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                return linger(message)
            return send(message)

        try:
            await self._app(scope, receive_whole, send_or_linger)
        finally:
            if held:
                self._room.free(key, held)
