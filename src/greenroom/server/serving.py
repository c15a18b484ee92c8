"""Runs the app on a socket until it is told to stop."""

import asyncio
import contextlib
import logging
import signal
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI

from greenroom.errors import ConfigError
from greenroom.platform.config import Config
from greenroom.platform.core import Platform, open_platform
from greenroom.server.app import create_app, with_gateway
from greenroom.server.watching import Watching

LAST_WORDS_S = 3  # for a call that is cut off, to tell its client and record its run
IDLE_S = 75  # longer than proxies and SDKs keep a connection, so that they are the ones to close it

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stopping:
    drain_s: int = 0  # still serving but not ready, so that a load balancer can look away
    grace_s: int = 30  # then, for calls in flight, after which they are cancelled


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn's own raises the signal again, which ends the process before usage is written.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Stopping.", extra={"in_flight": len(self.server_state.tasks)})
        await super().shutdown(sockets)
        if cut_off := list(self.server_state.tasks):
            for task in cut_off:
                if not task.cancelling():  # a second time would cut its clean-up short
                    task.cancel()
            _, stuck = await asyncio.wait(cut_off, timeout=LAST_WORDS_S)
            for task in stuck:  # on a client that does not read
                task.cancel()
            await asyncio.wait(cut_off)


@dataclass(frozen=True)
class Server:
    platform: Platform
    app: FastAPI
    url: str
    _socket: socket.socket
    _uvicorn: _Uvicorn

    async def serve(self) -> None:
        """Returns after `stop`, SIGINT or SIGTERM. A second SIGINT ends the grace at once."""
        log.info("Serving.", extra={"url": self.url})
        await self._uvicorn.serve([self._socket])

    def stop(self) -> None:
        """May be called from any thread."""
        self._uvicorn.should_exit = True


@contextlib.asynccontextmanager
async def open_server(
    config: Config, host: str, port: int, stopping: Stopping | None = None
) -> AsyncIterator[Server]:
    stopping = stopping or Stopping()
    # The port comes first: a start that fails must not use up the admin key's one showing.
    with _listen(host, port) as listener:
        async with open_platform(config) as platform:
            app = create_app(platform)
            options = uvicorn.Config(
                Watching(platform.observer, with_gateway(app)),
                interface="asgi3",
                server_header=False,
                timeout_keep_alive=IDLE_S,
                log_config=None,
                access_log=False,
                timeout_lame_duck=stopping.drain_s,
                timeout_graceful_shutdown=stopping.grace_s,
            )
            http = _Uvicorn(options)
            app.state.is_stopping = lambda: http.should_exit
            address = f"[{host}]" if ":" in host else host
            url = f"http://{address}:{listener.getsockname()[1]}"
            yield Server(platform, app, url, listener, http)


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
