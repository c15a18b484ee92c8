"""Runs the app on a socket until it is told to stop."""

import asyncio
import contextlib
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

GRACE_S = 30  # for calls in flight, after which they are cancelled
IDLE_S = 75  # longer than proxies and SDKs keep a connection, so that they are the ones to close it


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Uvicorn's own raises the signal again, which ends the process before usage is written.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self.handle_exit)
        yield


@dataclass(frozen=True)
class Server:
    platform: Platform
    app: FastAPI
    url: str
    _socket: socket.socket
    _uvicorn: _Uvicorn

    async def serve(self) -> None:
        """Returns after `stop`, SIGINT or SIGTERM."""
        await self._uvicorn.serve([self._socket])
        # Calls that were cut off still record their runs.
        cut_off = list(self._uvicorn.server_state.tasks)
        for task in cut_off:
            task.cancel()
        await asyncio.gather(*cut_off, return_exceptions=True)

    def stop(self) -> None:
        """May be called from any thread."""
        self._uvicorn.should_exit = True


@contextlib.asynccontextmanager
async def open_server(config: Config, host: str, port: int) -> AsyncIterator[Server]:
    # The port comes first: a start that fails must not use up the admin key's one showing.
    with _listen(host, port) as listener:
        async with open_platform(config) as platform:
            app = create_app(platform)
            options = uvicorn.Config(
                with_gateway(app),
                interface="asgi3",
                server_header=False,
                timeout_keep_alive=IDLE_S,
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=GRACE_S,
            )
            address = f"[{host}]" if ":" in host else host
            url = f"http://{address}:{listener.getsockname()[1]}"
            yield Server(platform, app, url, listener, _Uvicorn(options))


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
