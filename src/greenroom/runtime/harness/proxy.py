"""A CLI's way to its model and its tools: a socket of its sandbox, and a token of its own."""

import asyncio
import hmac
import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from greenroom.json_values import TOO_MANY_VALUES, has_too_many_values

MAX_REQUEST_BYTES = 32 * 2**20
_CALLS_AT_ONCE = 16  # Further ones wait, with their bodies unread.

Route = Callable[[web.BaseRequest, bytes], Awaitable[web.StreamResponse]]
_Calls = set[asyncio.Task[web.StreamResponse]]


class Proxy:
    """Serves the CLIs of one sandbox, and tells them apart by their tokens."""

    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self._served: dict[str, tuple[Mapping[str, Route], _Calls, asyncio.Semaphore]] = {}

    @asynccontextmanager
    async def serving(self, routes: Mapping[str, Route]) -> AsyncIterator[str]:
        """Gives a token for the routes. Leaving it cancels the calls that are under way."""
        token, calls = f"job-{secrets.token_hex(24)}", _Calls()
        self._served[token] = routes, calls, asyncio.Semaphore(_CALLS_AT_ONCE)
        try:
            yield token
        finally:
            del self._served[token]
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)  # each still reports its end

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token = next((each for each in self._served if _carries(request, each)), None)
        if token is None:
            return refusal(401, "This is not the job's token.")
        routes, calls, turns = self._served[token]
        if request.path not in routes:
            return refusal(404, "A job reaches only its model and its tools.")
        if request.method != "POST":
            return refusal(405, "Only POST is served here.")
        async with turns:
            body = await request.clone(client_max_size=MAX_REQUEST_BYTES).read()
            if token not in self._served:
                return refusal(401, "The job has ended.")
            if has_too_many_values(body):
                return refusal(413, f"The request is too large, as {TOO_MANY_VALUES}.")
            calls.add(call := asyncio.ensure_future(routes[request.path](request, body)))
            call.add_done_callback(calls.discard)
            return await call


class AbruptRunner(web.ServerRunner):
    """Stops by hanging up, which cancels the calls under way. A short shutdown timeout would too,
    but aiohttp logs a traceback when a call ends just as that timeout does."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        server = web.Server(handle, access_log=None, handler_cancellation=True)
        super().__init__(server, shutdown_timeout=5)

    async def shutdown(self) -> None:
        assert self.server
        for connection in self.server.connections:
            if connection.transport:
                connection.transport.abort()


@asynccontextmanager
async def open_proxy() -> AsyncIterator[Proxy]:
    with tempfile.TemporaryDirectory(prefix="greenroom-job-") as folder:
        proxy = Proxy(Path(folder) / "proxy")
        runner = AbruptRunner(proxy.handle)
        await runner.setup()
        try:
            await web.UnixSite(runner, proxy.socket).start()
            yield proxy
        finally:
            await runner.cleanup()


def refusal(status: int, message: str, code: str | None = None) -> web.Response:
    """Makes an error response in a shape that the clients of all three wires read."""
    kind = {401: "authentication_error", 429: "rate_limit_error"}.get(status)
    error = {"type": kind or ("api_error" if status >= 500 else "invalid_request_error")}
    body = {"type": "error", "error": {**error, "message": message, "code": code}}
    return web.json_response(body, status=status)


def _carries(request: web.BaseRequest, token: str) -> bool:
    headers = request.headers
    shown = headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
    return hmac.compare_digest(shown.encode(errors="replace"), token.encode())
