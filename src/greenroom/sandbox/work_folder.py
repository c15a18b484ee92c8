"""A folder on disk that holds a sandbox's /workspace and /tmp, for work too large for memory."""

import asyncio
import fcntl
import os
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from greenroom.locks import new_locked_folder, try_lock
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.process import start_process

_WATCH_S = 0.2
_RESERVE_BYTES, _RESERVE_FILES = 128 << 20, 1000  # what a sandbox must leave of the disk
_removals: set[asyncio.Task[None]] = set()


class WorkFolder:
    """A folder that is locked while its process lives, which tells it from an abandoned one."""

    def __init__(self, parent: Path) -> None:
        self._lock = ExitStack()
        self._closed = False
        try:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path = new_locked_folder(parent, fcntl.LOCK_EX, self._lock).resolve()
            self.workspace, self.tmp = self.path / "workspace", self.path / "tmp"
            for folder in (self.workspace, self.tmp):
                folder.mkdir()
        except OSError as error:
            raise SandboxError(f"Cannot make a workspace in {parent}: {error.strerror}.") from None

    async def give_to(self, user: int, group: int) -> None:
        """Makes all that it holds that account's. No sandbox may have run in it yet."""
        if (user, group) != (os.geteuid(), os.getegid()):
            folders = (self.workspace, self.tmp)
            if (await _run("chown", "-RhP", f"{user}:{group}", *folders))[0]:
                raise SandboxError(f"Cannot give {self.path} to the sandbox's account.")

    async def until_over(self, limit_mb: int) -> str:
        """Waits until it holds too much, and says so.

        Measuring it is slow, so that is done only when the disk has filled by enough to matter.
        """
        room, before, first = 0, os.statvfs(self.path), os.statvfs(self.path)
        while True:
            await asyncio.sleep(_WATCH_S)
            now = os.statvfs(self.path)
            room -= max(0, before.f_bfree - now.f_bfree) * now.f_frsize
            before = now
            if _nearly_full(now) and (now.f_bfree < first.f_bfree or now.f_ffree < first.f_ffree):
                return f"the disk that holds {self.path.parent} is nearly full"
            if room < 0 and (room := (limit_mb << 20) - await self._size()) < 0:
                return f"the workspace grew past its limit of {limit_mb:,} MiB"

    async def aclose(self) -> None:
        """Removes it, even if this call is cancelled."""
        if not self._closed:
            self._closed = True
            _removals.add(removal := asyncio.create_task(_remove(self.path, self._lock)))
            removal.add_done_callback(_removals.discard)
            await asyncio.shield(removal)

    async def _size(self) -> int:
        failed, said = await _run("du", "-skx", self.path)
        if failed and os.geteuid():  # A folder's mode must not hide what it holds.
            await _run("chmod", "-R", "u+rX", self.path)
            _, said = await _run("du", "-skx", self.path)
        return int(said.split()[0]) << 10 if said else 0


async def remove_abandoned(parent: Path) -> None:
    """Removes the folders whose process has died."""
    for path in list(parent.glob("*")):
        with suppress(OSError):
            if try_lock(path, fcntl.LOCK_EX, lock := ExitStack()):
                await _remove(path, lock)


def _nearly_full(disk: os.statvfs_result) -> bool:
    few_files = disk.f_files > 0 and disk.f_favail < _RESERVE_FILES
    return few_files or disk.f_bavail * disk.f_frsize < _RESERVE_BYTES


async def _remove(folder: Path, lock: ExitStack) -> None:
    with lock:
        if (await _run("rm", "-rf", folder))[0]:  # Go, for one, leaves folders read-only.
            await _run("chmod", "-R", "u+rwX", folder)
            await _run("rm", "-rf", folder)


async def _run(*words: str | Path) -> tuple[int, bytes]:
    """The system's programs walk a tree of any depth, follow no link, and hold up no thread."""
    process = await start_process(
        *map(str, words),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath + ":/usr/sbin"},
    )
    try:
        said, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode or 0, said
