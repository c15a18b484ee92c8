"""Reads configuration files from the disk. `commit_files` reads them from a git commit."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from greenroom.agents.problems import Unreadable
from greenroom.folders import RECORDINGS

MAX_BYTES = 1_000_000
SKIPPED_FOLDERS = (".git", "node_modules", RECORDINGS)


class Files(Protocol):
    """Gives access to configuration files, wherever they are kept."""

    async def fetch(self, paths: Iterable[Path]) -> None:
        """Makes these files and folders available to the other methods."""

    def has(self, path: Path) -> bool: ...

    async def real_file(self, path: Path) -> Path | None:
        """Follows any links to a plain file, which can then be read. It asks for no trust."""

    def find(self, folder: Path, wanted: Callable[[str], bool]) -> list[str]:
        """Lists the paths at any depth whose file name is wanted, sorted."""

    def read(self, path: str) -> bytes:
        """Reads at most one byte over the limit, or raises `Unreadable`."""

    def local_folder(self, folder: Path) -> Path:
        """Says where on disk a tool can read what this folder holds."""


@dataclass
class DiskFiles:
    """Serves as `Files` what is on the disk, following only the links that `may_follow` allows."""

    warnings: list[str] = field(default_factory=list)
    may_follow: Callable[[str], bool] = lambda link: True

    async def fetch(self, paths: Iterable[Path]) -> None:
        return None

    def has(self, path: Path) -> bool:
        try:
            path.lstat()
        except PermissionError:
            return True  # reading it will say so; it may hold deny rules
        except OSError:
            return False
        return self.may_follow(str(path))

    async def real_file(self, path: Path) -> Path | None:
        return Path(os.path.realpath(path)) if os.path.isfile(path) else None

    def find(self, folder: Path, wanted: Callable[[str], bool]) -> list[str]:
        found: list[str] = []
        if os.path.isdir(folder) and self.may_follow(str(folder)):
            self._walk(str(folder), wanted, found)
        return sorted(found)

    def read(self, path: str) -> bytes:
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.read(descriptor, min(os.fstat(descriptor).st_size, MAX_BYTES + 1))
            finally:
                os.close(descriptor)
        except OSError as error:
            link = f" (it links to {os.readlink(path)})" if os.path.islink(path) else ""
            raise Unreadable(1, f"cannot be read: {error.strerror}{link}") from None

    def local_folder(self, folder: Path) -> Path:
        return folder

    def _walk(self, top: str, wanted: Callable[[str], bool], found: list[str]) -> None:
        pending, visited = [top], set()
        while pending:
            folder = pending.pop()
            try:
                status = os.stat(folder)
                if (status.st_dev, status.st_ino) in visited:
                    continue
                visited.add((status.st_dev, status.st_ino))
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
            except OSError as error:
                self.warnings.append(f"{folder}: skipped: cannot be read: {error.strerror}")
                continue
            for entry in entries:
                is_link = entry.is_symlink()
                is_folder = os.path.isdir(entry) if is_link else entry.is_dir()
                takes = entry.name not in SKIPPED_FOLDERS if is_folder else wanted(entry.name)
                if takes and (not is_link or self.may_follow(entry.path)):
                    (pending if is_folder else found).append(entry.path)


def decode(data: bytes) -> str:
    """Turns a file into text, or raises `Unreadable` when it is too large or is not UTF-8."""
    if len(data) > MAX_BYTES:
        raise Unreadable(1, f"larger than {MAX_BYTES // 1_000_000} MB: make it shorter")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, "not UTF-8 text: save the file as UTF-8") from None
