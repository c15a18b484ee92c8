"""An agent at work, and the subagents that it starts. Every host runs its agents as these."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from greenroom.agents.agent import Agent
from greenroom.agents.problems import did_you_mean, listed
from greenroom.agents.values import COLORS
from greenroom.errors import GreenroomError
from greenroom.policy.names import DEFAULT, FORK
from greenroom.policy.rights import Rights
from greenroom.runtime.assembly import BuiltinTools, assemble, preloaded_skills
from greenroom.runtime.delegation import AskTool, TaskTool, unusable
from greenroom.runtime.events import BROKEN, CANCELLED, Notice, Outcome, TaskInfo
from greenroom.runtime.history import forked
from greenroom.runtime.host import Host
from greenroom.runtime.loop import Setup, end_unstarted, run_loop
from greenroom.runtime.model_choice import ModelChoice
from greenroom.runtime.tasks import Task
from greenroom.runtime.thread import Halted, Thread
from greenroom.sandbox.workspace import Workspace
from greenroom.tools.tool import Tool, ToolError

# What the `default` subagent has of its parent: the same tools, and none of its instructions.
_HANDED_DOWN = (
    *("tools", "memory", "knowledge", "sub_agents", "own_skills", "own_agents", "bundle"),
    *("vision", "redact_secrets"),
)


class RunningAgent:
    """An agent with its conversation, its rights and its place of work."""

    choice: ModelChoice
    depth = 0  # how many agents above it share its workspace

    def __init__(self, host: Host, agent: Agent, thread: Thread, rights: Rights) -> None:
        self.host = host
        self.agent = agent
        self.thread = thread
        self.rights = rights
        self.workspace = host.workspace
        self.builtins: BuiltinTools | None = None
        self._said: set[str] = set()

    @property
    def agents(self) -> Mapping[str, Agent]:
        """Those that it can delegate to, by name."""
        return {**self.host.agents, **self.agent.own_agents}

    async def run(self, timeout_s: float | None = None) -> Outcome:
        """Runs it until it answers. Its listener gets both ends of the run, come what may."""
        name, thread = self.agent.name, self.thread
        started = time.monotonic() - thread.seconds_taken
        try:
            if (kind := self.agent.kind) != "chat":
                if self.rights.ask_rules != self.agent.scope.asked:  # Its own all do.
                    thread.emit(Notice(f"Ask rules do not bind what a {kind} agent does itself."))
                return await self.host.run_external(self.agent, thread, self.assemble)
        except GreenroomError as error:
            return end_unstarted(name, thread, Outcome("error", "", str(error)))
        try:
            async with thread.running(timeout_s):  # The time limit covers connecting too.
                setup = await self.assemble()
        except Halted as halt:
            return end_unstarted(name, thread, halt.outcome())
        except GreenroomError as error:
            return end_unstarted(name, thread, Outcome("error", "", str(error)))
        except BaseException as error:
            cancelled = isinstance(error, asyncio.CancelledError)
            end_unstarted(name, thread, CANCELLED if cancelled else BROKEN)
            raise
        thread.seconds_taken = time.monotonic() - started
        return await run_loop(setup, thread, timeout_s)

    async def assemble(self, more_tools: Sequence[Tool[Any]] = (), **options: Any) -> Setup:
        """Makes it ready for one run, with the tools by which it delegates."""
        agent, tasks = self.agent, self.host.tasks
        tools = list(more_tools)
        if agent.has_workspace and self.depth < self.host.max_depth:
            tools.append(TaskTool(tasks, self.thread, self.rights, self.agents, self.delegate))
        asks, notices = self._ask_tools()
        tools += asks
        builtins = self.builtin_tools() if agent.has_workspace else None
        setup = await assemble(
            agent, self.host, self.thread, self.rights, self.choice, builtins, tools, **options
        )
        if notices := [*setup.notices, *notices]:
            setup = replace(setup, notices=[n for n in notices if n not in self._said])
            self._said.update(setup.notices)
        tasks.resume(self.thread)  # only now, as they get their model and rights from it
        return setup

    def builtin_tools(self) -> BuiltinTools:
        if self.builtins is None:
            network = self.host.network
            self.builtins = BuiltinTools(self.workspace, self.rights, self.thread, network)
            self.builtins.skills.on_load = partial(self.host.skill_loaded, self.thread)
            self.host.tasks.commands[self.thread.id] = self.builtins.commands
        self.builtins.skills.variables |= {
            "CLAUDE_SESSION_ID": self.host.session_id,
            "CLAUDE_EFFORT": self.agent.options.effort or "",
        }
        return self.builtins

    def skill_notes(self) -> list[str]:
        """Names the skills that it preloads in part, or not at all."""
        loaded = preloaded_skills(self.agent, self.host)
        names, notes = {skill.name for skill in loaded}, []
        if skipped := ", ".join(name for name in self.agent.skills if name not in names):
            notes.append(f"skills not preloaded (unknown or not model-invocable): {skipped}")
        if untrusted := ", ".join(skill.name for skill in loaded if not skill.trusted):
            notes.append(
                f"skills not trusted (tool grants and dynamic shell blocks disabled): {untrusted}"
            )
        return notes

    def delegate(self, name: str, description: str) -> Task:
        """Makes a subagent, which waits for its prompt. Raises `ToolError` if it cannot be had."""
        agent, tasks = self._find(name), self.host.tasks
        if reason := unusable(agent, self.rights):
            raise ToolError(f"{reason} Choose another agent, or do the work yourself.")
        colors = tasks.colors
        color = agent.color or colors.get(name, COLORS[len(colors) % len(COLORS)])
        info = TaskInfo(tasks.next_id(), name, " ".join(description.split())[:80], color=color)
        task = Subagent(self, agent, info).task
        self.host.record(agent, task)
        if name == FORK and FORK not in self.agent.sub_agents:
            task.thread.replace(forked(self.thread.messages), "fork")
        return task

    def subagent_type(self, name: str) -> Agent | None:
        """Finds the agent of that name, the two that every agent has included."""
        agent = self.agent
        if found := agent.own_agents.get(name) or self.host.agent(name):
            return found
        if name == FORK:
            # It has no mode: its parent's ceiling binds it anyway, unless the user lifted that.
            delegated: dict[str, Any] = dict.fromkeys(("background", "color", "timeout_minutes"))
            return replace(agent, name=FORK, mode=None, mcp_skipped=(), isolated=False, **delegated)
        if name == DEFAULT:
            return Agent(name=DEFAULT, **{key: getattr(agent, key) for key in _HANDED_DOWN})
        return None

    @asynccontextmanager
    async def in_place(self) -> AsyncIterator[None]:
        """Keeps its workspace in being, for itself or for a subagent that works there."""
        yield

    async def put_tools_away(self) -> None:
        """Ends its tasks and its background commands."""
        await self.host.tasks.stop(self.host.tasks.children(self.thread))
        builtins, self.builtins = self.builtins, None
        if builtins:
            await builtins.aclose()

    def _ask_tools(self) -> tuple[list[Tool[Any]], list[str]]:
        tools: list[Tool[Any]] = []
        notices = []
        for slug in self.agent.sub_agents:
            try:
                other = self._find(slug)
                if any(link.name == other.name for link in self.rights.lineage):
                    raise ToolError("it is already at work above this agent.")
                tools.append(AskTool(self.host.tasks, self.thread, slug, other, self.delegate))
            except (ToolError, GreenroomError) as error:
                notices.append(f"ask_{slug} is left out: {error}")
        return tools, notices

    def _find(self, name: str) -> Agent:
        if agent := self.subagent_type(name):
            return agent
        usable = set(filter(self.rights.may_delegate_to, (DEFAULT, FORK, *self.agents)))
        hint = did_you_mean(name, sorted(usable), clause=True) or "."
        raise ToolError(f"No agent is named {name!r}{hint} Available: {listed(usable)}")


class Subagent(RunningAgent):
    """An agent that works on a task for its parent, and within its parent's rights."""

    def __init__(self, parent: RunningAgent, agent: Agent, info: TaskInfo) -> None:
        host = parent.host
        if agent.has_workspace and parent.agent.has_workspace:
            self.depth = parent.depth + 1
            if not agent.options.effort:
                effort = parent.agent.options.effort
                agent = replace(agent, options=replace(agent.options, effort=effort))
        self.task = host.tasks.add(info, parent.thread, self._work)
        super().__init__(host, agent, self.task.thread, self._rights_under(parent, agent, None))
        if not agent.color:
            host.tasks.colors.setdefault(info.type, info.color)
        self._parent = parent
        self._worktree = host.worktree(self.task) if agent.isolated else None

    async def assemble(self, more_tools: Sequence[Tool[Any]] = (), **options: Any) -> Setup:
        own = None if self.agent.name == FORK else await self.host.model(self.agent, self.thread)
        self.choice = own or self._parent.choice
        return await super().assemble(more_tools, **options)

    @asynccontextmanager
    async def in_place(self) -> AsyncIterator[None]:
        parent = self._parent
        async with parent.in_place(), AsyncExitStack() as stack:
            own = None
            if self._worktree:
                own = await stack.enter_async_context(
                    self._worktree.occupied(parent.workspace.root)
                )
            self.workspace = own or parent.workspace
            # Its rights are kept while nothing moves, since they hold what the user approved.
            moved = self._rights_under(parent, self.agent, own)
            if (moved.parent, moved.worktree) != (self.rights.parent, self.rights.worktree):
                self.rights = moved
            yield

    async def _work(self, task: Task) -> Outcome:
        await self.host.admit(self.agent, self.thread)
        async with self.in_place():
            requested, mode = self.agent.mode, self.rights.mode
            if requested and requested.rank > mode.rank:
                task.note(f"permission mode clamped from {requested} to {mode}")
            if self.agent.isolated and not self._worktree:
                task.note("this host makes no worktrees, so it shares the workspace")
            task.note(*self.skill_notes())
            try:
                async with task.watched(self.agent.timeout_minutes):
                    return await self.run()
            finally:
                await self.put_tools_away()  # before it leaves, as its own tasks may work there

    @staticmethod
    def _rights_under(parent: RunningAgent, agent: Agent, worktree: Workspace | None) -> Rights:
        root = worktree.root if worktree else None
        return parent.rights.child(agent.name, agent.scope, agent.mode, root)
