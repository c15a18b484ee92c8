"""What a protocol's handler is given: a request whose key is good, and the way to answer it."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import Send

from greenroom.agents.resolve import describe
from greenroom.agents.spec.kinds import Env
from greenroom.models.encoding import encode
from greenroom.platform.core.callers import Scope
from greenroom.platform.core.operations import Actor
from greenroom.platform.errors import Refusal
from greenroom.platform.runs.live import Live, live_agent
from greenroom.server.errors import headers_of

KEEP_ALIVE_S = 10.0
KEEP_ALIVE = b": keep-alive\n\n"
NAMEABLE = re.compile(r"[\w-]{1,64}", re.ASCII)  # what a header can repeat of a caller's own words
_MOST_NAMED = 20

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),  # or nginx holds tokens back
]


def frame(value: object) -> bytes:
    """Encodes one server-sent event."""
    return b"data: %b\n\n" % encode(value)


class Response:
    """Writes an answer. A stream's status waits for its first bytes, in case it fails early."""

    def __init__(self, send: Send) -> None:
        self.send = send
        self.headers: list[tuple[bytes, bytes]] = []
        self.streaming = False
        self.forwarded = False  # An SDK has begun an answer, to which nothing can be added.
        # A protocol whose events have names sets these two before it streams.
        self.keep_alive: Callable[[], bytes] = lambda: KEEP_ALIVE
        self.failure: Callable[[Refusal], bytes] | None = None
        self._written_at = time.monotonic()

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self.headers += [(k.lower().encode(), v.encode("latin-1")) for k, v in headers.items()]

    def ignore(self, names: Iterable[str]) -> str:
        """Tells the client which parts of its request have no effect, and returns that list."""
        if listed := ", ".join(sorted(set(names))[:_MOST_NAMED]):
            self.add_headers({"x-greenroom-ignored": listed})
        return listed

    async def json(self, value: object, status: int = 200) -> None:
        body = encode(value)
        self.add_headers({"content-type": "application/json", "content-length": str(len(body))})
        await self._start(status)
        await self.send({"type": "http.response.body", "body": body})

    async def empty(self) -> None:
        await self._start(204)
        await self.send({"type": "http.response.body"})

    async def stream(self, frames: bytes, *, last: bool = False) -> None:
        """Sends frames. With none, it sends a keep-alive if the stream has long been quiet."""
        now = time.monotonic()
        if not (frames or last):
            if now - self._written_at < KEEP_ALIVE_S:
                return
            frames = self.keep_alive()
        self._written_at = now
        if not self.streaming:
            self.streaming = True
            self.headers += STREAM_HEADERS
            await self._start(200)
        await self.send({"type": "http.response.body", "body": frames, "more_body": not last})

    async def fail(self, refusal: Refusal, body: object) -> None:
        """Sends an error: as the answer or, once a stream has begun, as its last event."""
        if self.streaming:
            await self.stream(self.failure(refusal) if self.failure else frame(body), last=True)
        elif not self.forwarded:
            self.add_headers(headers_of(refusal))
            await self.json(body, refusal.status)

    async def _start(self, status: int) -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": self.headers})


@dataclass(frozen=True, slots=True)
class Exchange:
    actor: Actor
    slug: str  # empty under `/v1`, where the body names the agent
    env: Env
    request: Request
    response: Response
    id: str = ""  # what the path has in the place of its route's `ID`

    async def live(self) -> Live:
        return await live_agent(self.actor, self.slug, self.env)


@dataclass(frozen=True, slots=True)
class Route:
    methods: tuple[str, ...]
    handle: Callable[[Exchange], Awaitable[None]]  # may raise a `Refusal` at any point
    error_body: Callable[[Refusal], object] | None = None  # None is that of the client's vendor
    query: tuple[str, ...] = ()  # the parameters that it reads
    needs: tuple[Scope, str] = "invoke", "call an agent"  # a scope, and what for


def is_anthropics(request: Request) -> bool:
    """Says whose shapes a client expects on a path that both vendors have, or neither."""
    return "anthropic-version" in request.headers


def introduce(live: Live) -> tuple[str, str]:
    """Returns the name and description by which other agents decide whether to call this one."""
    bundle = live.bundle
    name = bundle.name or bundle.slug
    description = describe(bundle) or f"The agent {name}."
    if bundle.is_mock(live.env):
        description += "\nIt is the mock: it has no model, and echoes its input."
    return name, description
