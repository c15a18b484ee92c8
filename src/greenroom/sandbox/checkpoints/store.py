"""Where a folder's checkpoints are kept: a git directory of our own, which nothing else uses.

A checkpoint is a commit with no parent. Its tree holds the files, and its message holds the
`CheckpointNotes`: what a tree cannot say.
"""

import asyncio
import json
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from greenroom.atomic import write_whole
from greenroom.errors import GreenroomError
from greenroom.locks import locked_folder
from greenroom.sandbox.git import git

FORMAT = 1
MAX_AGE_DAYS = 30
MAX_STORE_BYTES = 2 << 30
_DAY_S = 86_400

# These outrank the folder's own attributes, so that every file keeps its exact bytes.
_ATTRIBUTES = "* -text -eol -ident -filter -working-tree-encoding\n"
_CONFIG = """\
[core]
protectNTFS = false
protectHFS = false
looseCompression = 1
[pack]
compression = 1
"""
# The same files and notes always make the same checkpoint.
_SIGNATURE = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "Greenroom", "EMAIL": "", "DATE": "@0 +0000"}.items()
}


class CheckpointError(GreenroomError):
    pass


@dataclass
class CheckpointNotes:
    umask: int
    modes: dict[str, int] = field(default_factory=dict)  # those that the umask does not give
    empty: set[str] = field(default_factory=set)  # folders
    left_out: set[str] = field(default_factory=set)  # files and folders that exist, unrecorded
    missing: set[str] = field(default_factory=set)  # asked for by name, and known not to exist
    # Files that have just come with older contents, as a move brings them, each with the time.
    arrived: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | bytes) -> "CheckpointNotes":
        found = json.loads(text)
        return cls(**found | {key: set(found[key]) for key in ("empty", "left_out", "missing")})

    def text(self) -> str:
        return json.dumps(vars(self), default=sorted, sort_keys=True)

    def usual_mode(self, mode: int) -> int:
        return (0o777 if mode & 0o100 else 0o666) & ~self.umask

    def passes_over(self, path: str) -> bool:
        """Says whether a path that the tree lacks may have existed all the same."""
        return path not in self.missing and not self.left_out.isdisjoint(lineage(path))


class CheckpointStore:
    """Keeps the checkpoints of `root` in `folder`. Several processes may share one."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root = root
        self.folder = folder
        self.git_dir = folder / f"format-{FORMAT}"
        self._refs = self.git_dir / "refs" / "checkpoints"
        self._env = {
            "GIT_DIR": str(self.git_dir),
            "GIT_OBJECT_DIRECTORY": str(self.git_dir / "objects"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            **_SIGNATURE,
        }

    async def git(self, *args: str, stdin: bytes | None = None) -> bytes:
        env = {**self._env, "GIT_WORK_TREE": str(self.root)}
        return await git(self.root, *args, stdin=stdin, env=env)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Locks the store, and makes it if there is none."""
        async with locked_folder(self.folder, CheckpointError):
            os.utime(self.folder)
            (self.git_dir / "index.lock").unlink(missing_ok=True)  # of a git that was killed
            if not (self.git_dir / "info" / "attributes").exists():
                await self._create()
            yield

    def keep(self, checkpoint: str) -> None:
        """Keeps a checkpoint from being pruned. Its age counts from now."""
        write_whole(self._refs / checkpoint, f"{checkpoint}\n")

    def has(self, checkpoint: str) -> bool:
        return (self._refs / checkpoint).exists()

    async def read(self, ids: Sequence[str]) -> list[bytes]:
        """Returns the contents of these objects."""
        output = await self.git("cat-file", "--batch", stdin="\n".join([*ids, ""]).encode())
        contents, at = [], 0
        for id in ids:
            start = output.index(b"\n", at) + 1
            size = output[at:start].split()[-1]
            if not size.isdigit():
                raise CheckpointError(f"{self.folder} has lost the object {id}.")
            contents.append(output[start : start + int(size)])
            at = start + int(size) + 1
        return contents

    async def notes(self, *checkpoints: str) -> list[CheckpointNotes]:
        return [
            CheckpointNotes.parse(text.partition(b"\n\n")[2])
            for text in await self.read(checkpoints)
        ]

    async def prune(self) -> None:
        """Drops the checkpoints that are too old, and then the oldest while the store is full."""
        async with self.locked():
            ages = await asyncio.to_thread(self._ages)
            refs = sorted(ages, key=ages.__getitem__)
            # A day's grace, so that a store in daily use is repacked once a day.
            if refs and ages[refs[-1]] > (MAX_AGE_DAYS + 1) * _DAY_S:
                await self._cut(refs, sum(age <= MAX_AGE_DAYS * _DAY_S for age in ages.values()))
            while refs and await self._size() > MAX_STORE_BYTES:
                await self._cut(refs, len(refs) // 2)

    def _ages(self) -> dict[Path, float]:
        return {ref: time.time() - ref.stat().st_mtime for ref in self._refs.glob("[!.]*")}

    async def _cut(self, refs: list[Path], kept: int) -> None:
        while len(refs) > kept:
            refs.pop().unlink()
        await self.git("repack", "-adqn", "--window=0")
        await self.git("prune")

    async def _size(self) -> int:
        rows = (await self.git("count-objects", "-v")).splitlines()
        return sum(int(row.split()[1]) << 10 for row in rows if row.startswith(b"size"))

    async def _create(self) -> None:
        options = ("--bare", "--quiet", "--template=", "--object-format=sha1")
        await git(self.folder, "init", *options, env=self._env)
        with (self.git_dir / "config").open("a") as config:
            config.write(_CONFIG)
        write_whole(self.git_dir / "info" / "attributes", _ATTRIBUTES)


def remove_unused(stores: Path) -> None:
    """Removes each store in that folder whose checkpoints are all too old."""
    for folder in stores.iterdir():
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > MAX_AGE_DAYS * _DAY_S:
                shutil.rmtree(folder)


def lineage(path: str) -> Iterator[str]:
    """Yields a relative path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]
