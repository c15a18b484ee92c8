"""Runs the app on a socket until it is told to stop."""

import asyncio
import contextlib
import logging
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from greenroom.errors import ConfigError
from greenroom.platform.config import Config
from greenroom.platform.core.platform import Platform
from greenroom.platform.wiring import open_platform, working
from greenroom.platform.work.worker import Worker
from greenroom.server.app import create_app, create_worker_app, with_gateway
from greenroom.server.connections import IDLE_S, BoundedConnection
from greenroom.server.middleware import RequestLog

CUT_OFF_S = 3  # for a call that is cut off, to tell its client and record its run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stopping:
    drain_s: int = 0  # still serving but not ready, so that a load balancer can look away
    grace_s: int = 30  # then, for calls in flight, after which they are cancelled
    finish_work: bool = False  # within the same grace, the test runs and jobs that it has begun


class _Uvicorn(uvicorn.Server):
    def __init__(self, app: ASGIApp, stopping: Stopping, worker: Worker) -> None:
        options = uvicorn.Config(
            app,
            interface="asgi3",
            http=BoundedConnection,
            ws="none",
            server_header=False,
            timeout_keep_alive=IDLE_S,
            log_config=None,
            access_log=False,
            timeout_lame_duck=stopping.drain_s,
            timeout_graceful_shutdown=stopping.grace_s,
        )
        super().__init__(options)
        self._stopping, self._worker = stopping, worker
        # Here, so that they are caught from before the process says that it has started.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self.handle_exit)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Uvicorn's own raises the signal again, ending the process before usage is written.

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Stopping.", extra={"in_flight": len(self.server_state.tasks)})
        deadline = time.monotonic() + self._stopping.drain_s + self._stopping.grace_s
        await super().shutdown(sockets)
        await self._cut_off_calls()
        # Only now: a call in flight, such as a ship, may have waited for new work.
        self._worker.takes_more = False
        if self._stopping.finish_work:
            while self._worker.running and time.monotonic() < deadline and not self.force_exit:
                await asyncio.sleep(0.1)

    async def _cut_off_calls(self) -> None:
        if cut_off := list(self.server_state.tasks):
            for task in cut_off:
                if not task.cancelling():  # a second time would cut its clean-up short
                    task.cancel()
            _, stuck = await asyncio.wait(cut_off, timeout=CUT_OFF_S)
            for task in stuck:  # on a client that does not read
                task.cancel()
            await asyncio.wait(cut_off)


@dataclass(frozen=True)
class Server:
    platform: Platform
    worker: Worker
    app: FastAPI
    url: str
    _sockets: list[socket.socket]
    _uvicorn: _Uvicorn

    async def serve(self) -> None:
        """Serves until `stop`, SIGINT or SIGTERM. A second SIGINT ends the grace at once."""
        log.info("Serving.", extra={"url": self.url})
        await self._uvicorn.serve(self._sockets)

    def stop(self) -> None:
        """Asks the server to stop, from any thread."""
        self._uvicorn.should_exit = True


@contextlib.asynccontextmanager
async def open_server(
    config: Config, host: str, port: int, stopping: Stopping | None = None
) -> AsyncIterator[Server]:
    # The port comes first: a start that fails must not use up the admin key's one showing.
    with _listen(host, port) as listener:
        async with open_platform(config) as platform, working(platform) as worker:
            app = create_app(platform)
            answering = RequestLog(platform.observer, with_gateway(app))
            yield _server(app, answering, worker, host, listener, stopping or Stopping())


@contextlib.asynccontextmanager
async def open_worker(
    config: Config, host: str, port: int | None, stopping: Stopping
) -> AsyncIterator[Server]:
    """Opens a worker, which stops as a server does. With a port, it answers probes there."""
    with contextlib.nullcontext() if port is None else _listen(host, port) as listener:
        async with open_platform(config) as platform, working(platform) as worker:
            app = create_worker_app(platform)
            yield _server(app, app, worker, host, listener, stopping)


def _server(
    app: FastAPI,
    answering: ASGIApp,
    worker: Worker,
    host: str,
    listener: socket.socket | None,
    stopping: Stopping,
) -> Server:
    platform: Platform = app.state.platform
    http = _Uvicorn(answering, stopping, worker)
    app.state.is_stopping = lambda: http.should_exit
    if listener is None:
        return Server(platform, worker, app, "", [], http)
    address = f"[{host}]" if ":" in host else host
    url = f"http://{address}:{listener.getsockname()[1]}"
    return Server(platform, worker, app, url, [listener], http)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Accepted sockets inherit this. asyncio sets it only on sockets that name their protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
