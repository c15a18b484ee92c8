"""The limit on a request's body. Starlette's own answers in plain text, not in our shape."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenroom.platform.errors import TooLarge

MAX_API_BYTES = 8 * 2**20
MAX_CALL_BYTES = 32 * 2**20  # a conversation may hold images


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = MAX_API_BYTES if scope["path"].startswith("/api/") else MAX_CALL_BYTES
        declared = next((int(v) for k, v in scope["headers"] if k == b"content-length"), 0)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise TooLarge(f"The request's body is over the limit of {limit >> 20} MB.")

        await self._app(scope, receive_within_limit, send)
