"""A case's project as the agent's own `sandbox` makes it: cloned, set up, and with its network."""

import asyncio
import base64
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import CaseWorkspace
from greenroom.errors import GreenroomError
from greenroom.evals.attempt import Attempt
from greenroom.evals.code.changes import CACHES, Tree, tree_of, without_caches
from greenroom.evals.code.fixture import COMMITTER, make_fixture, require_protected
from greenroom.evals.code.patch import read_patch
from greenroom.runtime.call import CallWorkspace, Repo
from greenroom.runtime.sandboxes.call_sandbox import CallSandbox
from greenroom.runtime.sandboxes.repository import check_repo
from greenroom.runtime.thread import Thread
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.sandbox import Sandbox

_MOST_BYTES, _MOST_FILES = 200 << 20, 100_000  # of the project's own files
_SYSTEM = "export PATH=/usr/local/bin:/usr/bin:/bin; "  # and none that the agent has installed
_UNTRACKED = f"{_SYSTEM}git ls-files -z --others --directory --no-empty-directory"
_IGNORED = f"{_UNTRACKED} --ignored --exclude-standard"
_GIT_S = 120


def needs_set_up(bundle: Bundle, workspace: CaseWorkspace) -> bool:
    settings = bundle.spec.sandbox_settings
    return bool(
        _repo_of(bundle, workspace).url or (settings and (settings.setup or settings.network))
    )


class SetUpProject:
    """Makes sandboxes that start alike, for the agent and for the check.

    What `setup` makes is no part of the project's files. Each sandbox gets it afresh, so the
    agent cannot change what the check has installed.
    """

    files: Tree

    def __init__(self, start: CallWorkspace) -> None:
        self.start = start
        self._left_out = [*CACHES, ".git"] if start.repo.url else [*CACHES]

    @classmethod
    async def make(cls, attempt: Attempt, workspace: CaseWorkspace) -> "SetUpProject":
        if (repo := _repo_of(attempt.bundle, workspace)).url:
            if attempt.recorder and (commit := attempt.recorder.commit()):
                repo = replace(repo, ref=commit)
            project = cls(await _cloned(attempt, workspace, repo))
        else:
            fixture = await make_fixture(workspace, attempt.context.runner.files, repository=True)
            project = cls(CallWorkspace(fixture.files, fixture.base))
        async with _opened(attempt, attempt.bundle, project.start) as opened:
            sandbox = await opened.open()
            project._left_out += await _listed(sandbox, _UNTRACKED)
            project.files = await project.snapshot(sandbox)
        require_protected(workspace, project.files)
        return project

    async def snapshot(self, sandbox: Sandbox) -> Tree:
        skip = [*self._left_out, *await _listed(sandbox, _IGNORED)]
        found = await sandbox.snapshot(skip=skip, most_bytes=_MOST_BYTES, most_files=_MOST_FILES)
        return without_caches(found)

    @asynccontextmanager
    async def holding(self, attempt: Attempt, files: Tree) -> AsyncIterator[Sandbox]:
        """Gives a sandbox that is set up, and then has `files` in place of the project's."""
        changed = {path: file for path, file in files.items() if self.files.get(path) != file}
        in_the_way = [*(self.files.keys() - files.keys()), *changed]
        async with _opened(attempt, attempt.bundle, self.start) as opened:
            sandbox, names = await opened.open(), os.fsencode("\0".join(in_the_way))
            await sandbox.run(f"{_SYSTEM}xargs -0r rm -rf --", stdin=names)
            await sandbox.place(changed)
            yield sandbox


def _repo_of(bundle: Bundle, workspace: CaseWorkspace) -> Repo:
    named = Repo(workspace.repo or "", workspace.ref)
    url = check_repo(bundle, named, has_files=bool(workspace.dir or workspace.files))
    return replace(named, url=url)


async def _cloned(attempt: Attempt, workspace: CaseWorkspace, repo: Repo) -> CallWorkspace:
    """Pins the commit, which could move between trials, and commits `files` and `patch` on it."""
    files, steps = tree_of(workspace.files), []
    if files:
        steps += [f"git --literal-pathspecs add -f -- {shlex.join(files)}"]
        steps += ["git commit -q --allow-empty -m Start"]
    settings = attempt.bundle.spec.sandbox_settings
    assert settings
    spec = attempt.bundle.spec.model_copy(
        update={"sandbox": settings.model_copy(update={"setup": ""})}
    )
    bare = replace(attempt.bundle, spec=spec)
    async with _opened(attempt, bare, CallWorkspace(repo=repo)) as opened:
        pinned = CallWorkspace(
            files, files, repo=replace(repo, ref=(await opened.tracked()).commit)
        )
        if workspace.patch:
            found = await SetUpProject(pinned).snapshot(await opened.open())
            diff = await attempt.context.runner.files.read(workspace.patch)
            patch = read_patch(diff, {**found, **files})
            apply = f"git apply --index --whitespace=nowarn -p{patch.strip}"
            steps += [f"{_printing(patch.diff)} | {apply}"]
            steps += [f"{_printing(patch.message.encode(errors='replace'))} | git commit -qF -"]
    author = shlex.join(f"{name}={value}" for name, value in COMMITTER.items())
    return replace(pinned, script="\n".join([f"export {author}", *steps]) if steps else "")


def _printing(data: bytes) -> str:
    return f"base64 -d <<<'{base64.b64encode(data).decode()}'"


@asynccontextmanager
async def _opened(
    attempt: Attempt, bundle: Bundle, start: CallWorkspace
) -> AsyncIterator[CallSandbox]:
    """Fetches and sets up within the case's time limit."""
    runner, limit_s = attempt.context.runner, attempt.case.timeout_s
    async with runner.sandbox(bundle, "stage", start, Thread(attempt.hear)) as sandbox:
        try:
            async with asyncio.timeout(limit_s):
                await sandbox.tracked()
                if sandbox.settings.setup:
                    await sandbox.open()
        except TimeoutError:
            raise GreenroomError(
                f"The project was not set up within {limit_s} s. Raise the case's timeout_s."
            ) from None
        yield sandbox


async def _listed(sandbox: Sandbox, command: str) -> list[str]:
    """Returns the paths that git names. It names none once the agent has removed `.git`."""
    if sandbox.closed:
        raise SandboxError("The sandbox ended before its files could be copied.")
    said = await sandbox.query(command, sandbox.root, timeout_s=_GIT_S) or b""
    return [str(sandbox.root / path) for path in os.fsdecode(said).split("\0") if path]
