"""Reviewing the work in a kept worktree, landing it in a checkout, and letting it go."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from greenroom.errors import ConfigError
from greenroom.local.worktrees.changes import (
    Changes,
    changed_paths,
    patch,
    read_changes,
    scratch_index,
)
from greenroom.local.worktrees.lifecycle import delete_worktree
from greenroom.local.worktrees.store import Record, WorktreeError, WorktreeStore, git_text
from greenroom.sandbox.git import GitError, git, join_paths

_APPLY = ("apply", "--whitespace=nowarn")  # the user's `apply.whitespace` must not edit the work


class Conflict(WorktreeError):
    pass


async def summaries(root: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """One for each worktree of the repository, and why any could not be read."""
    store = await WorktreeStore.open(root)
    found, problems = [], []
    for name in store.names():
        try:
            found.append(await (await Review.of(store, store.load(name))).summary())
        except (WorktreeError, GitError) as error:
            problems.append(f"{name}: {error}")
    return found, problems


async def remove_worktree(root: Path, wanted: str, *, force: bool = False) -> str:
    store = await WorktreeStore.open(root)
    record = _choose(store, wanted)
    if not force:
        await (await Review.of(store, record)).refuse_to_lose_work()
    await delete_worktree(store, record)
    return record.name


def _choose(store: WorktreeStore, wanted: str) -> Record:
    """Finds a worktree by its name, branch or path, or by the start of its name."""
    names, name = store.names(), Path(wanted).name
    matches = [name] if name in names else [n for n in names if name and n.startswith(name)]
    if len(matches) == 1:
        return store.load(matches[0])
    if matches:
        raise ConfigError(f"{wanted!r} fits several worktrees: {', '.join(matches)}.")
    known = f"There are: {', '.join(names)}." if names else "This repository has none."
    raise ConfigError(f"No worktree is named {wanted!r}. {known}")


@dataclass(frozen=True, slots=True)
class Review:
    store: WorktreeStore
    record: Record
    changes: Changes

    @classmethod
    async def of(cls, store: WorktreeStore, record: Record) -> "Review":
        return cls(store, record, await read_changes(store, record))

    @classmethod
    async def named(cls, root: Path, wanted: str) -> "Review":
        store = await WorktreeStore.open(root)
        return await cls.of(store, _choose(store, wanted))

    async def diff(self, *, stat: bool = False) -> bytes:
        return await patch(self.store.checkout, self.record.start, self.changes.tree, stat=stat)

    async def apply(self) -> bool:
        """Puts all of the changes in the checkout's files, or none. False if they were there."""
        if self._inside():
            raise ConfigError("This is the worktree itself. Run `apply` in your own checkout.")
        try:
            missing = await self._missing_here()
            if missing:
                await git(self.store.checkout, *_APPLY, stdin=missing)
        except (Conflict, GitError) as error:
            raise WorktreeError(
                f"Nothing was applied: {error}\nCommit the work in "
                f"{self.store.worktree(self.record).path}, then `git merge "
                f"{self.store.worktree(self.record).branch}` to resolve it."
            ) from None
        self.store.save(replace(self.record, applied=self.changes.tree))
        return bool(missing)

    async def landed(self) -> bool:
        """Whether the changes were applied, merged or otherwise made in the checkout."""
        if not self.changes.files:
            return not self.changes.commits or await self._merged()
        if self.record.applied == self.changes.tree or await self._merged():
            return True
        try:
            return not self._inside() and not await self._missing_here()
        except (Conflict, GitError):
            return False

    async def refuse_to_lose_work(self) -> None:
        name = self.record.name
        if not await self.landed():
            raise WorktreeError(
                f"{name} holds work that is not in your checkout. Land it with "
                f"`greenroom worktrees apply {name}`, or discard it with --force."
            )
        if self.changes.outside_diff:
            raise WorktreeError(
                f"{name} holds work that `apply` cannot carry: "
                f"{', '.join(self.changes.outside_diff)}. Copy it from "
                f"{self.store.worktree(self.record).path}, then remove with --force."
            )

    async def summary(self) -> dict[str, Any]:
        worktree, changes = self.store.worktree(self.record), self.changes
        landed = not changes.outside_diff and await self.landed()
        return {
            "name": self.record.name,
            "label": self.record.label,
            "state": ("landed" if landed else "not landed") if changes else "unchanged",
            "path": str(worktree.path),
            "branch": worktree.branch,
            "base": worktree.base,
            "files": changes.files,
            "commits": changes.commits,
            "outside_diff": changes.outside_diff,
            "missing": changes.missing,
        }

    def _inside(self) -> bool:
        return self.store.checkout == self.store.worktree(self.record).path

    async def _merged(self) -> bool:
        """Whether it has nothing but commits, and the checkout's history has them."""
        if self._inside() or self.changes.missing:
            return False
        worktree = self.store.worktree(self.record)
        head = await git_text(worktree.path, "rev-parse", "HEAD")
        if await git_text(worktree.path, "rev-parse", "HEAD^{tree}") != self.changes.tree:
            return False
        tips = ("--ignore-missing", head, f"refs/heads/{worktree.branch}")
        return not await git(self.store.checkout, "rev-list", "-1", *tips, "^HEAD")

    async def _missing_here(self) -> bytes:
        try:
            return await self._merge_from(self.record.start)
        except Conflict:
            if self.record.applied in (None, self.changes.tree):
                raise
            # The agent went on after an earlier `apply`, perhaps on the same lines.
            return await self._merge_from(str(self.record.applied))

    async def _merge_from(self, start: str) -> bytes:
        """Makes a patch for the current checkout, by a three-way merge in a copy of its index."""
        checkout, end = self.store.checkout, self.changes.tree
        names = await changed_paths(checkout, start, end)
        async with scratch_index(checkout) as env:
            await _stage(checkout, names, env)
            ours = await git_text(checkout, "write-tree", env=env)
            # Git would fail on a deletion that both sides made, so what is done is left out.
            done = set(names).difference(await changed_paths(checkout, ours, end))
            if len(done) == len(names):
                return b""
            skipped = ["--exclude=" + re.sub(r"([*?[\\])", r"\\\1", name) for name in done]
            theirs = await patch(checkout, start, end)
            try:
                await git(checkout, *_APPLY, "--cached", "--3way", *skipped, stdin=theirs, env=env)
            except GitError as error:
                unmerged = await git_text(checkout, "ls-files", "--unmerged", env=env)
                files = sorted({line.partition("\t")[2] for line in unmerged.splitlines()})
                where = f"in {', '.join(files)}" if files else f"({error})"
                raise Conflict(f"the changes conflict with yours {where}.") from None
            return await patch(checkout, ours, await git_text(checkout, "write-tree", env=env))


async def _stage(checkout: Path, names: list[str], env: dict[str, str]) -> None:
    files = [n for n in names if (checkout / n).is_symlink() or not (checkout / n).is_dir()]
    await git(
        checkout,
        *("-c", "core.safecrlf=false", "update-index"),
        *("--add", "--remove", "--replace", "-z", "--stdin"),
        stdin=join_paths(files),
        env=env,
    )
