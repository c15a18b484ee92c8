"""The outermost layer: counts and logs requests, and passes their trace context on."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenroom.platform.telemetry.observer import Observer, incoming_trace
from greenroom.server.errors import stopped

_SURFACES = {"gw": "gateway", "gw-stage": "gateway", "v1": "gateway", "api": "api", "mcp": "mcp"}
_PROBES = {"/api/health", "/api/ready", "/metrics"}
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_CLIENT_LEFT = 499  # as nginx numbers it

log = logging.getLogger("greenroom.requests")


class Watching:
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
