"""A sandbox that costs nothing until something needs it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from greenroom.errors import GreenroomError
from greenroom.sandbox.errors import SandboxEnded, SandboxError
from greenroom.sandbox.process import ShellCommand
from greenroom.sandbox.sandbox_disk import SandboxDisk
from greenroom.sandbox.workspace import WORKSPACE, Entries, Process, Workspace

if TYPE_CHECKING:
    from greenroom.sandbox.sandbox import Files, Sandbox


class LazySandbox(Workspace):
    """Starts a real sandbox, holding `files`, at its first read, listing, write or command.

    If the sandbox cannot start or get its files, that operation and every later one raise the
    error, and it stays in `failure`. Whoever runs the agent ends the run with it.
    """

    root = WORKSPACE

    def __init__(self, files: "Files | None" = None) -> None:
        self.failure: GreenroomError | None = None
        self._files = files
        self._loads: list[Callable[[], Awaitable[Files]]] = []
        self._sandbox: Sandbox | None = None
        self._closed = False
        self._preparing = asyncio.Lock()

    @cached_property
    def disk(self) -> SandboxDisk:  # type: ignore[override]
        return SandboxDisk(self.open)  # Made late, as the two then wait for the garbage collector.

    @property
    def started(self) -> bool:
        return self._sandbox is not None

    def add(self, load: "Callable[[], Awaitable[Files]]") -> None:
        """Has the files that `load` returns placed before the next operation.

        Their paths may be absolute. `load` must not use this workspace.
        """
        self._loads.append(load)

    async def open(self) -> "Sandbox":
        """Returns the real sandbox, started and with every added file in place."""
        async with self._preparing:
            if self.failure:
                raise self.failure
            if not self._closed:
                await self._prepare()
            if self._sandbox and not self._closed:
                return self._sandbox
            await self._end()  # it may have been closed while it started
            raise SandboxEnded("it was closed")

    async def _start(self) -> "Sandbox":
        from greenroom.sandbox.backends import open_sandbox

        return await open_sandbox(self._files)

    async def _prepare(self) -> None:
        try:
            if self._sandbox is None:
                self._sandbox, self._files = await self._start(), None
            while self._loads and not self._closed:
                await self._sandbox.place(await self._loads[0]())
                del self._loads[0]  # only now, as a cancelled call leaves it to the next
        except GreenroomError as error:
            self.failure = error
            raise
        except Exception as error:
            self.failure = SandboxError(f"Cannot prepare the sandbox: {error}")
            raise self.failure from error

    async def read_each(
        self, paths: Sequence[Path], size: int, offset: int = 0
    ) -> list[bytes | OSError]:
        return await (await self.open()).read_each(paths, size, offset)

    async def list_each(self, folders: Sequence[Path | str]) -> list[Entries | OSError]:
        return await (await self.open()).list_each(folders)

    async def write(self, path: Path, data: bytes) -> None:
        await (await self.open()).write(path, data)

    async def spawn(self, command: ShellCommand) -> Process:
        return await (await self.open()).spawn(command)

    async def query(
        self, command: str, cwd: Path, *, stdin: bytes | None = None, timeout_s: float
    ) -> bytes | None:
        return await (await self.open()).query(command, cwd, stdin=stdin, timeout_s=timeout_s)

    async def aclose(self) -> None:
        self._closed = True
        async with self._preparing:
            await self._end()

    async def _end(self) -> None:
        if self._sandbox:
            await self._sandbox.aclose()
