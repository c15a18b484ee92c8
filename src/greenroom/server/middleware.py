"""The layers around a request: its log line and metrics, and its redirect."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenroom.platform.telemetry.observer import Observer, incoming_trace
from greenroom.server.auth import origin_of
from greenroom.server.errors import stopped

_SURFACES = {"gw": "gateway", "gw-stage": "gateway", "v1": "gateway", "api": "api", "mcp": "mcp"}
_SURFACES |= dict.fromkeys(("hooks", "hooks-stage"), "hooks")
_PROBES = {"/api/health", "/api/ready", "/metrics"}
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_CLIENT_LEFT = 499  # as nginx numbers it

log = logging.getLogger("greenroom.requests")


class RequestLog:
    """Counts and logs requests, and passes their trace context on."""

    def __init__(self, observer: Observer, app: ASGIApp) -> None:
        self._observer = observer
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self._app(scope, receive, send)
            return
        path, started, status = scope["path"], time.monotonic(), 0

        def send_noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = status or message["status"]
            return send(message)

        if self._observer.tracer:
            given = ((name, value) for name, value in scope["headers"] if name in _TRACE_HEADERS)
            incoming_trace.set({name.decode(): value.decode("latin-1") for name, value in given})
        try:
            await self._app(scope, receive, send_noting_status)
        except asyncio.CancelledError:  # only a server that is out of time to stop does that
            if not status:
                answer = JSONResponse({"detail": str(stopped())}, 503)
                await answer(scope, receive, send_noting_status)
        finally:
            surface = _SURFACES.get(path[1:].partition("/")[0], "console")
            self._observer.metrics.requests.labels(surface, status or _CLIENT_LEFT).inc()
            if log.isEnabledFor(logging.INFO):
                fields = {
                    "method": scope["method"],
                    "path": path[:200],  # never the query, which may hold a sign-in link's token
                    "status": status or _CLIENT_LEFT,
                    "duration_ms": round((time.monotonic() - started) * 1000),
                }
                log.info("A request ended.", extra=fields)


class PublicRedirects:
    """Starlette mends a path's final slash by a redirect to the address that the proxy asked."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def send_with_origin(message: Message) -> Awaitable[None]:
            if message.get("status") == 307:
                request, headers = Request(scope), MutableHeaders(scope=message)
                origin = origin_of(request.app.state.platform, request)
                asked = str(request.base_url)
                headers["location"] = headers["location"].replace(asked, f"{origin}/", 1)
            return send(message)

        await self._app(scope, receive, send_with_origin)
