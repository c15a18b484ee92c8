"""Lets an SDK's own ASGI app answer a request."""

from collections.abc import Callable

from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp, Message

from greenroom.server.gateway.exchange import Exchange

# Or the SDKs' streams end at SIGTERM, without the time that other calls get to finish.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]


async def forward(
    exchange: Exchange, app: ASGIApp, *, withdrawn: Callable[[], object] = bool
) -> None:
    """Passes the request to `app`. Its answer is dropped if `withdrawn()` is true as it begins."""
    request, response = exchange.request, exchange.response
    # The body is read here, where one that is too large gets the gateway's own answer.
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    unread: list[Message] = [{"type": "http.request", "body": body}]
    start: Message | None = None

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    async def send(message: Message) -> None:
        nonlocal start
        if message["type"] == "http.response.start":
            start = {**message, "headers": [*message.get("headers", ()), *response.headers]}
            return
        if start:
            if withdrawn():
                return
            response.forwarded = True
            await response.send(start)
            start = None
        await response.send(message)

    await app(request.scope, receive, send)
