"""The one way to run a bundle of any kind."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self

from greenroom.agents.file_store import FileStore, MemoryFiles
from greenroom.agents.spec.advice import bundle_warnings
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.errors import GreenroomError
from greenroom.folders import cache_dir
from greenroom.models.messages import AssistantMessage, Message, ToolResult, UserMessage
from greenroom.policy.end_users import EndUser, believed_name
from greenroom.runtime.budget import Budget
from greenroom.runtime.call import Answer, Call, CallWorkspace, Durability, ExternalRun
from greenroom.runtime.dlp.rules import DlpSource, default_dlp
from greenroom.runtime.events import CANCELLED, Listener, Outcome
from greenroom.runtime.loop import end_unstarted
from greenroom.runtime.resuming import resume
from greenroom.runtime.sandboxes.call_sandbox import CallSandbox, Sandboxes
from greenroom.runtime.served.host import CalledAgent, ServedHost, Serving
from greenroom.runtime.served.knowledge import FrozenKnowledge
from greenroom.runtime.served.prepared import MemoryStore, PreparedBundles
from greenroom.runtime.services import Access, Limits, Services, Vault
from greenroom.runtime.thread import Thread

if TYPE_CHECKING:
    from greenroom.runtime.harness.job import HarnessSandbox

_OUTCOME = [field.name for field in fields(Outcome)]


class Runner:
    """One for a process. It keeps connections open and bundles prepared until it is closed."""

    def __init__(
        self,
        vault: Vault,
        *,
        allow_hosts: Iterable[str] = (),
        limits: Limits | None = None,
        memory: MemoryStore | None = None,
        access_of: Callable[[str], Access] | None = None,
        dlp: DlpSource = default_dlp,
        open_budget: Callable[[str, str, EndUser | None], Budget | None] = lambda *whose: None,
        files: FileStore | None = None,
        cache: Path | None = None,  # for clones, results of `setup`, workspaces and indexes
    ) -> None:
        self.services = services = Services(vault, limits, allow_hosts, access_of)
        self.open_budget = open_budget
        self.files = files or MemoryFiles()
        self._dlp = dlp
        self._jobs = asyncio.Semaphore(services.limits.jobs)
        self.knowledge = FrozenKnowledge(self.files, (cache or cache_dir()) / "knowledge")
        self._prepared = PreparedBundles(services, memory, self.knowledge)
        self._sandboxes = sandboxes = Sandboxes(services, cache or cache_dir() / "sandboxes")
        self._serving = Serving(services, self._prepared, self.files, sandboxes, self.run_external)
        self._imported: set[str] = set()

    async def run(
        self, bundle: Bundle, env: Env, call: Call, listener: Listener | None = None
    ) -> Answer:
        """Runs a bundle's agent on one call.

        A failure is an `Answer` too. Cancelling it cancels its tools and subagents.
        """
        thread = _CallThread(listener or (lambda event: None), call.messages, call.durability)
        thread.user = believed_name(call.user)
        # Anybody may write a case's user, so a test must not use up that user's rate.
        counted = None if call.workspace.in_test else call.user
        thread.budget = self.open_budget(bundle.agent_id, call.caller, counted)
        host = ServedHost(self._serving, bundle, env, call, thread)
        try:
            outcome = await self._run(host, bundle, thread)
            outcome, changes = await host.sandbox.finish(outcome)
        finally:
            await host.aclose()
        ended = {key: getattr(outcome, key) for key in _OUTCOME}
        return Answer(**ended, added=tuple(thread.added), changes=changes)

    def sandbox(
        self, bundle: Bundle, env: Env, workspace: CallWorkspace, thread: Thread
    ) -> CallSandbox:
        """Makes a sandbox as a call to the bundle would have it. Close it, or use `async with`."""
        return CallSandbox(self._sandboxes, bundle, env, workspace, thread)

    async def run_external(
        self, run: ExternalRun, shared: "HarnessSandbox | None" = None
    ) -> Outcome:
        """Runs a harness or a remote agent. A harness that is given no sandbox gets its own."""
        bundle, remote = run.bundle, run.bundle.spec.remote
        services = self.services.of(bundle.agent_id)
        try:
            await self._import("remote.exchange" if remote else "harness.job")
        except asyncio.CancelledError:
            end_unstarted(bundle.slug, run.thread, CANCELLED)
            raise
        if remote:
            from greenroom.runtime.remote.exchange import RemoteRun

            # By `env`, never `model_env`: a remote agent is tested at its stage address.
            return await RemoteRun(run, remote.at(run.env), services, self._dlp).run()
        from greenroom.runtime.harness.job import HarnessRun

        if shared:
            return await HarnessRun(run, services, shared).run(self._jobs)
        async with self.sandbox(bundle, run.env, run.call.workspace, run.thread) as own:
            place = await self._hold_clis(own, [bundle])
            return await HarnessRun(run, services, place).run(self._jobs)

    async def warnings(self, bundle: Bundle, env: Env) -> list[str]:
        """Returns all that a deploy should say. It may ask a provider for its list of models."""
        self.knowledge.prepare(bundle)  # so that the first call need not wait for its index
        warnings = bundle_warnings(bundle, env)
        for each in bundle.walk():
            within = "" if each is bundle else f"Subagent '{each.slug}': "
            try:
                warnings += [within + text for text in await self._own_warnings(each, env)]
            except GreenroomError as error:
                warnings.append(f"{within}{error}")
        return warnings

    async def aclose(self) -> None:
        await self._sandboxes.aclose()
        await self._prepared.aclose()
        await self.knowledge.indexes.aclose()
        await self.services.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _run(self, host: ServedHost, bundle: Bundle, thread: Thread) -> Outcome:
        try:
            working_there = bundle.walk() if bundle.spec.sandbox else [bundle]
            if harnesses := [each for each in working_there if each.spec.harness]:
                host.with_clis = await self._hold_clis(host.sandbox, harnesses)
            agent = CalledAgent(host, await host.prepared(bundle), thread)
            await host.admit(agent.agent, thread)
        except GreenroomError as error:
            return end_unstarted(bundle.slug, thread, Outcome("error", "", str(error)))
        except asyncio.CancelledError:
            end_unstarted(bundle.slug, thread, CANCELLED)
            raise
        earlier = host.call.durability.earlier if host.call.durability else ()
        limit_s, follow_up = host.call.timeout_s or self.services.limits.run_s, host.call.follow_up
        try:
            if ended := resume(agent, earlier) if earlier else None:
                outcome = end_unstarted(bundle.slug, thread, ended)
            else:
                outcome = await agent.run(limit_s)
            while follow_up and (messages := await follow_up(outcome)):
                thread.add_results([each for each in messages if isinstance(each, ToolResult)])
                for message in (each for each in messages if isinstance(each, UserMessage)):
                    thread.add(message)
                outcome = await agent.run(limit_s)
        finally:
            await agent.put_tools_away()
        await host.collect()
        # Like a model that is down, a sandbox that cannot start says nothing about the agent.
        return replace(outcome, failure="unavailable") if host.sandbox.unavailable else outcome

    async def _hold_clis(self, sandbox: CallSandbox, harnesses: list[Bundle]) -> "HarnessSandbox":
        await self._import("harness.job")
        from greenroom.runtime.harness.job import hold_clis

        return await hold_clis(sandbox, harnesses)

    async def _import(self, module: str) -> None:
        """Imports the code of harnesses or of remote agents on first use, off the loop."""
        if module not in self._imported:
            await asyncio.to_thread(import_module, f"greenroom.runtime.{module}")
            self._imported.add(module)

    async def _own_warnings(self, bundle: Bundle, env: Env) -> list[str]:
        if bundle.is_mock(env) or bundle.spec.remote:
            return []
        if bundle.spec.harness:
            from greenroom.runtime.harness.install import missing
            from greenroom.runtime.harness.settings import cli_of, unhonoured

            return [*filter(None, [missing(cli_of(bundle))]), *unhonoured(bundle, env)]
        if bundle.spec.sandbox:
            from greenroom.sandbox.backends import open_sandbox

            await (await open_sandbox()).aclose()  # Its error says what is missing.
        if light := (await self._prepared.get(bundle, env, env)).choice.light:
            await light.settle()
        return [light.warning] if light and light.warning else []


class _CallThread(Thread):
    """Keeps what is added apart from the history, which compaction may rewrite."""

    def __init__(
        self, listener: Listener, messages: Iterable[Message], durability: Durability | None
    ) -> None:
        super().__init__(listener, messages)
        self.added: list[Message] = []
        if durability:
            self.store = partial(self._store, durability)
            self.seconds_taken = durability.seconds_taken

    async def _store(self, durability: Durability) -> None:
        for message in await durability.store():
            self.receive(message)

    def add(self, message: UserMessage | AssistantMessage) -> None:
        self.added.append(message)
        super().add(message)

    def add_results(self, results: list[ToolResult]) -> None:
        self.added += results
        super().add_results(results)
