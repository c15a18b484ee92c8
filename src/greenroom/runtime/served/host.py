"""The host of one call to a bundle, in production or in a test."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.file_store import FileStore
from greenroom.agents.instructions import Instructions
from greenroom.agents.skill import SKILL_FOLDERS, Skill
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.schema import UNPRICED_TOKENS, Spec
from greenroom.models.messages import UserMessage
from greenroom.models.model import Options
from greenroom.policy.addresses import AddressGuard
from greenroom.policy.modes import DEFAULT_MODE, Mode
from greenroom.policy.rights import Policy, Rights
from greenroom.runtime.approvals import Approvals
from greenroom.runtime.attachments import attached_files, ingest, new_attachments, takes_files
from greenroom.runtime.budget import CostLimit
from greenroom.runtime.call import Call, ExternalRun, OutputOptions
from greenroom.runtime.events import Outcome
from greenroom.runtime.host import Equipment, Host
from greenroom.runtime.loop import Setup
from greenroom.runtime.model_choice import ModelChoice
from greenroom.runtime.running import RunningAgent
from greenroom.runtime.sandboxes.call_sandbox import CallSandbox, Sandboxes
from greenroom.runtime.served.prepared import Prepared, PreparedBundles
from greenroom.runtime.services import Services
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.runtime.toolbox import Surround
from greenroom.sandbox.lazy import LazySandbox
from greenroom.tools.tool import Tool
from greenroom.tools.workspace.background import BackgroundCommands
from greenroom.tools.workspace.coding_client import coding_client_tools

if TYPE_CHECKING:
    from greenroom.runtime.harness.job import HarnessSandbox
    from greenroom.sandbox.sandbox import Files
    from greenroom.tools.mcp.connection import McpConnection


@dataclass(frozen=True)
class Serving:
    """What the calls of one process share."""

    services: Services
    prepared: PreparedBundles
    files: FileStore
    sandboxes: Sandboxes
    run_external: Callable[[ExternalRun, "HarnessSandbox | None"], Awaitable[Outcome]]


class ServedHost(Host):
    """Gives a call's agents what their bundle froze, and one sandbox if any of them needs it."""

    max_depth = 1

    def __init__(
        self, serving: Serving, bundle: Bundle, env: Env, call: Call, thread: Thread
    ) -> None:
        self.call = call
        self.recorder, start = call.recorder, call.workspace
        if self.recorder and (commit := self.recorder.commit()):
            start = replace(start, repo=replace(start.repo, ref=commit))
        self.sandbox = CallSandbox(serving.sandboxes, bundle, env, start, thread)
        self.workspace = self.sandbox
        self.with_clis: HarnessSandbox | None = None  # if a harness may work in it
        self.approvals = Approvals(call.tester.approve if call.tester else None)
        self.tasks = Tasks(serving.services.limits.sub_agents)
        self.skills, self.agents, self.tester = {}, {}, call.tester
        self._serving, self._env, self._thread = serving, env, thread
        self._in_use: dict[str, Prepared] = {}
        self._bundles: dict[Thread, Bundle] = {}
        self._shared_servers: dict[Thread | None, Prepared] = {}

    @cached_property
    def policy(self) -> Policy:  # type: ignore[override]
        root, disk = self.workspace.root, self.workspace.disk
        return Policy(root, DEFAULT_MODE, readable=(SKILL_FOLDERS,), confined=True, disk=disk)

    @property
    def network(self) -> AddressGuard:
        return self.sandbox.network

    async def facts(self) -> list[str]:
        return await self.sandbox.facts()

    def surround(self, cwd: Path, commands: BackgroundCommands | None) -> Surround | None:
        return None if commands is None else partial(self.sandbox.saving, commands)

    async def prepared(self, bundle: Bundle | None) -> Prepared:
        assert bundle is not None
        if bundle.hash not in self._in_use:
            model_env = self.call.model_env or self._env
            prepared = await self._serving.prepared.get(bundle, self._env, model_env)
            if bundle.hash not in self._in_use:
                self._in_use[bundle.hash] = prepared
                prepared.runs += 1
                for skill in prepared.agent.own_skills.values():
                    if skill.files:
                        self.sandbox.add(partial(self._files_of, skill))
        return self._in_use[bundle.hash]

    async def instructions(self, folder: Path) -> tuple[list[Instructions], list[str]]:
        return await self.sandbox.instructions(folder)

    async def model(self, agent: Agent, thread: Thread) -> ModelChoice | None:
        inherits = agent.has_workspace and agent.model is None
        return None if inherits else (await self.prepared(agent.bundle)).choice

    async def tools(self, agent: Agent, thread: Thread, cwd: Path) -> Equipment:
        prepared = await self.prepared(agent.bundle)
        servers, notices = await self._connections(prepared)
        if self.tester:
            await self.tester.connected(servers)
        if agent.has_workspace:  # As in a session, the first agent's servers are everyone's.
            shared = self._shared_servers.get(thread.parent, prepared)
            self._shared_servers[thread] = shared
            if shared is not prepared:
                named = {each.name: each for each in (await self._connections(shared))[0]}
                for own in servers:
                    if named.setdefault(own.name, own).server != own.server:
                        notices.append(
                            f"MCP server {own.name} is left out: the first agent has another of "
                            "that name, which is shared instead."
                        )
                servers = list(named.values())
        return prepared.tools, servers, notices

    async def _connections(self, prepared: Prepared) -> "tuple[list[McpConnection], list[str]]":
        if self.recorder:
            return await self.recorder.servers(prepared.agent, prepared.connections)
        return await prepared.connections()

    async def begin(self) -> None:
        """Makes the workspace ready for the first call of a model."""
        sandbox, given = self.sandbox, self.call.workspace
        await sandbox.begin()
        if self.recorder:
            tracked = await sandbox.tracked() if sandbox.settings.repos else None
            commit = tracked.commit if tracked and tracked.repo else ""
            self.recorder.starts_with(given.files, given.script, commit)

    async def admit(self, agent: Agent, thread: Thread) -> None:
        assert agent.bundle is not None
        above = thread.parent
        known, self._bundles[thread] = thread in self._bundles, agent.bundle
        if known or (above and self._bundles[above].hash == agent.bundle.hash):
            return
        if above and thread.budget:
            resumed = thread.turns_taken > 0
            thread.budget = await thread.budget.delegate(agent.bundle.agent_id, resumed)
        if sandbox := agent.bundle.spec.sandbox_settings:
            cost = sandbox.max_cost_usd
            thread.budget = CostLimit(lambda: thread.usage, cost, UNPRICED_TOKENS, thread.budget)

    async def run_external(
        self, agent: Agent, thread: Thread, assemble: Callable[[], Awaitable[Setup]]
    ) -> Outcome:
        assert agent.bundle is not None
        call = self.call
        if thread is not self._thread:  # Only its report reaches the caller, so it may start again.
            call = Call(
                (),
                caller=call.caller,
                user=call.user,
                model_env=call.model_env,
                timeout_s=call.timeout_s,
            )
        run = ExternalRun(agent.bundle, self._env, call, thread, self.tasks, assemble)
        shares = thread is self._thread or self.sandbox.bundle.spec.sandbox
        return await self._serving.run_external(run, self.with_clis if shares else None)

    def place(self, files: "Files") -> UserMessage:
        """Puts a caller's files in the sandbox, and returns the note that tells the model."""

        async def load() -> "Files":
            return files

        self.sandbox.add(load)
        return UserMessage.of(f"Attached to the message above: {', '.join(files)}", automatic=True)

    async def collect(self) -> None:
        """Shows the caller the sandbox as the agents left it, if they have used it."""
        if self.call.workspace.collect and self.sandbox.started and not self.sandbox.failure:
            await self.call.workspace.collect(await self.sandbox.open())

    async def aclose(self) -> None:
        for prepared in self._in_use.values():
            prepared.runs -= 1
        await self.sandbox.aclose()

    async def _files_of(self, skill: Skill) -> "Files":
        tree = await self._serving.files.tree(skill.files or "")
        return {f"{skill.folder}/{path}": file for path, file in tree.items()}


class CalledAgent(RunningAgent):
    """The agent that a caller asks, with what the caller adds to it."""

    host: ServedHost

    def __init__(self, host: ServedHost, prepared: Prepared, thread: Thread) -> None:
        agent, call = prepared.agent, host.call
        if call.max_turns:
            own = agent.max_turns if agent.has_workspace else None
            agent = replace(agent, max_turns=min(call.max_turns, own or call.max_turns))
            agent = replace(agent, wrap_up=agent.wrap_up and agent.max_turns == own)
        # Most calls add nothing to a plain agent, and so share one assembly and its rights.
        adds = call.tester or call.tools or call.max_turns or call.workspace.coding_tools
        self._shared = None if adds or not prepared.is_plain else prepared
        if self._shared and self._shared.setup:
            rights = self._shared.setup.toolbox.rights
        else:
            policy = _without_files() if self._shared else host.policy
            policy.mode = agent.mode or DEFAULT_MODE
            rights = Rights.main(policy, agent.name, agent.scope, agent.mode)
        super().__init__(host, agent, thread, rights)
        self.choice = prepared.choice

    async def assemble(self, more_tools: Sequence[Tool[Any]] = (), **options: Any) -> Setup:
        agent, call, rights = self.agent, self.host.call, self.rights
        assert agent.bundle is not None
        await self.host.begin()
        takes_tools = agent.bundle.spec.takes_client_tools
        sent = {tool.name: tool for tool in call.client_tools if takes_tools}
        theirs = [tool for name, tool in sent.items() if rights.may_hand_over(name)]
        run_here = list(call.tools)
        if call.workspace.coding_tools and takes_tools:
            coding = coding_client_tools(self.workspace)
            run_here += [tool for tool in coding if rights.may_hand_over(tool.spec.name)]
        if theirs or run_here or call.files:
            self.choice = self.choice._replace(light=None)
        setup = self._shared.setup if self._shared else None
        if setup is None:
            setup = await super().assemble(callers_tools=run_here)
            if self._shared:
                self._shared.setup = setup
        if agent.kind == "chat":
            await self._take_attachments(setup)
        # A caller cannot take the place of one of the agent's own tools, even a denied one.
        taken = setup.toolbox.tools.keys() | setup.toolbox.rights.own_tools
        clashes = [
            f"The caller's {tool.name} is left out: the agent has a tool of that name."
            for tool in theirs
            if tool.name in taken
        ]
        theirs = [tool for tool in theirs if tool.name not in taken]
        # A job may go on under another bundle, or without the tools of its first caller.
        fingerprint = (setup.fingerprint or agent.bundle.hash[-16:]) + ("+" if theirs else "")
        if not (call.durability and call.durability.earlier):
            self.thread.fingerprint = fingerprint  # A caller's history has none of its own.
        return replace(
            setup,
            system="\n\n".join(filter(None, (setup.system, call.system))),
            options=_as_asked(setup.options, call.output, call.restartable, bool(theirs)),
            client_tools=theirs,
            notices=[*setup.notices, *clashes],
            fingerprint=fingerprint,
        )

    async def _take_attachments(self, setup: Setup) -> None:
        call = self.host.call
        if not (attached := new_attachments(call)):
            return
        tool = next(filter(takes_files, setup.toolbox.tools.values()), None)
        if files := list(call.files) if tool is None and self.agent.vision else attached:
            if self.agent.has_workspace and tool is None:
                placed = attached_files(files, self.host.sandbox.attachments)
                self.thread.send(self.host.place(placed))
            else:
                self.thread.send(await ingest(files, tool))


def _without_files(mode: Mode | None = None) -> Policy:
    """The policy of an agent that has no file tools, which therefore needs no call's sandbox."""
    return Policy(LazySandbox.root, mode or DEFAULT_MODE, confined=True)


def taken_client_tools(spec: Spec, names: Iterable[str]) -> list[str]:
    """Returns those of a caller's tools that the spec's agent may be offered."""
    rights = Rights.main(_without_files(spec.mode), "the agent", spec.scope)
    return [*filter(rights.may_hand_over, names)] if spec.takes_client_tools else []


def _as_asked(own: Options, asked: OutputOptions, restartable: bool, has_tools: bool) -> Options:
    return replace(
        own,
        max_output_tokens=min(
            filter(None, (own.max_output_tokens, asked.max_tokens)), default=None
        ),
        output_schema=asked.schema,
        must_call_tool=asked.must_call_tool and has_tools,
        restartable=restartable,
    )
