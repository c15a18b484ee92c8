"""Takes turns with other processes, without holding up the event loop."""

import asyncio
import fcntl
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from greenroom.atomic import write_whole
from greenroom.errors import GreenroomError

_WAIT_S = 120


@asynccontextmanager
async def locked_folder(folder: Path, error: type[GreenroomError]) -> AsyncIterator[None]:
    """Locks a private folder, and makes it if need be. Raises `error` after a long wait."""
    from filelock import FileLock, Timeout  # slow to import

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The state folder can lie inside a checkout, as when a home folder is under git.
    if not (folder / ".gitignore").exists():
        write_whole(folder / ".gitignore", "*\n")
    lock, deadline = FileLock(folder / "lock"), time.monotonic() + _WAIT_S
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if time.monotonic() > deadline:
                raise error(f"another process holds {lock.lock_file}") from None
            await asyncio.sleep(0.02)
    try:
        yield
    finally:
        lock.release()


def new_locked_folder(parent: Path, kind: int, holding: ExitStack) -> Path:
    """Makes a private folder that is locked from the start, which tells it from one abandoned."""
    while not try_lock(folder := Path(tempfile.mkdtemp(dir=parent)), kind, holding):
        pass  # Another process took it for abandoned just then.
    return folder


def try_lock(folder: Path, kind: int, holding: ExitStack) -> bool:
    """Locks a folder itself until `holding` closes. False if it is taken, or has just gone."""
    with ExitStack() as trying, suppress(BlockingIOError, FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        trying.callback(os.close, descriptor)
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), folder.stat()):
            holding.push(trying.pop_all())
            return True
    return False
