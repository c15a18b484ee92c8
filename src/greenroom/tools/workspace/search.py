"""GlobSearch and GrepSearch."""

import asyncio
import re
from bisect import insort
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Literal, Self

from pydantic import AliasChoices, Field, model_validator

from greenroom.policy.actions import Read
from greenroom.sandbox.guest.disk import FILE, FOLDER
from greenroom.sandbox.workspace import MAX_FILE_BYTES, Workspace
from greenroom.threads import in_thread
from greenroom.tools.tool import Arguments, CallContext, ToolError, ToolOutput
from greenroom.tools.workspace.base import PathText, WorkspaceTool, is_binary, room_in

SEARCH_S = 120
_GLOB_BATCH = 5000
_GREP_BATCH = 20_000  # files that one command looks through
_READ_BATCH = 200
_FIRST_READ_BYTES = 256 << 10
_IGNORED = "Untracked files that an ignore file hides are left out, unless you name their folder."
_Texts = list[tuple[Path, bytes]]


class _Rows:
    """The lines of a result, as many as fit."""

    def __init__(self, context: CallContext) -> None:
        self._rows: list[str] = []
        self._room = room_in(context)

    def add(self, rows: Iterable[str]) -> bool:
        """Takes rows until there is no room, and says whether all of them fitted."""
        for row in rows:
            self._room -= len(row) + 1
            if self._room < 0:
                return False
            self._rows.append(row)
        return True

    def output(self, if_empty: str) -> ToolOutput:
        cut = ["[Cut here: there are more. Narrow the pattern or the path.]"] * (self._room < 0)
        return ToolOutput("\n".join(self._rows + cut) or if_empty)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(SEARCH_S):
            yield
    except TimeoutError:  # also that of an ignore file's pattern
        raise ToolError(
            f"the search takes too long, and its limit is {SEARCH_S} s. "
            "Narrow the path, or simplify the pattern or the ignore files."
        ) from None


async def _files(
    workspace: Workspace, top: Path, pattern: str | None, size: int
) -> AsyncGenerator[list[str], None]:
    """The files below `top` that match a glob, in order, in batches of up to `size`.

    The folder or the file that it spells out counts even if it is ignored.
    """
    from greenroom.sandbox.listing import list_names
    from greenroom.tools.workspace.matching import Glob

    glob = await in_thread(Glob, pattern) if pattern is not None else None
    folder = glob.folder if glob else ""
    if not await _is_there(workspace, top, folder, FOLDER):
        return
    names = await list_names(workspace, top / folder, glob.may_match if glob else None)
    names = [folder + name for name in names] if folder else names
    if glob and glob.text not in names and await _is_there(workspace, top, glob.text, FILE):
        insort(names, glob.text)
    for start in range(0, len(names), size):
        batch = names[start : start + size]
        if batch := await in_thread(glob.select, batch) if glob else batch:
            yield batch


async def _is_there(workspace: Workspace, top: Path, path: str, kind: str) -> bool:
    """Whether a path below `top` leads to an entry of that kind, and through no link."""
    parts = path.removesuffix("/").split("/") if path else []
    for depth, part in enumerate(parts):
        (entries,) = await workspace.list_each([top.joinpath(*parts[:depth])])
        if isinstance(entries, OSError) and not depth:
            raise entries
        wanted = (part, kind if depth == len(parts) - 1 else FOLDER)
        if isinstance(entries, OSError) or wanted not in entries:
            return False
    return True


class GlobArguments(Arguments):
    pattern: str = Field("*", max_length=1000, description="Such as *.py or src/**/*.{ts,tsx}")
    path: PathText = Field(".", description="Folder to search; the workspace by default")

    @model_validator(mode="after")
    def _move_folders_to_path(self) -> Self:
        """Moves the start of a pattern that points elsewhere to `path`, which permissions judge."""
        if start := re.match(r"(?:/|~/|\.\./)(?:[^*?\[{/\0]*/)*", self.pattern):
            self.path = start[0] if start[0][0] in "/~" else str(Path(self.path, start[0]))
            self.pattern = "./" + (self.pattern[start.end() :] or "**")
        return self


class GlobSearch(WorkspaceTool[GlobArguments]):
    name = "GlobSearch"
    description = f"List files by glob pattern. One with no slash matches at any depth. {_IGNORED}"
    arguments = GlobArguments
    concurrent = True

    def action(self, args: GlobArguments) -> Read:
        return Read(self.locate(args.path))

    async def run(self, args: GlobArguments, context: CallContext) -> ToolOutput:
        top, rows = self.locate(args.path), _Rows(context)
        with self.explaining("search", top):
            found = _files(self.workspace, top, args.pattern, _GLOB_BATCH)
            async with _in_time(), aclosing(found) as batches:
                async for names in batches:
                    shown = map(self.show, filter(context.may_read, map(top.joinpath, names)))
                    if not await self.workspace.disk.run(partial(rows.add, shown)):
                        break
        return rows.output(f"No files match. {_IGNORED}")


class GrepArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=10_000, description="Regular expression")
    path: PathText = Field(".", description="File or folder; the workspace by default")
    glob: str | None = Field(None, max_length=1000, description="Only such files, as in *.py")
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    ignore_case: bool = Field(False, validation_alias=AliasChoices("ignore_case", "-i"))


class GrepSearch(WorkspaceTool[GrepArguments]):
    name = "GrepSearch"
    description = f"Search the lines of text files; gives path:line:text. {_IGNORED}"
    arguments = GrepArguments
    concurrent = True

    def action(self, args: GrepArguments) -> Read:
        return Read(self.locate(args.path))

    async def run(self, args: GrepArguments, context: CallContext) -> ToolOutput:
        from greenroom.tools.workspace.matching import LineSearch

        top, rows = self.locate(args.path), _Rows(context)
        search = await in_thread(
            lambda: LineSearch(args.pattern, ignore_case=args.ignore_case, mode=args.output_mode)
        )
        with self.explaining("search", top):
            async with _in_time(), aclosing(self._candidates(top, args)) as batches:
                async for batch in batches:
                    found = await in_thread(search.scan, batch)
                    shown = (
                        self.show(path) + ending
                        for path, endings in found
                        if context.may_read(path)
                        for ending in endings
                    )
                    if found and not await self.workspace.disk.run(partial(rows.add, shown)):
                        break
        return rows.output(f"No matches. {_IGNORED}")

    async def _candidates(self, top: Path, args: GrepArguments) -> AsyncGenerator[_Texts, None]:
        """The text files at or below `top` that may hold a match."""
        from greenroom.tools.workspace.sifting import Sieve

        (head,) = await self.workspace.read_each([top], 0)
        if isinstance(head, bytes):
            async for texts in self._texts([top]):
                yield texts
            return
        if not isinstance(head, IsADirectoryError):
            raise head
        sieve = Sieve(args.pattern, ignore_case=args.ignore_case)
        async for names in _files(self.workspace, top, args.glob or None, _GREP_BATCH):
            if len(names) > _READ_BATCH:  # Fewer are read sooner than a command starts.
                names = await sieve.sift(self.workspace, top, names)
            for start in range(0, len(names), _READ_BATCH):
                async for texts in self._texts(
                    [top / n for n in names[start : start + _READ_BATCH]]
                ):
                    yield texts

    async def _texts(self, paths: list[Path]) -> AsyncGenerator[_Texts, None]:
        """The text files among `paths`, in order, in batches of bounded size."""
        batch: _Texts = []
        contents = await self.workspace.read_each(paths, _FIRST_READ_BYTES)
        for path, data in zip(paths, contents, strict=True):
            if isinstance(data, OSError) or is_binary(data):
                continue
            if len(data) < _FIRST_READ_BYTES:
                batch.append((path, data))
                continue
            (whole,) = await self.workspace.read_each([path], MAX_FILE_BYTES + 1)
            yield [*batch, (path, whole if isinstance(whole, bytes) else data)]
            batch = []
        yield batch
