"""An isolated task's worktree: made, found again, and removed only if it holds nothing."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from greenroom.agents.problems import listed
from greenroom.local.worktrees.changes import held_back, ignored_paths, read_changes, snapshot
from greenroom.local.worktrees.filling import fill_filtered, fill_submodules, filtered_in_submodules
from greenroom.local.worktrees.store import Record, Worktree, WorktreeError, WorktreeStore, git_text
from greenroom.sandbox.git import GitError, git
from greenroom.sandbox.local import LocalWorkspace
from greenroom.sandbox.process import UNATTENDED

__all__ = ["Worktree", "WorktreeError", "create_worktree", "find_worktree", "release_worktree"]

SETUP_TIMEOUT_S = 600
_FAILURES = (GitError, WorktreeError, OSError)


async def create_worktree(
    root: Path, label: str, setup: str | None, at: str = "HEAD"
) -> tuple[Worktree, list[str]]:
    """Makes a worktree at a commit of `root`, with notes for its task. Raises `WorktreeError`."""
    store = await WorktreeStore.open(root)
    record = await _new_record(store, root, label, at)
    worktree = store.worktree(record)
    try:
        notes = await _check_out(store, record)
        empty = await fill_submodules(store.checkout, worktree.path)
        filled, raw = await fill_filtered(store.checkout, worktree.path)
        if filled:
            store.save(record := replace(record, filled=filled))
        raw += await filtered_in_submodules(store.checkout, worktree.path)
        if setup:
            times = {name: _changed_at(worktree.path / name) for name in (*empty, *raw)}
            notes += await _set_up(worktree, setup, root)
            mended = {name for name in times if _changed_at(worktree.path / name) != times[name]}
            filled = [*filled, *(name for name in raw if name in mended)]
            await _start_from_here(store, replace(record, filled=filled))
            empty, raw = ([name for name in names if name not in mended] for names in (empty, raw))
        worktree = replace(worktree, lacks=tuple(_lacks(empty, raw)))
    except BaseException as error:  # no agent has been in it yet, so nothing is lost
        with suppress(*_FAILURES):
            await delete_worktree(store, record)
        if isinstance(error, _FAILURES):
            raise WorktreeError(str(error)) from None
        raise
    return worktree, [*notes, *worktree.lacks]


async def release_worktree(root: Path, worktree: Worktree) -> bool:
    """Removes it, with its branch, if nothing was done in it. Returns whether it was kept."""
    try:
        store = await WorktreeStore.open(root if root.exists() else worktree.path)
        record = store.load(worktree.path.name)
        if await read_changes(store, record):
            return True
        await asyncio.shield(delete_worktree(store, record))  # half a checkout looks like work
    except _FAILURES:
        return worktree.path.exists()  # what cannot be inspected may hold work
    return False


async def find_worktree(root: Path, path: Path) -> Worktree | None:
    try:
        store = await WorktreeStore.open(root)
        worktree = store.worktree(store.load(path.name))
    except WorktreeError:
        return None
    return worktree if worktree.path == path.resolve() and (path / ".git").is_file() else None


async def delete_worktree(store: WorktreeStore, record: Record) -> None:
    """Deletes a worktree, whatever it holds."""
    worktree = store.worktree(record)
    # Not from the checkout, which may be this very worktree.
    run = partial(git, store.git_dir, env={"GIT_DIR": str(store.git_dir)})
    async with store.locked():
        try:
            await run("worktree", "remove", "-ff", str(worktree.path))
        except GitError:  # git no longer knows it, or it has lost its link to the repository
            if worktree.path.exists():
                await asyncio.to_thread(shutil.rmtree, worktree.path)
            with suppress(GitError):
                await run("worktree", "remove", "-ff", str(worktree.path))
        await run("update-ref", "-d", _start_ref(record))
        with suppress(GitError):  # it is gone already, or the user has checked it out
            await run("branch", "-D", worktree.branch)
        store.forget(record.name)


async def _new_record(store: WorktreeStore, root: Path, label: str, at: str) -> Record:
    try:
        base = await git_text(root, "rev-parse", "--verify", f"{at}^{{commit}}")
    except GitError:
        raise WorktreeError("the repository has no commit yet") from None
    slug = "-".join(re.findall("[a-z0-9]+", label.lower()))[:32].rstrip("-") or "task"
    return Record(
        name=f"{slug}-{os.urandom(4).hex()}",
        label=label,
        base=base,
        subfolder=os.path.relpath(root.resolve(), store.checkout),
        start=f"{base}^{{tree}}",
        ignored=[],
    )


async def _check_out(store: WorktreeStore, record: Record) -> list[str]:
    worktree = store.worktree(record)
    async with store.locked():
        store.save(record)
        await git(
            store.checkout,
            *("worktree", "add", "--no-checkout", "-b", worktree.branch),
            *(str(worktree.path), record.base),
        )
    await git(worktree.path, "reset", "--hard", "--quiet")
    worktree.workdir.mkdir(parents=True, exist_ok=True)  # git may have no file in it
    if await git(store.checkout, "status", "--porcelain", "-unormal"):
        return [f"uncommitted changes are not in the worktree: it starts at {record.base[:8]}"]
    return []


def _lacks(empty: list[str], raw: list[str]) -> Iterator[str]:
    if empty:
        yield (
            f"submodules that are empty in the worktree: {listed(empty, 5)}. "
            "`git submodule update --init --recursive` fetches them"
        )
    if raw:
        yield (
            f"filtered files that the worktree has only as git stores them: {listed(raw, 5)}. "
            "For Git LFS, `git lfs pull` fetches their content"
        )


def _changed_at(path: Path) -> int | None:
    return path.stat().st_ctime_ns if path.exists() else None


async def _set_up(worktree: Worktree, command: str, root: Path) -> list[str]:
    async with LocalWorkspace(worktree.workdir) as workspace:
        done = await workspace.run(
            command,
            env={**UNATTENDED, "GREENROOM_PROJECT_DIR": str(root)},
            merge_stderr=True,
            timeout_s=SETUP_TIMEOUT_S,
        )
    if done.timed_out:
        return [f"worktreeSetup was stopped after {SETUP_TIMEOUT_S // 60} minutes"]
    if done.exit_code:
        tail = " ".join(done.stdout.split())[-300:]
        return [f"worktreeSetup failed (exit {done.exit_code}): {tail}".removesuffix(": ")]
    return []


async def _start_from_here(store: WorktreeStore, record: Record) -> None:
    """Records the worktree as it is now, so that only later changes count as work."""
    path = store.worktree(record).path
    start = await snapshot(path, await held_back(path, record))
    async with store.locked():
        await git(path, "update-ref", _start_ref(record), start)  # or `git gc` takes it
    store.save(replace(record, start=start, ignored=await ignored_paths(path)))


def _start_ref(record: Record) -> str:
    return f"refs/greenroom/start/{record.name}"
