"""How a workspace differs from its start, and the saves that record it.

A save is a gzip stream: one line of JSON, and then the contents of the files that it lists.

    format   1
    start    in the first save: the repository and its commits, or else the given files
    push     how far pushing has come, when that has changed
    entries  [path, mode, digest, size, untracked] for each that differs anew. Mode 0 is a deletion.
    undone   the paths that are again as they were at the start
"""

import gzip
import json
import stat
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, BinaryIO

from greenroom.sandbox.repositories.inside import digest_of
from greenroom.sandbox.repositories.urls import RepositoryError
from greenroom.sandbox.sandbox import File, Files

FORMAT = 1
_LONGEST_PATH = 4096  # as in Linux


@dataclass(frozen=True, slots=True)
class Entry:
    mode: int  # with the kind of file, as `stat` gives it
    digest: str = ""  # for a link, where it points
    size: int = 0
    untracked: bool = False  # It is kept for the agent, and is gone as far as git is concerned.

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


GONE = Entry(0)


class Layer:
    """Holds files by path, with their contents in a private folder of the worker."""

    def __init__(self, folder: Path) -> None:
        self.entries: dict[str, Entry] = {}
        self._folder = folder
        folder.mkdir()

    def content(self, path: str) -> Path:
        return self._folder / digest_of(path.encode(errors="surrogatepass"))

    def put(self, path: str, entry: Entry) -> None:
        """Records a path. A file's content must be in place already."""
        self.entries[path] = entry
        if not entry.is_file:
            self.content(path).unlink(missing_ok=True)

    def drop(self, path: str) -> None:
        self.entries.pop(path, None)
        self.content(path).unlink(missing_ok=True)

    def add(self, files: Files) -> None:
        for name, given in files.items():
            file, path = File.of(given), Path(name).as_posix()
            require_inside(path)
            if file.link:
                target = file.data.decode(errors="surrogateescape")
                self.put(path, Entry(stat.S_IFLNK | 0o777, target))
            else:
                self.content(path).write_bytes(file.data)
                mode = stat.S_IFREG | (0o755 if file.executable else 0o644)
                self.put(path, Entry(mode, digest_of(file.data), len(file.data)))

    def files(self) -> dict[str, File]:
        return {
            path: File(self.content(path).read_bytes(), bool(entry.mode & 0o100))
            if entry.is_file
            else File(entry.digest.encode(errors="surrogateescape"), link=True)
            for path, entry in self.entries.items()
        }

    def rows(self, paths: Iterable[str]) -> list[Any]:
        return [[path, *astuple(self.entries[path])] for path in paths]


def require_inside(path: str) -> None:
    if "\0" in path or len(path) > _LONGEST_PATH or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise RepositoryError(f"{path[:200]!r} is not a path inside the workspace.")


def write_save(file: BinaryIO, header: Mapping[str, Any], given: Layer, changes: Layer) -> None:
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
        packed.write(json.dumps({"format": FORMAT, **header}).encode() + b"\n")
        for layer, (path, *fields) in _listed(header, given, changes):
            if Entry(*fields).is_file:
                with layer.content(path).open("rb") as content:
                    while chunk := content.read(1 << 20):
                        packed.write(chunk)


def read_save(file: BinaryIO, given: Layer, changes: Layer) -> dict[str, Any]:
    """Applies a save to the layers, and returns its header."""
    try:
        with gzip.GzipFile(mode="rb", fileobj=file) as packed:
            header: dict[str, Any] = json.loads(packed.readline())
            if header["format"] != FORMAT:
                raise RepositoryError(
                    f"This workspace was saved in format {header['format']}, and this version of "
                    f"Greenroom reads format {FORMAT}. Upgrade Greenroom."
                )
            for path in header["undone"]:
                changes.drop(path)
            for layer, (path, *fields) in _listed(header, given, changes):
                require_inside(path)
                entry = Entry(*fields)
                if entry.is_file:
                    with layer.content(path).open("wb") as content:
                        for at in range(0, entry.size, 1 << 20):
                            content.write(packed.read(min(1 << 20, entry.size - at)))
                layer.put(path, entry)
            packed.read(1)  # At its end, gzip checks the sum.
            return header
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise RepositoryError(f"A save of the workspace is damaged: {error}.") from None


def _listed(header: Mapping[str, Any], given: Layer, changes: Layer) -> list[tuple[Layer, Any]]:
    first = header.get("start", {}).get("files", ())
    return [*((given, row) for row in first), *((changes, row) for row in header["entries"])]
