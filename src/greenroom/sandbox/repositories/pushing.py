"""Adds a job's work to its branch. Nothing is ever forced, so nothing on the branch is lost."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from greenroom.sandbox.checkpoints.store import lineage
from greenroom.sandbox.repositories.checkout import GITLINK, Source, submodule_urls
from greenroom.sandbox.repositories.host_git import GitFailed, TooMuchOutput
from greenroom.sandbox.repositories.remote import LONG_PATIENCE_S, GitRemote, reach
from greenroom.sandbox.repositories.saves import Layer
from greenroom.sandbox.repositories.survey import MAX_CHANGED_BYTES
from greenroom.sandbox.repositories.trees import MAX_DIFF_BYTES, TreeBuilder, is_gits_own
from greenroom.sandbox.repositories.urls import RepositoryError
from greenroom.sandbox.workspace import Workspace

_ATTEMPTS = 4
_PACK = ".git/tmp_push.pack"  # Saves leave such a name out.
# With no commit at HEAD, as after `rm -rf .git`, the files alone are pushed.
_PACK_COMMITS = f"""
export GIT_DIR=.git GIT_NO_REPLACE_OBJECTS=1
head=$(git rev-parse --quiet --verify 'HEAD^{{commit}}') || exit 0
{{ echo "$head"; cat; }} | git pack-objects --quiet --revs --stdout >{_PACK} && echo "$head"
"""


@dataclass
class PushRecord:
    """What a job has pushed. It is saved before and after each push."""

    commits: list[str] = field(default_factory=list)  # each that it has offered, oldest first
    pushed: str = ""  # the agent's commit and the tree of the last push that is known to be done


class Push:
    def __init__(self, source: Source, note: Callable[[str], None]) -> None:
        self._source, self._note = source, note
        self._clone, self._git = source.clone, source.clone.git
        self._head = self._start = source.head.commit
        self._tree = ""

    async def prepare(self, changes: Layer, sandbox: Workspace, folder: Path) -> None:
        """Takes in the agent's own commits, and makes the tree of its files in a new folder."""
        folder.mkdir()
        if any(path.partition("/")[0] == ".git" for path in changes.entries):
            await self._take_commits(sandbox, folder)
        builder = TreeBuilder(folder, self._git.path)
        await builder.start_from_commit(self._start)
        moved = await self._moved_submodules()
        await builder.set_links(moved)
        links = set(await builder.links())
        self._tree = await builder.apply(changes, links)
        inside = {
            above
            for path in changes.entries
            for above in lineage(path.rpartition("/")[0])
            if above in links and not is_gits_own(path)
        }
        for submodule in sorted(inside):
            self._note(f"The changes inside the submodule {submodule} are not pushed.")

    async def by_others(self, branch: str, record: PushRecord) -> tuple[str, str, bytes]:
        """Returns the job's last commit on its branch, the tip, and the patch between the two."""
        (tip,) = await self._clone.fetch(f"refs/heads/{branch}", patience_s=LONG_PATIENCE_S)
        if tip and (last := await self._last_on(tip.commit, record)):
            with suppress(TooMuchOutput):
                diff = ("diff-tree", "-r", "--binary", "--no-renames", last, tip.commit)
                return last, tip.commit, await self._git.run(*diff, most=MAX_DIFF_BYTES)
        return "", "", b""

    async def send(
        self, branch: str, message: str, record: PushRecord, save: Callable[[], Awaitable[None]]
    ) -> bool:
        """Says whether the branch has the job's work, which it has not if there never was any."""
        state, ref = f"{self._head} {self._tree}", f"refs/heads/{branch}"
        if record.pushed == state:
            return True
        if not record.commits and await self._is_nothing_after(self._start):
            return False
        for attempts_left in reversed(range(_ATTEMPTS)):
            (found,) = await self._clone.fetch(ref, patience_s=LONG_PATIENCE_S)
            tip = found.commit if found else ""
            ours = await self._commit(await self._last_on(tip, record), message)
            if tip and await self._contains(tip, ours):
                break
            merged = await self._merge(tip, ours, branch)
            record.commits.append(ours)
            await save()
            if await self._offer(merged, ref, may_retry=attempts_left > 0):
                break
        record.pushed = state
        await save()
        return True

    async def _take_commits(self, sandbox: Workspace, folder: Path) -> None:
        """Fetches commits from the sandbox as a pack, and checks it as a server would."""
        known = filter(None, (self._source.head, self._source.base))
        stdin = "".join(f"^{each.commit}\n" for each in known).encode()
        done = await sandbox.run(_PACK_COMMITS, stdin=stdin, timeout_s=600)
        if done.exit_code or not re.fullmatch(r"([0-9a-f]{40})?", head := done.stdout.strip()):
            raise RepositoryError(f"Cannot read the agent's commits: {done.stderr.strip()[-500:]}")
        if not head:
            return
        with (folder / "pack").open("w+b") as pack:
            while chunk := await sandbox.read_part(Path(_PACK), 4 << 20, pack.tell()):
                pack.write(chunk)
                if pack.tell() > MAX_CHANGED_BYTES:
                    raise RepositoryError(
                        f"The agent's commits hold over {MAX_CHANGED_BYTES >> 20} MiB."
                    )
            pack.seek(0)
            await sandbox.run(f"rm -f {_PACK}", timeout_s=60)
            await self._git.run("index-pack", "--strict", "--stdin", stdin=pack)
        self._head = await self._git.text("rev-parse", "--verify", f"{head}^{{commit}}")

    async def _moved_submodules(self) -> dict[str, str | None]:
        """Finds the submodules that the agent's commits add, remove, or set to another commit."""
        if self._head == self._start:
            return {}
        listed = await self._git.run(
            "diff-tree", "-r", "-z", "--no-renames", self._start, self._head
        )
        rows = re.findall(r":(\d+) (\d+) \w+ (\w+) \w+\0([^\0]*)\0", os.fsdecode(listed))
        rows = [row for row in rows if GITLINK in row[:2]]
        # A nested repository that was only swept up by `git add` goes as its files.
        declared = await submodule_urls(self._git, self._head) if rows else {}
        return {
            path: commit if new == GITLINK else None
            for old, new, commit, path in rows
            if old == GITLINK or path in declared
        }

    async def _last_on(self, tip: str, record: PushRecord) -> str:
        """Returns the job's newest commit that reached the branch, or ""."""
        for commit in reversed(record.commits) if tip else ():
            if await self._contains(tip, commit):
                return commit
        return ""

    async def _is_nothing_after(self, commit: str) -> bool:
        return await self.has_tree(commit) and await self._contains(commit, self._head)

    async def _commit(self, last: str, message: str) -> str:
        """Returns a commit with the job's files, after its last push and the agent's commits."""
        if not last or await self._contains(self._head, last):
            parents = [self._head]
        else:
            parents = [last] if await self._contains(last, self._head) else [last, self._head]
        if len(parents) == 1 and await self.has_tree(parents[0]):
            return parents[0]
        return await self._new_commit(self._tree, parents, message)

    async def _merge(self, tip: str, ours: str, branch: str) -> str:
        if not tip or await self._contains(ours, tip):
            return ours
        try:
            tree = await self._git.text("merge-tree", "--write-tree", "--name-only", tip, ours)
        except GitFailed as error:
            paths = error.output.decode(errors="replace").partition("\n\n")[0].split("\n")[1:11]
            cause = f"conflict with the job's in {', '.join(paths)}" if paths else "are unrelated"
            raise RepositoryError(
                f"Cannot push: {branch} has commits by someone else, which {cause}. The branch "
                "is as they left it, and the job's changes are in its diff."
            ) from None
        return await self._new_commit(tree, [tip, ours], f"Merge the job's work into {branch}")

    async def _offer(self, commit: str, ref: str, may_retry: bool) -> bool:
        """Pushes. Returns False if someone else has just moved the branch."""

        async def push(remote: GitRemote) -> bool:
            try:
                await remote.run(self._git, ["push", "--quiet"], [f"{commit}:{ref}"])
            except GitFailed as error:
                moved = r"fetch first|non-fast-forward|failed to update ref|cannot lock ref"
                if may_retry and re.search(moved, error.said):
                    return False
                raise
            return True

        clone = self._clone
        return await reach(clone.url, clone.access, self._git, "push to", push, LONG_PATIENCE_S)

    async def _new_commit(self, tree: str, parents: list[str], message: str) -> str:
        text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
        flags = (word for parent in parents for word in ("-p", parent))
        return await self._git.text("commit-tree", *flags, tree, stdin=text)

    async def has_tree(self, commit: str) -> bool:
        """Says whether a commit holds just the files that `prepare` was given."""
        return await self._git.text("rev-parse", f"{commit}^{{tree}}") == self._tree

    async def _contains(self, commit: str, earlier: str) -> bool:
        if commit != earlier:
            try:
                await self._git.run("merge-base", "--is-ancestor", earlier, commit)
            except GitFailed:  # also when it is a commit that never reached the server
                return False
        return True
