"""A server as a child process, whose error output is kept and whose descendants end with it.

The SDK's own transport is not used, as it buffers a line without limit.
"""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from greenroom.agents.mcp_server import McpServer
from greenroom.bounded_http import (
    MOST_MESSAGE_BYTES,
    MOST_MESSAGE_VALUES,
    TOO_LARGE,
    TOO_MANY_VALUES,
)
from greenroom.errors import GreenroomError
from greenroom.json_values import has_too_many_values
from greenroom.models.encoding import encode
from greenroom.sandbox.process_tree import ProcessTree
from greenroom.tools.mcp.masking import looks_secret, masked_line

_KEPT_BYTES = 16_384
_PIPE_BYTES = 1 << 20
_WATCH_S = 0.25
_GRACE_S = 2.0  # for a server to end once its input has closed
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)


class _Stderr:
    """The end of a server's error output."""

    def __init__(self) -> None:
        self.tail = b""
        self._pipe: int | None = None

    @contextmanager
    def capture(self) -> Iterator[TextIO]:
        self.tail = b""
        loop = asyncio.get_running_loop()
        self._pipe, writing_end = os.pipe()
        os.set_blocking(self._pipe, False)
        loop.add_reader(self._pipe, self.read)
        # Our copy of the writing end stays open, so the reader never spins on end-of-file.
        with open(writing_end, "w") as file:
            try:
                yield file
            finally:
                self.read()
                loop.remove_reader(self._pipe)
                os.close(self._pipe)
                self._pipe = None

    def read(self) -> None:
        if self._pipe is None:
            return
        with suppress(BlockingIOError):
            self.tail = (self.tail + os.read(self._pipe, _PIPE_BYTES))[-_KEPT_BYTES:]


class StdioTransport:
    def __init__(self, server: McpServer, cwd: Path | None) -> None:
        self._server = server
        self._cwd = (cwd or Path()) / os.path.expanduser(server.cwd)
        self._stderr = _Stderr()
        self._refused = ""  # why a message ended the connection

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        if self._server.cwd and not self._cwd.is_dir():
            raise GreenroomError(f"its cwd is not a folder: {self._cwd}")
        # A launcher needs the user's proxy and index settings. It has no need of their keys.
        inherited = {name: value for name, value in os.environ.items() if not looks_secret(name)}
        env = {**inherited, **self._server.env}
        tree = ProcessTree()
        argv = tree.argv([self._executable(env.get("PATH")), *self._server.args])
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with self._stderr.capture() as errors, received, incoming, outgoing, to_send:
            # Cancelled halfway, asyncio would kill the process and leave its children running.
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    argv,
                    stderr=errors,
                    env=tree.environment(env),
                    cwd=self._cwd,
                    start_new_session=True,
                )
            assert process.stdin and process.stdout
            tree.leader = process.pid
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._read, process.stdout, received)
                    tasks.start_soon(_write, to_send, process.stdin, received)
                    tasks.start_soon(_end_with_server, process, tree)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process, tree)

    def evidence(self) -> str:
        if self._refused:
            return f"its answer was refused, as {self._refused}"
        self._stderr.read()
        tail = masked_line(self._stderr.tail.decode(errors="replace"), self._server, limit=300)
        return f"stderr: {tail}" if tail else ""

    def scrub(self, text: str) -> str:
        """Changes nothing, since a process is sent no tokens."""
        return text

    async def _read(
        self, output: ByteReceiveStream, received: MemoryObjectSendStream[SessionMessage]
    ) -> None:
        lines = BufferedByteReceiveStream(output)
        with received, suppress(*_GONE):
            while True:
                try:
                    line = await lines.receive_until(b"\n", MOST_MESSAGE_BYTES)
                except anyio.DelimiterNotFound:
                    self._refused = TOO_LARGE
                    return
                if has_too_many_values(line, MOST_MESSAGE_VALUES):
                    self._refused = TOO_MANY_VALUES
                    return
                if message := _message(line):
                    await received.send(message)
                await anyio.lowlevel.checkpoint()

    def _executable(self, path: str | None) -> str:
        command = os.path.expanduser(self._server.command)
        located = str(self._cwd.absolute() / command) if os.sep in command else command
        if found := shutil.which(located, path=path):
            return found
        if os.sep in command and os.path.isfile(located):
            raise GreenroomError(f"{command} is not executable")
        hint = ". Its arguments go in `args`" if " " in command else ""
        raise GreenroomError(f"command not found: {command}{hint}")


def _message(line: bytes) -> SessionMessage | None:
    """Reads a line whose text may be damaged. Many servers also print their logs there."""
    try:
        mended = encode(json.loads(line.decode(errors="replace")))
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(mended, by_name=False))
    except (ValueError, RecursionError):
        return None


async def _write(
    messages: ObjectReceiveStream[SessionMessage],
    input: ByteSendStream,
    received: MemoryObjectSendStream[SessionMessage],
) -> None:
    """Sends messages to the server.

    If the server takes no more, `received` closes, so that no call waits for an answer.
    """
    with received, suppress(*_GONE):
        async for each in messages:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            await input.send(f"{line}\n".encode())


async def _end_with_server(process: Process, tree: ProcessTree) -> None:
    """Kills the server's descendants once it has exited.

    A child that holds the pipes of a dead server would make it look slow instead.
    """
    await _exit_of(process, _WATCH_S)
    await tree.kill()


async def _stop(process: Process, tree: ProcessTree) -> None:
    assert process.stdin
    try:
        with anyio.move_on_after(_GRACE_S), suppress(*_GONE):
            await process.stdin.aclose()
            await _exit_of(process, 0.01)
    finally:
        await tree.kill()
        with anyio.move_on_after(_GRACE_S):
            await process.aclose()


async def _exit_of(process: Process, poll_s: float) -> None:
    """Waits for an exit by polling. `wait` would also wait for each child that has the pipes."""
    while process.returncode is None:
        await anyio.sleep(poll_s)
