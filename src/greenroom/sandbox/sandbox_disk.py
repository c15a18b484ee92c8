"""Lets permission checks look at a sandbox's own files."""

import asyncio
import errno
import os
import shlex
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from greenroom.disk import GIT_TIMEOUT_S, Disk, alias_query
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.guest.disk import FOLDER
from greenroom.sandbox.process import Completed
from greenroom.sandbox.workspace import HOME, Entries

T = TypeVar("T")


class Status(NamedTuple):
    exists: bool = False
    is_folder: bool = False
    link: str | None = None


class _Inside(Protocol):
    """What a check asks of a sandbox."""

    async def status(self, path: str) -> Status: ...

    async def list_each(self, folders: Sequence[Path]) -> list[Entries | OSError]: ...

    async def run(self, command: str, *, timeout_s: float | None = None) -> Completed: ...


class SandboxDisk(Disk):
    """Runs a check in a thread, which waits for each answer while the event loop fetches it."""

    def __init__(self, open: Callable[[], Awaitable[_Inside]]) -> None:
        self._open = open
        self._thread = threading.local()

    @property
    def home(self) -> str:
        return str(HOME)

    async def run(self, work: Callable[[], T], *, long: bool = False) -> T:
        check = _Check(await self._open())

        def look() -> T:
            self._thread.check = check
            return work()

        try:
            return await super().run(look, long=True)
        finally:
            check.over.set_result(None)

    def link(self, path: str) -> str | None:
        return self._check.status(path).link

    def exists(self, path: Path | str) -> bool:
        return self._check.status(os.fspath(path)).exists

    def is_folder(self, path: Path | str) -> bool:
        return self._check.status(os.fspath(path)).is_folder

    def entries(self, folder: Path | str) -> list[tuple[str, bool]]:
        return self._check.entries(Path(folder))

    def git_alias(self, name: str, folder: Path) -> str | None:
        done = self._check.run(shlex.join(alias_query(name, folder)), GIT_TIMEOUT_S)
        return done.stdout.strip() if done and not done.exit_code else None

    @property
    def _check(self) -> "_Check":
        check: _Check | None = getattr(self._thread, "check", None)
        if check is None:
            raise RuntimeError("a sandbox's files are looked at in `Disk.run` or `Rights.check`")
        return check


class _Check:
    """One check's line to the sandbox. It remembers answers, and the next check starts afresh."""

    def __init__(self, sandbox: _Inside) -> None:
        self.over: Future[Any] = Future()
        self._sandbox = sandbox
        self._loop = asyncio.get_running_loop()
        self._known: dict[str, Status] = {}

    def status(self, path: str) -> Status:
        if path not in self._known:
            self._known[path] = self._ask(lambda: self._sandbox.status(path)) or Status()
        return self._known[path]

    def entries(self, folder: Path) -> list[tuple[str, bool]]:
        (found,) = self._ask(lambda: self._sandbox.list_each([folder])) or [[]]
        return [] if isinstance(found, OSError) else [(n, kind == FOLDER) for n, kind in found]

    def run(self, command: str, timeout_s: float) -> Completed | None:
        return self._ask(lambda: self._sandbox.run(command, timeout_s=timeout_s))

    def _ask(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """Returns None for a name that no file can have. Any other failure ends the check."""
        if self.over.done():
            raise CancelledError
        answer = asyncio.run_coroutine_threadsafe(request(), self._loop)
        wait([answer, self.over], return_when=FIRST_COMPLETED)
        answer.cancel()  # only if the call was cancelled first
        try:
            return answer.result()
        except OSError as error:
            if error.errno == errno.EINVAL:
                return None
            raise SandboxError(f"Cannot look at the sandbox's files: {error.strerror}.") from None
