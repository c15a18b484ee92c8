"""A server as a child process, whose error output is kept and whose descendants end with it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from mcp.client.stdio import StdioServerParameters, stdio_client

from greenroom.agents.mcp_server import McpServer
from greenroom.errors import GreenroomError
from greenroom.sandbox.process_tree import ProcessTree
from greenroom.tools.mcp.masking import looks_secret, masked_line

_KEPT_BYTES = 16_384
_PIPE_BYTES = 1 << 20


class StdioTransport:
    def __init__(self, server: McpServer, cwd: Path | None) -> None:
        self._server = server
        self._cwd = cwd or Path()
        self._stderr = b""
        self._pipe: int | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        # A launcher needs the user's proxy and index settings. It has no need of their keys.
        inherited = {name: value for name, value in os.environ.items() if not looks_secret(name)}
        env = {**inherited, **self._server.env}
        tree = ProcessTree()
        command, *args = tree.argv([self._executable(env.get("PATH")), *self._server.args])
        parameters = StdioServerParameters(
            command=command, args=args, env=tree.environment(env), cwd=self._cwd
        )
        loop = asyncio.get_running_loop()
        self._stderr = b""
        self._pipe, writing_end = os.pipe()
        os.set_blocking(self._pipe, False)
        loop.add_reader(self._pipe, self._read)
        try:
            # Our copy of the writing end stays open, so the reader never spins on end-of-file.
            with open(writing_end, "w") as errlog:
                try:
                    async with stdio_client(parameters, errlog) as streams:
                        yield streams
                finally:
                    loop.remove_reader(self._pipe)
        finally:
            self._read()
            os.close(self._pipe)
            self._pipe = None
            with anyio.CancelScope(shield=True):
                await tree.kill()

    def evidence(self) -> str:
        self._read()
        tail = masked_line(self._stderr.decode(errors="replace"), self._server, limit=300)
        return f"stderr: {tail}" if tail else ""

    def _read(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(self._pipe, _PIPE_BYTES))[-_KEPT_BYTES:]

    def _executable(self, path: str | None) -> str:
        command = os.path.expanduser(self._server.command)
        located = str(self._cwd.absolute() / command) if os.sep in command else command
        if found := shutil.which(located, path=path):
            return found
        if os.sep in command and os.path.isfile(located):
            raise GreenroomError(f"{command} is not executable")
        hint = ". Its arguments go in `args`" if " " in command else ""
        raise GreenroomError(f"command not found: {command}{hint}")
