"""The workspace that is simply a folder of this machine."""

import asyncio
import errno
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from greenroom.sandbox.guest import disk
from greenroom.sandbox.process import Output, Process, ShellCommand
from greenroom.sandbox.process_tree import ProcessTree, kill_trees
from greenroom.sandbox.workspace import Entries, Workspace

T = TypeVar("T")
_PIPE_BYTES = 1 << 20  # all that a pipe can hold


class LocalWorkspace(Workspace):
    def __init__(self, root: Path, variables: Mapping[str, str] | None = None) -> None:
        self.root = root
        self._variables = {} if variables is None else variables  # its owner may add more later
        self._started: list[LocalProcess] = []

    async def read_each(
        self, paths: Sequence[Path], size: int, offset: int = 0
    ) -> list[bytes | OSError]:
        return await asyncio.to_thread(
            self._each, paths, lambda path: disk.read(path, offset, size)
        )

    async def list_each(self, folders: Sequence[Path | str]) -> list[Entries | OSError]:
        return await asyncio.to_thread(self._each, folders, disk.entries)

    def _each(
        self, paths: Sequence[Path | str], operation: Callable[[str], T]
    ) -> list[T | OSError]:
        results: list[T | OSError] = []
        for path in paths:
            try:
                results.append(operation(os.path.join(self.root, path)))
            except OSError as error:
                results.append(error)
        return results

    async def write(self, path: Path, data: bytes) -> None:
        await asyncio.to_thread(disk.write, str(self.root / path), data)

    async def spawn(self, command: ShellCommand) -> Process:
        folder = self.root / (command.cwd or "")
        env = {**os.environ, **self._variables, "PWD": str(folder), **(command.env or {})}
        try:
            process = LocalProcess(command.text, folder, env, command.stdin, command.merge_stderr)
        except ValueError as error:  # a NUL or a lone surrogate, which no command line can hold
            raise OSError(errno.EINVAL, str(error)) from None
        self._started.append(process)
        return process

    async def query(
        self, command: str, cwd: Path, *, stdin: bytes | None = None, timeout_s: float
    ) -> bytes | None:
        # An entry of PATH that is relative, or in the workspace, could lead to the agent's files.
        entries = map(Path, os.get_exec_path())
        path = [str(e) for e in entries if e.is_absolute() and not e.is_relative_to(self.root)]
        env = {**os.environ, "PATH": os.pathsep.join(path) or os.defpath}
        try:
            process = LocalProcess(command, self.root / cwd, env, stdin, merge_stderr=False)
        except OSError:
            return None
        process.captured = bytearray()
        try:
            return await process.capture(timeout_s)
        finally:
            process.close_pipes()

    async def aclose(self) -> None:
        started, self._started = self._started, []
        await _kill(started)


class LocalProcess(Process):
    """Runs a command here. It starts with no `await`, so no cancellation can leave it unowned."""

    def __init__(
        self, command: str, cwd: Path, env: dict[str, str], stdin: bytes | None, merge_stderr: bool
    ) -> None:
        super().__init__()
        self.tree = ProcessTree()
        self._loop = asyncio.get_running_loop()
        with _input(stdin) as source:
            child = subprocess.Popen(
                self.tree.argv(["bash", "-c", command]),
                cwd=cwd,
                env=self.tree.environment(env),
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                start_new_session=True,
            )
        self.tree.leader = child.pid
        streams = ((child.stdout, self.stdout), (child.stderr, self.stderr))
        self._pipes = {pipe: output for pipe, output in streams if pipe}
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, pipe, self._pipes[pipe])
        threading.Thread(target=self._watch, args=[child], daemon=True).start()

    async def kill(self) -> None:
        await _kill([self])

    def close_pipes(self) -> None:
        for pipe in list(self._pipes):
            self._close(pipe)

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        status = child.wait()
        self.tree.leader = None
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited, status)

    def exited(self, status: int) -> None:
        # All that it printed is in the pipes by now. A background child may hold them open.
        for pipe, output in list(self._pipes.items()):
            self._read(pipe, output)
        super().exited(status)

    def _read(self, pipe: IO[bytes], output: Output) -> None:
        with suppress(BlockingIOError):
            if data := os.read(pipe.fileno(), _PIPE_BYTES):
                self.printed(output, data)
            else:
                self._close(pipe)

    def _close(self, pipe: IO[bytes]) -> None:
        self._loop.remove_reader(pipe.fileno())
        del self._pipes[pipe]
        pipe.close()


async def _kill(processes: list[LocalProcess]) -> None:
    try:
        await kill_trees(process.tree for process in processes)
    finally:
        for process in processes:
            process.exited(process.exit_code or -9)
            process.close_pipes()


def _input(data: bytes | None) -> IO[bytes]:
    """Puts a command's input in a file. A pipe would block if the command never read it."""
    if data is None:
        return open(os.devnull, "rb")
    import tempfile

    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file
