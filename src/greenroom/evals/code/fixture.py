"""The files that a case starts from."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from greenroom.agents.file_store import FileStore
from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.errors import GreenroomError
from greenroom.evals.attempt import Attempt
from greenroom.evals.code.changes import Tree, overlaid, snapshot, tree_of, without_caches
from greenroom.evals.code.patch import Patch, read_patch
from greenroom.runtime.call import CallWorkspace
from greenroom.sandbox.backends import open_sandbox
from greenroom.sandbox.sandbox import File, Sandbox

# With these, the same files make the same commits on any day and any machine.
COMMITTER = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {
        "NAME": "Developer",
        "EMAIL": "developer@sandbox.invalid",
        "DATE": "2025-01-01T00:00:00Z",
    }.items()
} | {"GIT_CONFIG_NOSYSTEM": "1"}
_START = "git init -q --template= -b main && git add -Af && git commit -q --allow-empty -m Start"
_COMMIT = "git commit -q --allow-empty -F -"
# One pack is fewer files to copy, and a fresh index holds no times.
_PACK = "git repack -adq && rm -f .git/index && git read-tree HEAD"
_GIT_S = 120


@dataclass(frozen=True)
class Fixture:
    files: Tree  # with `.git`, where it is a repository
    base: Tree  # before the patch. Instructions come from here, so that a change cannot give any.

    @property
    def start(self) -> CallWorkspace:
        return CallWorkspace(self.files, self.base)

    async def snapshot(self, sandbox: Sandbox) -> Tree:
        return await snapshot(sandbox)

    @asynccontextmanager
    async def holding(self, attempt: Attempt, files: Tree) -> AsyncIterator[Sandbox]:
        """Gives a sandbox with `files` in place of the project's."""
        async with await open_sandbox(files) as sandbox:
            yield sandbox


async def make_fixture(
    workspace: CaseWorkspace, store: FileStore, *, repository: bool = False
) -> Fixture:
    """Builds a case's starting files: `dir`, `files` on top, and `patch` as a second commit.

    A case of `files` and `check` alone is no git repository, unless `repository` asks for one.
    """
    folder = without_caches(await store.tree(workspace.dir)) if workspace.dir else {}
    files = base = overlaid(folder, tree_of(workspace.files))
    if repository or workspace.dir or workspace.patch or not workspace.check:
        patch = None
        if workspace.patch:
            patch = await asyncio.to_thread(read_patch, await store.read(workspace.patch), files)
        files = await _committed(files, patch)
    require_protected(workspace, files)
    return Fixture(files, base)


def require_protected(workspace: CaseWorkspace, files: Tree) -> None:
    for path in workspace.protected:
        if path not in files:
            raise GreenroomError(
                f"`protected` names '{path}', which the project lacks.{did_you_mean(path, files)}"
            )


async def _committed(files: Tree, patch: Patch | None) -> dict[str, File]:
    """Makes the repository in a sandbox, since such files could configure git to run anything."""
    async with await open_sandbox(files, env=COMMITTER) as sandbox:
        await _git(sandbox, _START, "The workspace cannot become a git repository")
        if patch:
            apply = f"git apply --index --whitespace=nowarn -p{patch.strip}"
            await _git(sandbox, apply, "The patch does not apply", patch.diff, patch.advice)
            message = patch.message.encode(errors="replace")
            await _git(sandbox, _COMMIT, "The patch cannot be committed", message)
        await _git(sandbox, _PACK, "The workspace cannot become a git repository")
        return await sandbox.snapshot()


async def _git(
    sandbox: Sandbox, command: str, failure: str, stdin: bytes | None = None, advice: str = ""
) -> None:
    done = await sandbox.run(command, stdin=stdin, merge_stderr=True, timeout_s=_GIT_S)
    if done.exit_code:
        causes = [line.removeprefix("error: ").rstrip(".") for line in done.stdout.splitlines()]
        raise GreenroomError(f"{failure}: {'; '.join(causes)[:1000]}.{advice}")
