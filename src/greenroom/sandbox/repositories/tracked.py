"""A run's workspace from start to end: fetched, checked out, saved, restored and pushed."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import asdict, astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from greenroom.sandbox.repositories.cache import Clone, CloneCache, Revision
from greenroom.sandbox.repositories.changes import Changes, WorkspaceStore
from greenroom.sandbox.repositories.checkout import Explorer, Source, check_out
from greenroom.sandbox.repositories.pushing import Push, PushRecord
from greenroom.sandbox.repositories.remote import BRIEF_PATIENCE_S, LONG_PATIENCE_S, Access
from greenroom.sandbox.repositories.saves import Layer, read_save, write_save
from greenroom.sandbox.repositories.survey import Surveyor
from greenroom.sandbox.repositories.trees import TreeBuilder, compare, is_gits_own
from greenroom.sandbox.repositories.urls import RepositoryError, RepoUrl, check_ref
from greenroom.sandbox.sandbox import Files
from greenroom.sandbox.workspace import Workspace


class TrackedWorkspace:
    """Knows what a workspace starts from, and how it has changed. `open` makes one.

    The order is `checkout` if there is a repository, the agent's set-up, and then `start`.
    """

    def __init__(
        self, cache: CloneCache, store: WorkspaceStore | None, note: Callable[[str], None]
    ) -> None:
        self.files: Files = {}  # what a sandbox with no repository starts with
        self.repo = self.commit = self.base = ""
        self._cache, self._store, self._tell = cache, store, note
        self._holding = ExitStack()
        self._turn = asyncio.Lock()
        self._source: Source | None = None
        self._explored = False
        self._sandbox: Workspace | None = None
        self._surveyor: Surveyor | None = None
        self._start: dict[str, Any] | None = None  # once it is saved
        self._unsaved: set[str] = set()
        self._record = PushRecord()
        self._told: set[str] = set()

    @classmethod
    async def open(
        cls,
        cache: CloneCache,
        store: WorkspaceStore | None = None,
        files: Files | None = None,
        access: Access | None = None,
        url: str = "",
        ref: str = "",
        base: str = "",
        note: Callable[[str], None] = lambda text: None,
    ) -> Self:
        """Reads the saves and fetches the repository. What the saves start from comes first."""
        self = cls(cache, store, note)
        try:
            async with self._doing("open"):
                await self._load()
                if self._start:
                    url = self._start.get("repo", "")
                if url:
                    await self._fetch(RepoUrl.parse(url), access, ref, base)
                if self._start:
                    self.files = await asyncio.to_thread(self._given.files)
                elif url and files:
                    await asyncio.to_thread(self._changes.add, files)
                    self._unsaved.update(self._changes.entries)
                else:
                    self.files = files or {}
        except BaseException:
            await asyncio.to_thread(self._holding.close)
            raise
        return self

    @property
    def changed(self) -> bool:
        """Whether it differed from its start when it was last saved."""
        return bool((self._start or self._surveyor or self._unsaved) and self._changes.entries)

    async def read(self, path: str) -> bytes | None:
        """Returns a file of the repository at `base`, or else at the starting commit."""
        if self._source is None:
            return None
        return await self._source.clone.read(self.base or self.commit, path)

    async def checkout(self, folder: Path) -> None:
        """Fills an empty folder, which no sandbox has yet, with the starting commit."""
        async with self._doing("check out"):
            await check_out(await self._whole_source(), folder.resolve())

    async def start(self, sandbox: Workspace, *, set_up: bool = False) -> None:
        """Takes the sandbox as it is for the start, and puts the saved changes into it."""
        async with self._doing("restore"):
            if self._source or set_up or self.changed:
                surveyor = await self._new_surveyor(sandbox)
                if self._source or set_up:
                    await surveyor.start_here()
                await surveyor.restore()
                self._surveyor = surveyor
            self._sandbox = sandbox

    async def catch_up(self, job: str) -> None:
        """Gives a started sandbox what others have pushed to the job's branch since the job did.

        With work of the job's that is not pushed, it does nothing, and the next push merges them.
        """
        source, sandbox, branch = self._source, self._sandbox, _branch_of(job)
        if not (source and sandbox and self._surveyor and self._record.commits):
            return
        async with self._doing("update"), self._scratch() as folder:
            push = Push(source, self._note)
            last, tip, patch = await push.by_others(branch, self._record)
            if not patch:
                return
            await push.prepare(self._changes, sandbox, folder / "before")
            if not await push.has_tree(last):
                return
            if (await sandbox.run("git apply --whitespace=nowarn", stdin=patch)).exit_code:
                return
            await self._surveyor.update(self._unsaved)
            await push.prepare(self._changes, sandbox, folder / "after")
            # If a part is missing, such as an ignored file, a commit on the tip would undo that.
            if await push.has_tree(tip):
                self._record.commits.append(tip)
            await self._append(push=True)
            self._note(f"The workspace now has what others pushed to {branch}, up to {tip[:12]}.")

    async def save(self) -> None:
        """Appends what has changed since the last save. The first one also pins the start."""
        async with self._doing("save"):
            await self._save()

    async def changes(self) -> Changes:
        """Saves, and compares the files with the starting commit or the given files."""
        async with self._doing("compare"):
            await self._save()
            if not self.changed or all(map(is_gits_own, self._changes.entries)):
                return Changes(repo=self.repo, commit=self.commit)
            async with self._scratch() as folder:
                builder = TreeBuilder(folder)
                if self._source:
                    before = await builder.start_from_all(await self._whole_source())
                    after = await builder.apply(self._changes, set(await builder.links()))
                else:
                    before = await builder.start_from_files(await self._given_files())
                    after = await builder.apply(self._changes)
                paths, diff = await compare(builder.git, before, after)
            return Changes(paths, diff, self.repo, self.commit)

    async def push(self, job: str, message: str, sandbox: Workspace) -> str:
        """Saves, and adds the work to the job's branch. Returns its name, or "" with no work.

        `sandbox` may be one that starts at its first use, and calls `start` as it does.
        """
        branch = _branch_of(job)
        await self.save()
        if not self._source or not (self.changed or self._record.commits):
            return ""
        if self._sandbox is None and any(map(is_gits_own, self._changes.entries)):
            await sandbox.list_each(["."])  # It has to start while the turn is free.
        async with self._doing("push"), self._scratch() as folder:
            push = Push(self._source, self._note)
            await push.prepare(self._changes, self._sandbox or sandbox, folder / "push")
            sent = await push.send(branch, message, self._record, lambda: self._append(push=True))
        return branch if sent else ""

    async def aclose(self) -> None:
        try:
            for source in self._source.walk() if self._source else ():
                await source.clone.repack()
        finally:
            if "_folder" in vars(self) or self._source:
                await asyncio.shield(asyncio.to_thread(self._holding.close))
                await self._cache.tidy()

    # These are made at their first use, as most calls never save.
    @cached_property
    def _folder(self) -> Path:
        return self._cache.scratch(self._holding)

    @cached_property
    def _given(self) -> Layer:
        return Layer(self._folder / "given")

    @cached_property
    def _changes(self) -> Layer:
        return Layer(self._folder / "changes")

    async def _given_files(self) -> Layer:
        if len(self._given.entries) < len(self.files):
            await asyncio.to_thread(self._given.add, self.files)
        return self._given

    async def _load(self) -> None:
        if self._store:
            async for save in self._store.saves():
                header = await asyncio.to_thread(read_save, save, self._given, self._changes)
                self._start = self._start or header["start"]
                if "push" in header:
                    self._record = PushRecord(**header["push"])

    async def _fetch(self, url: RepoUrl, access: Access | None, ref: str, base: str) -> None:
        if access is None:
            raise RepositoryError(
                f"The workspace is from {url}, and the agent has no sandbox.repos."
            )
        clone = Clone(self._cache, url, replace(access, note=self._note), self._holding)
        pinned = [Revision(*each) for each in self._start["commits"]] if self._start else []
        names = [each.commit for each in pinned] or [ref, *filter(None, [base])]
        patience_s = LONG_PATIENCE_S if pinned else BRIEF_PATIENCE_S
        found = list(filter(None, await clone.fetch(*names, patience_s=patience_s)))
        if not found:
            # A failed fetch does not say which of its names is missing.
            lacks_base = base and not pinned and not any(await clone.fetch(base))
            missing = base if lacks_base else ref
            wanted = repr(missing) if missing else "default branch"
            fix = "Name a branch, a tag or a commit that it has. If it is empty, push one first."
            raise RepositoryError(
                f"{url} no longer has the commit that this job started from, {names[0]}."
                if pinned
                else f"{url} has no {wanted}. {fix}"
            )
        head, *bases = pinned or found
        self._source = Source(clone, head, bases[0] if bases else None)
        self.repo, self.commit = str(url), head.commit
        self.base = bases[0].commit if bases else ""

    async def _whole_source(self) -> Source:
        assert self._source
        if not self._explored:
            self._source.submodules.clear()  # of an attempt that was cancelled
            await Explorer(self._note).explore(self._source)
            self._explored = True
        return self._source

    async def _new_surveyor(self, sandbox: Workspace) -> Surveyor:
        surveyor = Surveyor(sandbox, self._changes, bool(self._source), self._note)
        surveyor.start_from(await self._given_files())
        return surveyor

    async def _save(self) -> None:
        if self._sandbox:
            self._surveyor = self._surveyor or await self._new_surveyor(self._sandbox)
            await self._surveyor.update(self._unsaved)
        if self._unsaved or (not self._start and (self._source or self.files)):
            await self._append()

    async def _append(self, *, push: bool = False) -> None:
        if not self._store:
            return
        entries = self._changes.entries
        header: dict[str, Any] = {
            "entries": self._changes.rows(sorted(self._unsaved & entries.keys())),
            "undone": sorted(self._unsaved - entries.keys()),
        }
        given = await self._given_files()
        if not self._start and self._source:
            commits = filter(None, (self._source.head, self._source.base))
            header["start"] = {"repo": self.repo, "commits": list(map(astuple, commits))}
        elif not self._start:
            header["start"] = {"files": given.rows(given.entries)}
        if push:
            header["push"] = asdict(self._record)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            await asyncio.to_thread(write_save, file, header, given, self._changes)
            file.seek(0)
            await self._store.append(file)
        self._start = self._start or header["start"]
        self._unsaved.clear()

    def _note(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._tell(text.encode(errors="replace").decode())

    @asynccontextmanager
    async def _doing(self, action: str) -> AsyncIterator[None]:
        """Takes its turn, as subagents save too, and explains a failure of the disk."""
        async with self._turn:
            try:
                yield
            except OSError as error:
                cause = error.strerror or error
                raise RepositoryError(f"Cannot {action} the workspace: {cause}.") from None

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        holding = ExitStack()
        try:
            yield self._cache.scratch(holding)
        finally:
            await asyncio.shield(asyncio.to_thread(holding.close))


def _branch_of(job: str) -> str:
    return check_ref(f"greenroom/{job}")
