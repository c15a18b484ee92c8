"""One call's sandbox, from the fetch of its repository to the push of its changes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from greenroom.agents.instructions import FILE_NAME, Instructions, read_instructions
from greenroom.agents.problems import Problem
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.errors import GreenroomError
from greenroom.policy.actions import Action, Allow, Command, Edit, LoadSkill
from greenroom.runtime.call import CallWorkspace
from greenroom.runtime.events import Notice, Outcome
from greenroom.runtime.sandboxes.network import Network
from greenroom.runtime.sandboxes.repository import (
    NO_SETTINGS,
    access_for,
    check_repo,
    commit_message,
    facts,
)
from greenroom.runtime.sandboxes.setup import (
    INSTALLING,
    SetupCache,
    SetupFailed,
    allow_installing,
    setup_key,
)
from greenroom.runtime.services import Services
from greenroom.runtime.thread import Thread
from greenroom.sandbox import backends
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.lazy import LazySandbox
from greenroom.sandbox.limits import job_limits
from greenroom.sandbox.plan import Bridge, Mount
from greenroom.sandbox.repositories.cache import CloneCache
from greenroom.sandbox.repositories.changes import Changes
from greenroom.sandbox.repositories.tracked import TrackedWorkspace
from greenroom.sandbox.repositories.urls import RepositoryError
from greenroom.sandbox.sandbox import File, Files, Sandbox
from greenroom.sandbox.work_folder import WorkFolder, remove_abandoned
from greenroom.text import counted
from greenroom.tools.workspace.background import BackgroundCommands

_MOST_NOTICES = 20
_FINISH_S = 1800


class WorkspaceTooLarge(GreenroomError):
    """The sandbox was ended, as its files took too much of the disk."""


class Sandboxes:
    """What the sandboxes of one process share: their places, and the caches in `folder`."""

    def __init__(self, services: Services, folder: Path) -> None:
        self.services = services
        self.places = asyncio.Semaphore(services.limits.sandboxes)
        self.clones = CloneCache(folder / "repositories")
        self.setups = SetupCache(folder / "setups")
        self._workspaces = folder / "workspaces"
        self._clearing: asyncio.Task[None] | None = None

    def new_folder(self) -> WorkFolder:
        if self._clearing is None or self._clearing.done():
            self._clearing = asyncio.create_task(remove_abandoned(self._workspaces))
        return WorkFolder(self._workspaces)

    async def aclose(self) -> None:
        if self._clearing:
            await self._clearing


class CallSandbox(LazySandbox):
    """Starts as the agent's `sandbox` and the call's workspace say, and ends the call if it cannot.

    A run calls `begin` before its first model call, and `finish` after its last.
    """

    def __init__(
        self, shared: Sandboxes, bundle: Bundle, env: Env, given: CallWorkspace, thread: Thread
    ) -> None:
        super().__init__()
        self.settings = bundle.spec.sandbox_settings or NO_SETTINGS
        self.bundle, self._shared, self._env = bundle, shared, env
        self._given, self._thread = given, thread
        # Whether it is the workspace of a job. One whose agents have no files has none.
        self._is_job = bool(given.job) and any(
            b.spec.sandbox or b.spec.harness for b in bundle.walk()
        )
        # What a harness adds, before the sandbox starts.
        self.mounts: list[Mount] = []
        self.bridges: list[Bridge] = []
        self.told: list[Callable[[str], None]] = []  # Each hears of the hosts that are refused.
        self._said: set[str] = set()
        self._fetching: asyncio.Task[TrackedWorkspace] | None = None
        self._starting: asyncio.Task[Sandbox] | None = None
        self._launched: Sandbox | None = None  # from before it is set up

    @cached_property
    def held(self) -> AsyncExitStack:
        """What ends with it."""
        return AsyncExitStack()

    @cached_property
    def network(self) -> Network:
        return Network(self.settings.network, self._shared.services.outbound.guard, self._refused)

    @property
    def unavailable(self) -> bool:
        """Whether it failed for a cause that lies with this machine, and not with the agent."""
        own = (SetupFailed, RepositoryError, WorkspaceTooLarge)
        return self.failure is not None and not isinstance(self.failure, own)

    async def begin(self) -> None:
        """Fetches the repository. It waits for the sandbox only if there is a `setup` to run."""
        if self.settings.repos or self._is_job:
            await self.tracked()
            await self.save()  # A job that goes on must find the commit that it started from.
        if self.settings.setup:
            await self.open()

    async def tracked(self) -> TrackedWorkspace:
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return await asyncio.shield(self._fetching)

    async def instructions(self, folder: Path) -> tuple[list[Instructions], list[str]]:
        """Reads a folder's AGENTS.md as it was before the change that the agent works on."""
        root, problems = self.root, list[Problem]()

        async def read(path: Path) -> tuple[Path, str] | None:
            inside = path.is_relative_to(root)
            data = await self._read_at_base(str(path.relative_to(root))) if inside else None
            return None if data is None else (path, data.decode("utf-8-sig", "replace"))

        found = await read_instructions(root / folder / FILE_NAME, root, read, problems)
        return [found] if found else [], list(map(str, problems))

    async def _read_at_base(self, path: str) -> bytes | None:
        if file := self._given.base.get(path):
            return file.data
        if not (self.settings.repos or self._is_job):
            return None
        tracked = await self.tracked()
        if tracked.repo:
            return await tracked.read(path)
        return File.of(tracked.files[path]).data if self._is_job and path in tracked.files else None

    @property
    def attachments(self) -> str:
        """The folder for a caller's files. In a repository they must never become a change."""
        in_repo = self._fetched and self._fetched.repo
        return ".git/attachments" if in_repo else "attachments"

    async def facts(self) -> list[str]:
        """Returns what the agent should know of its sandbox, a sentence at a time."""
        tracked = await self.tracked() if self.settings.repos else None
        return facts(self.settings, tracked, as_job=bool(self._given.job or self._given.in_test))

    async def open(self) -> Sandbox:
        try:
            self._check_size()
            return await super().open()
        except GreenroomError as error:
            self._thread.halt("error", str(error))
            raise

    async def save(self) -> None:
        """Stores a job's changes. If it cannot, the run ends: a later step could outlive them."""
        try:
            self._check_size()
            if self._is_job and self._given.store:
                await (await self.tracked()).save()
        except GreenroomError as error:
            self._thread.halt("error", str(error))
            raise

    @asynccontextmanager
    async def saving(
        self, commands: BackgroundCommands, action: Action, allow: Allow
    ) -> AsyncIterator[None]:
        """Surrounds a tool call, and saves after one that may have written or shown a write."""
        writes = isinstance(action, Edit | Command | LoadSkill)
        cancelled = False
        try:
            yield
        except asyncio.CancelledError:
            cancelled = True
            raise
        finally:
            if (writes or commands) and self.started and not cancelled:
                await self.save()

    async def finish(self, outcome: Outcome) -> tuple[Outcome, Changes | None]:
        """Saves and pushes. Returns the outcome that then stands, and a job's changes."""
        changes = None
        if not (self._fetching or self._loads or self._is_job):
            return outcome, None
        try:
            async with asyncio.timeout(_FINISH_S):
                await self._stop_starting()
                self._check_size()
                if changes := await self._last_save(outcome):
                    changes = replace(changes, branch=await self._push(outcome, changes))
        except (GreenroomError, OSError) as error:
            cause = str(error) or "Saving and pushing its changes took too long."
            earlier = [outcome.reason] if outcome.status == "error" else []
            reason = " ".join(dict.fromkeys([*earlier, cause]))
            outcome = replace(outcome, status="error", reason=reason, limit=None)
            changes = changes or await self._saved_changes()
        return outcome, changes if self._is_job or outcome.needs_approval else None

    async def aclose(self) -> None:
        self._closed = True
        if not (self._fetching or self._starting or "held" in vars(self)):  # as in most calls
            return
        async with self.held:
            await self._stop_starting()
            await super().aclose()
            if self._fetching:
                self._fetching.cancel()
                await asyncio.wait([self._fetching])
                if tracked := self._fetched:
                    await tracked.aclose()

    @property
    def _half_started(self) -> bool:
        """Whether its start is under way, or has failed."""
        return self._starting is not None and not self.started

    @property
    def _fetched(self) -> TrackedWorkspace | None:
        task = self._fetching
        ended_well = task and task.done() and not task.cancelled() and not task.exception()
        return task.result() if task and ended_well else None

    async def _fetch(self) -> TrackedWorkspace:
        given, shared = self._given, self._shared
        url = check_repo(self.bundle, given.repo, has_files=bool(given.files))
        return await TrackedWorkspace.open(
            shared.clones,
            store=given.store,
            files={} if given.script else given.files,
            access=access_for(self.settings, shared.services.of(self.bundle.agent_id)),
            url=url,
            ref=given.repo.ref,
            base=given.repo.base,
            note=self._notice,
        )

    async def _start(self) -> Sandbox:
        # A task of its own, as a tool call that is cancelled must not leave it half set up.
        self._starting = self._starting or asyncio.create_task(self._build())
        await asyncio.wait([self._starting])
        if self._starting.cancelled():
            raise SandboxError("The run ended before its sandbox was ready.")
        return self._starting.result()

    async def _stop_starting(self) -> None:
        if self._starting and not self.started:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)

    async def _build(self) -> Sandbox:
        given, settings, shared = self._given, self.settings, self._shared
        if not self.bundle.spec.harness:  # which has waited for a place of its own kind
            await self.held.enter_async_context(shared.places)
        tracked = await self.tracked()
        files = given.files if given.script else tracked.files
        installs = bool(settings.setup or settings.network)
        folder = shared.new_folder() if tracked.repo or given.job or installs else None
        if folder:
            self.held.push_async_callback(folder.aclose)
            if tracked.repo:
                await tracked.checkout(folder.workspace)
        async with AsyncExitStack() as stack:
            setup = None
            if folder and settings.setup:
                start = [tracked.repo, tracked.commit, tracked.base, given.script]
                key = setup_key(self.bundle.slug, self._env, settings, start, files)
                turn = shared.setups.turn(key, settings.setup, folder)
                setup = await stack.enter_async_context(turn)
            sandbox = await self._launch(files, folder, setup.mounts if setup else [], installs)
            if given.script:
                await _run_script(sandbox, given.script)
            if installs:
                await allow_installing(sandbox)
            if setup:
                await setup.perform(sandbox)
        if given.store or given.job or (given.in_test and settings.push):
            await tracked.start(sandbox, set_up=bool(setup))
        if given.job and settings.push:
            await tracked.catch_up(given.job)
        return sandbox

    async def _launch(
        self, files: Files, folder: WorkFolder | None, mounts: list[Mount], installs: bool
    ) -> Sandbox:
        spec, bridges, variables = self.bundle.spec, self.bridges, dict[str, str]()
        if spec.sandbox:
            bridges = self.network.bridges(bridges)
            variables = self.network.variables() | (INSTALLING if installs else {})
        sandbox = await backends.open_sandbox(
            files,
            limits=job_limits() if folder or self.bridges else None,
            mounts=[*self.mounts, *mounts],
            env=variables,
            bridges=bridges,
            folder=folder,
        )
        self._launched = await self.held.enter_async_context(sandbox)
        if spec.sandbox and self.network.files:
            await sandbox.place(self.network.files)
        return sandbox

    def _check_size(self) -> None:
        if self._launched and self._launched.outgrown:
            self.failure = WorkspaceTooLarge(f"The sandbox was ended: {self._launched.outgrown}.")
            raise self.failure

    async def _last_save(self, outcome: Outcome) -> Changes | None:
        given = self._given
        if self._fetching and not self._fetched:  # The outcome already says why.
            return None
        if self._is_job or (given.in_test and self.settings.push and self.started):
            if self._half_started:
                return await self._saved_changes()
            changes = await (await self.tracked()).changes()
            if changes.diff is None:
                self._notice("The diff is left out, as it is too large.")
            return changes
        if given.store and outcome.needs_approval and (self._fetching or self._loads):
            if self._loads:  # which may be the caller's attachments
                await self.open()
            return await (await self.tracked()).changes()
        return None

    async def _saved_changes(self) -> Changes | None:
        """Tells the changes from the store alone, for when the sandbox is lost."""
        if self._is_job and self._given.store:
            with suppress(GreenroomError, OSError):
                async with aclosing(await self._fetch()) as tracked:
                    return await tracked.changes()
        return None

    async def _push(self, outcome: Outcome, changes: Changes) -> str:
        job, waits = self._given.job, outcome.status == "waiting"
        if not (self.settings.push and changes.repo) or waits or self._half_started:
            return ""
        if self._env == "prod" and job:
            message = commit_message(self._thread.messages, self.bundle.slug, job)
            if self._thread.store:  # It never returns for a job that is cancelled, or another's.
                await self._thread.store()
            return await (await self.tracked()).push(job, message, self)
        if changes.paths:
            self._notice(
                f"In production, its changes to {counted(len(changes.paths), 'file')} would be "
                f"pushed to the branch greenroom/{job or 'JOB'} of {changes.repo}."
            )
        return ""

    def _refused(self, text: str) -> None:
        if sandbox := self._launched:
            sandbox.tell(text)
        for tell in self.told:
            tell(text)
        if len(self._said) < _MOST_NOTICES:
            self._notice(text)

    def _notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._thread.emit(Notice(text))


async def _run_script(sandbox: Sandbox, script: str) -> None:
    done = await sandbox.run("bash -es", stdin=script.encode(), merge_stderr=True)
    if done.exit_code:
        raise SetupFailed(f"The workspace cannot be prepared: {done.stdout.strip()[-1000:]}")
