"""Puts changes that were made elsewhere into a new worktree, and runs nothing of them.

Their commit, diff and address are a stranger's words. Only the user's own remotes are fetched from.
"""

import re
from contextlib import suppress
from pathlib import Path

from greenroom.local.worktrees.lifecycle import create_worktree, delete_worktree
from greenroom.local.worktrees.store import Worktree, WorktreeError, WorktreeStore, git_text
from greenroom.sandbox.git import GitError, git, git_list
from greenroom.sandbox.repositories.changes import Changes

_COMMIT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_TRANSPORTS = {"GREENROOM_GIT_PROTOCOLS": "https:http:ssh:git:file"}


async def import_changes(
    store: WorktreeStore, root: Path, label: str, changes: Changes
) -> tuple[Worktree, list[str]]:
    """Makes a worktree that holds the changes, with notes. On a failure it leaves none.

    Changes to a repository start at their commit. Others start at HEAD, in the folder `root`.
    """
    if changes.repo:
        await _require_commit(store.checkout, changes)
        root = store.checkout
    tip = await _fetch_branch(store.checkout, changes) if changes.diff is None else None
    worktree, notes = await create_worktree(root, label, None, changes.commit or "HEAD")
    try:
        if tip:
            await git(worktree.path, "reset", "--hard", "--quiet", tip)
            notes.append(f"its diff is too large, so this is what it pushed to {changes.branch}")
        elif changes.diff:
            await _apply(worktree, changes)
    except BaseException:
        with suppress(GitError, OSError):
            await delete_worktree(store, store.load(worktree.path.name))
        raise
    return worktree, notes


async def _apply(worktree: Worktree, changes: Changes) -> None:
    """Applies a job's diff to a worktree.

    Git refuses a path that has `..` or `.git` in it, or that leads through a link.
    """
    folder = worktree.workdir.relative_to(worktree.path)
    within = [f"--directory={folder}"] if folder.parts else []
    diff = (changes.diff or "").encode(errors="replace")
    try:
        await git(worktree.path, "apply", "--whitespace=nowarn", *within, stdin=diff)
    except GitError as error:
        fix = (
            "`greenroom jobs diff` shows them"
            if changes.repo
            else "Pull in the folder that its files were sent from. If they are not committed, "
            "pipe `greenroom jobs diff` into `git apply`"
        )
        start = changes.commit[:12] or "HEAD"
        raise WorktreeError(f"The changes do not apply to {start}. {fix}.\n{error}") from None


async def _require_commit(checkout: Path, changes: Changes) -> None:
    if not _COMMIT.fullmatch(commit := changes.commit):
        raise WorktreeError(f"The job's starting commit, {commit[:80]!r}, is not a commit's id.")
    try:
        await git(checkout, "cat-file", "-e", f"{commit}^{{commit}}")
    except GitError:
        await _fetch(checkout, changes.repo, commit)


async def _fetch_branch(checkout: Path, changes: Changes) -> str:
    if not changes.branch:
        raise WorktreeError("The job's diff is too large to send, and it has pushed no branch.")
    await _fetch(checkout, changes.repo, f"refs/heads/{changes.branch}")
    return await git_text(checkout, "rev-parse", "--verify", "FETCH_HEAD^{commit}")


async def _fetch(checkout: Path, repo: str, wanted: str) -> None:
    failures = []
    for remote in await _remotes_of(checkout, repo):
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--")
        try:
            await git(checkout, *fetch, remote, wanted, env=_TRANSPORTS)
            return
        except GitError as error:
            failures.append(f"`git fetch {remote} {wanted}` must work with no prompt. {error}")
    raise WorktreeError(
        failures[0]
        if failures
        else f"The job worked on {repo[:200]}, and this repository has no remote of that name. "
        "Pull in a clone of it, or add it as a remote."
    )


async def _remotes_of(checkout: Path, repo: str) -> list[str]:
    """Lists the remotes that may be this repository, by its name. Its owner's come before forks.

    A server and a person often reach one repository by different hosts and protocols.
    """
    wanted, found = _names(repo), {}
    for remote in await git_list(checkout, "remote", end="\n"):
        with suppress(GitError):
            found[remote] = _names(await git_text(checkout, "remote", "get-url", "--", remote))
    same_name = (remote for remote, names in found.items() if names[-1] == wanted[-1])
    return sorted(same_name, key=lambda remote: found[remote] != wanted)


def _names(url: str) -> list[str]:
    return re.split("[/:]", url.lower().rstrip("/").removesuffix(".git"))[-2:]
