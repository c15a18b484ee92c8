"""The cache of indexes. Each is built once from its files, and is named by their hash."""

import asyncio
import fcntl
import logging
import os
import pickle
import shutil
import sqlite3
import sys
import time
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TypeVar

from greenroom.agents.file_store import FileStore, read_manifest, reference_to
from greenroom.errors import GreenroomError
from greenroom.locks import try_lock
from greenroom.tools.knowledge.index import FORMAT, Index

MOST_BYTES = 2 << 30  # Past this, those that were used longest ago are deleted.
UNUSED_S = 30 * 86400
_IN_USE_S = 600  # One that was used so lately stays, or it would only be built again.
_BUILDS_AT_ONCE = 3
_BATCH = 200  # files
_FILE = "index.db"
_SOURCES = "folders.txt"  # the references that it was made from

T = TypeVar("T")
log = logging.getLogger(__name__)


class Indexes:
    """Keeps indexes in a folder, which any number of processes may share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._builds: dict[Path, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_BUILDS_AT_ONCE)

    def prepare(self, folders: Sequence[str], files: FileStore) -> None:
        """Starts to index these folders in the background, unless that is done."""
        if not os.path.exists((place := self._place(folders)) / _FILE):
            self._building(place, folders, files)

    async def use(self, folders: Sequence[str], files: FileStore, work: Callable[[Index], T]) -> T:
        """Runs `work` in a thread on the folders' index, which is built if missing or spoilt."""
        place = self._place(folders)
        with suppress(OSError):
            try:
                return await asyncio.to_thread(_use, place, work)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_CANTOPEN:  # That says nothing of it.
                    (place / _FILE).unlink()
        # Others may wait for it too, so a caller that gives up does not end it.
        await asyncio.shield(self._building(place, folders, files))
        return await asyncio.to_thread(_use, place, work)

    async def sweep(self, files: FileStore) -> None:
        """Deletes the old indexes, and those whose documents `files` no longer has."""
        with suppress(OSError):  # There is no cache, or none that could have been written.
            for place, folders in await asyncio.to_thread(self._sources):
                try:
                    await files.read_each(folders)
                except GreenroomError:
                    await asyncio.to_thread(_delete, place)
            await asyncio.to_thread(self._delete_old)

    async def aclose(self) -> None:
        for build in (builds := list(self._builds.values())):
            build.cancel()
        await asyncio.gather(*builds, return_exceptions=True)

    def _place(self, folders: Sequence[str]) -> Path:
        name = reference_to(" ".join(folders).encode()).removeprefix("sha256:")
        return self._folder / f"format-{FORMAT}-{name}"

    def _building(
        self, place: Path, folders: Sequence[str], files: FileStore
    ) -> asyncio.Task[None]:
        def ended(build: asyncio.Task[None]) -> None:
            del self._builds[place]
            if not build.cancelled() and (error := build.exception()):
                log.info("%s", error)  # The next search tries again, and shows it.

        if place not in self._builds:
            self._builds[place] = asyncio.create_task(self._build(place, folders, files))
            self._builds[place].add_done_callback(ended)
        return self._builds[place]

    async def _build(self, place: Path, folders: Sequence[str], files: FileStore) -> None:
        draft = place / "draft.db"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with ExitStack() as holding:
                while True:
                    place.mkdir(exist_ok=True)
                    if try_lock(place, fcntl.LOCK_EX, holding):
                        break
                    await asyncio.sleep(0.05)
                if (place / _FILE).exists():  # Another process has built it.
                    return
                draft.unlink(missing_ok=True)  # what a killed one left
                holding.callback(draft.unlink, missing_ok=True)
                await asyncio.to_thread(self._delete_old)
                async with self._turns:
                    await _write(draft, await _members(folders, files), files)
                (place / _SOURCES).write_text(" ".join(folders))
                draft.replace(place / _FILE)
        except OSError as error:
            raise GreenroomError(
                f"The documents cannot be indexed in {self._folder}: {error.strerror}."
            ) from None

    def _sources(self) -> list[tuple[Path, list[str]]]:
        found = []
        for file in self._folder.glob(f"*/{_SOURCES}"):
            with suppress(OSError):  # Another process has just deleted it.
                found.append((file.parent, file.read_text(errors="replace").split()))
        return found

    def _delete_old(self) -> None:
        """Deletes indexes that are long unused or past the limit, and abandoned drafts."""
        found = []
        for place in self._folder.iterdir():
            try:
                status = (place / _FILE).stat()
                found.append((time.time() - status.st_mtime, status.st_size, place))
            except OSError:
                found.append((float("inf"), 0, place))
        total = 0
        for unused_s, size, place in sorted(found):
            total += size
            if unused_s > (_IN_USE_S if total > MOST_BYTES else UNUSED_S):
                _delete(place, unless_built=not size)


def _delete(place: Path, *, unless_built: bool = False) -> None:
    """Leaves one that is being built. A draft that was finished meanwhile is not abandoned."""
    with ExitStack() as holding, suppress(OSError):
        if try_lock(place, fcntl.LOCK_EX, holding) and not (
            unless_built and (place / _FILE).exists()
        ):
            shutil.rmtree(place)


def _use(place: Path, work: Callable[[Index], T]) -> T:
    os.utime(place / _FILE)
    with closing(Index(place / _FILE)) as index:
        return work(index)


async def _members(folders: Sequence[str], files: FileStore) -> dict[str, str]:
    """Gives each file's reference by its path. A path that is taken gets a number."""
    members: dict[str, str] = {}
    for folder in dict.fromkeys(folders):
        manifest = await asyncio.to_thread(read_manifest, await files.read(folder))
        for path, member in manifest.items():
            path, number = unicodedata.normalize("NFC", path), 1
            name, suffix = os.path.splitext(path)
            while path in members:
                number += 1
                path = f"{name} ({number}){suffix}"
            members[path] = member.ref
    return members


async def _write(draft: Path, members: dict[str, str], files: FileStore) -> None:
    # With -P, no file in the current folder can stand in for a module.
    command = sys.executable, "-P", "-m", "greenroom.tools.knowledge.building", draft
    builder = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, start_new_session=True
    )
    assert builder.stdin is not None
    try:
        listed = list(members.items())
        with suppress(ConnectionError):  # It has failed, and says why below.
            for start in range(0, len(listed), _BATCH):
                batch = listed[start : start + _BATCH]
                contents = await files.read_each({ref for _, ref in batch})
                if builder.stdin.is_closing():
                    break
                builder.stdin.write(pickle.dumps([(path, contents[ref]) for path, ref in batch]))
                await builder.stdin.drain()
        _, said = await builder.communicate(
            None if builder.stdin.is_closing() else pickle.dumps([])
        )
    finally:
        if builder.returncode is None:
            with suppress(ProcessLookupError):
                builder.kill()
            await builder.communicate()
    if builder.returncode:
        cause = said.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise GreenroomError(f"The documents could not be indexed in {draft.parent}: {cause}")
