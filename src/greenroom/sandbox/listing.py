"""Lists the files of any workspace, a batch of folders at a time."""

import asyncio
import errno
from bisect import bisect_left
from collections.abc import Callable
from itertools import starmap
from pathlib import Path

from greenroom.sandbox.git import PRELUDE, split_paths
from greenroom.sandbox.guest.disk import FILE, FOLDER
from greenroom.sandbox.ignores import IGNORE_FILES, IgnoreFile, Ignores, shown
from greenroom.sandbox.workspace import Entries, Workspace
from greenroom.threads import end_if_stopped, in_thread

MOST_ENTRIES = 2_000_000
_MOST_CHARACTERS = 256_000_000  # of their paths
_VERSION_CONTROL = frozenset({".git", ".hg", ".svn", ".jj"})
_MARKS = frozenset({".git", *IGNORE_FILES})
_IGNORE_FILE_BYTES = 1 << 16
_BATCH = 256  # folders. Each batch starts a thread.
_LIST_TRACKED = PRELUDE + "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; hardened_git . ls-files -z"
_GIT_S = 30
_ANY_NAME = "\x01"  # only a wildcard matches it


async def list_files(workspace: Workspace, folder: Path) -> list[Path]:
    """Lists the regular files below a folder that git tracks or no ignore file hides, sorted."""
    top = workspace.root / folder
    return [top / name for name in await list_names(workspace, top)]


async def list_names(
    workspace: Workspace, top: Path, wanted: Callable[[str], object] | None = None
) -> list[str]:
    """Lists the `wanted` files below `top`, as paths from there. It suits a large tree."""
    return await _Walk(workspace, top, wanted).run()


class _Walk:
    """One listing. Its paths start at `top`, and those of folders end in a slash."""

    def __init__(
        self, workspace: Workspace, top: Path, wanted: Callable[[str], object] | None
    ) -> None:
        self._workspace, self._top, self._wanted = workspace, top, wanted
        self._base = str(top).rstrip("/") + "/"
        self._tracked: list[str] = []  # sorted
        self._asking: list[asyncio.Task[None]] = []
        self._few_at_once = asyncio.Semaphore(8)  # A folder may hold hundreds of repositories.
        self._hidden: list[str] = []
        self._found: list[str] = []
        self._entries = self._characters = 0
        self._waiting: list[tuple[str, Ignores | None]] = []  # None for a folder that is ignored

    async def run(self) -> list[str]:
        (entries,) = await self._workspace.list_each([self._top])
        if isinstance(entries, OSError):
            raise entries
        try:
            await in_thread(self._visit, "", entries, await self._start(entries))
            while True:
                await self._descend()
                await asyncio.gather(*self._asking)
                await in_thread(self._take_tracked)
                if not self._waiting:
                    return sorted(self._found)
        finally:
            for task in self._asking:
                task.cancel()
            await asyncio.gather(*self._asking, return_exceptions=True)

    async def _descend(self) -> None:
        while batch := self._waiting[-_BATCH:]:
            del self._waiting[-_BATCH:]
            listings = await self._workspace.list_each([self._base + f for f, _ in batch])
            visits = []
            for (folder, ignores), listed in zip(batch, listings, strict=True):
                if isinstance(listed, OSError):
                    continue
                marks = [entry for entry in listed if entry[0] in _MARKS]
                if (".git", FOLDER) in marks or (".git", FILE) in marks:
                    self._ask_git(folder)
                if ignores is not None and marks and (own := _ignore_files(marks)):
                    ignores = await self._load(self._top / folder, own) + ignores
                visits.append((folder, listed, ignores))
            await in_thread(list, starmap(self._visit, visits))

    def _visit(self, folder: str, entries: Entries, ignores: Ignores | None) -> None:
        end_if_stopped()
        self._entries += len(entries)
        self._characters += len(entries) * len(folder)
        if self._entries > MOST_ENTRIES or self._characters > _MOST_CHARACTERS:
            raise OSError(errno.EFBIG, "It holds too many files to list. Name a folder in it")
        paths = [folder + n for n, kind in entries if kind == FILE and n not in _VERSION_CONTROL]
        if kept := list(filter(self._wanted, paths)):
            tracked = self._tracks_all(sorted(paths))
            self._found += kept if tracked else self._not_hidden(folder, kept, ignores)
        if len(paths) < len(entries):
            inner = [
                f"{folder}{n}/" for n, k in entries if k == FOLDER and n not in _VERSION_CONTROL
            ]
            self._waiting += [(path, ignores) for path in self._not_hidden(folder, inner, ignores)]

    def _not_hidden(self, folder: str, paths: list[str], ignores: Ignores | None) -> list[str]:
        """Those that are not ignored. The others are set aside until git has answered."""
        names = [path[len(folder) :] for path in paths]
        visible = shown(ignores, self._base + folder, names) if ignores is not None else ()
        self._hidden += [folder + name for name in names if name not in visible]
        return [folder + name for name in visible]

    def _take_tracked(self) -> None:
        """Takes back what was set aside, where git tracks it."""
        for path in self._hidden:
            if not path.endswith("/"):
                self._found += [path] * self._tracks(path)
            elif self._tracks_folder(path):
                self._waiting.append((path, None))
        self._hidden = []

    def _tracks_all(self, paths: list[str]) -> bool:
        """Says quickly whether git tracks all these paths. It says no if others lie between."""
        start = bisect_left(self._tracked, paths[0])
        return self._tracked[start : start + len(paths)] == paths

    def _tracks(self, path: str) -> bool:
        return self._tracks_all([path])

    def _tracks_folder(self, folder: str) -> bool:
        """Whether it holds a tracked file, or is a submodule."""
        at = bisect_left(self._tracked, folder)
        return "".join(self._tracked[at : at + 1]).startswith(folder) or self._tracks(folder[:-1])

    async def _start(self, entries: Entries) -> Ignores:
        """The ignore files that hold in `top`, as far as its repository or the workspace reaches.

        One that hides all of it is passed over, since the folder was asked for.
        """
        top, root = self._top, self._workspace.root
        chain = [top, *top.parents]
        marks = await self._workspace.read_each([folder / ".git" for folder in chain], 0)
        repositories = [
            folder
            for folder, mark in zip(chain, marks, strict=True)
            if isinstance(mark, bytes | IsADirectoryError)
        ]
        if repositories:
            self._ask_git("")
        last = repositories[0] if repositories else root if root in chain else top
        places = [(top, _ignore_files(entries))]
        places += [(folder, list(IGNORE_FILES)) for folder in chain[1 : chain.index(last) + 1]]
        ignores: list[IgnoreFile] = []
        for folder, names in [*places, (last, [".git/info/exclude"])]:
            for file in await self._load(folder, names):
                if folder == top == root or not await in_thread(self._hides_all, file, folder):
                    ignores.append(file)
        return tuple(ignores)

    def _hides_all(self, file: IgnoreFile, folder: Path) -> bool | None:
        # A project may hide all files and then name its own. An outer one cannot name ours.
        outer = folder in self._workspace.root.parents
        return file.hides(self._base, _ANY_NAME) and (
            outer or file.hides(self._base, _ANY_NAME + "/")
        )

    def _ask_git(self, folder: str) -> None:
        """The walk goes on meanwhile."""
        self._asking.append(asyncio.create_task(self._note_tracked(folder)))

    async def _note_tracked(self, folder: str) -> None:
        """Notes what the repository at a folder tracks. If git cannot tell, that is nothing."""
        async with self._few_at_once:
            cwd = self._top / folder
            output = await self._workspace.query(_LIST_TRACKED, cwd, timeout_s=_GIT_S)
        paths = split_paths(output or b"")
        paths = [folder + path for path in paths] if folder else paths
        self._tracked = sorted(self._tracked + paths)  # a new list, as a thread may be reading it

    async def _load(self, folder: Path, names: list[str]) -> Ignores:
        paths = [folder / name for name in names]
        contents = await self._workspace.read_each(paths, _IGNORE_FILE_BYTES) if paths else []
        files = (IgnoreFile(str(folder), data) for data in contents if isinstance(data, bytes))
        return await in_thread(tuple, files) if contents else ()


def _ignore_files(entries: Entries) -> list[str]:
    return [name for name in IGNORE_FILES if (name, FILE) in entries]
