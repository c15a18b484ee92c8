"""The host: all that differs between a terminal and a server, for an agent and its subagents."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from greenroom.agents.agent import Agent
from greenroom.agents.instructions import Instructions
from greenroom.agents.skill import Skill
from greenroom.policy.rights import Policy
from greenroom.runtime.approvals import Approvals
from greenroom.runtime.compaction import SummaryHooks
from greenroom.runtime.events import Outcome
from greenroom.runtime.loop import Setup
from greenroom.runtime.model_choice import ModelChoice
from greenroom.runtime.tasks import Task, Tasks
from greenroom.runtime.thread import Thread
from greenroom.runtime.toolbox import Surround, ToolHooks
from greenroom.sandbox.workspace import Workspace
from greenroom.tools.tool import Tool
from greenroom.tools.workspace.background import BackgroundCommands

if TYPE_CHECKING:
    from greenroom.policy.addresses import AddressGuard
    from greenroom.runtime.recorder import Recorder
    from greenroom.runtime.tester import Tester
    from greenroom.tools.mcp.connection import McpConnection

Equipment = tuple[list[Tool[Any]], list["McpConnection"], list[str]]


class RunHooks(ToolHooks, SummaryHooks, Protocol):
    async def stop(self, answer: str) -> None:
        """Runs after an answer. It may send the agent back to work, by mail to its thread."""


class Worktree(Protocol):
    def occupied(self, root: Path) -> AbstractAsyncContextManager[Workspace | None]:
        """Gives a checkout of `root` for as long as it is used, or None if none can be made."""


class Host(ABC):
    """Provides what an agent's file only names, and the place where the agent works."""

    policy: Policy
    approvals: Approvals
    tasks: Tasks
    workspace: Workspace
    skills: Mapping[str, Skill]
    agents: Mapping[str, Agent]
    max_depth: int  # of delegation with `Task`

    session_id: str = ""
    offers_tools: bool = True
    tester: "Tester | None" = None
    recorder: "Recorder | None" = None

    @property
    def network(self) -> "AddressGuard | None":
        """What bounds `WebFetch`. With None it reaches whatever this machine does."""
        return None

    async def facts(self) -> list[str]:
        """Returns what the prompt is to say of the workspace, beyond where it is."""
        return []

    def agent(self, name: str) -> Agent | None:
        """Finds an agent to delegate to. Raises `GreenroomError` if its file is unusable."""
        return self.agents.get(name)

    @abstractmethod
    async def instructions(self, folder: Path) -> tuple[list[Instructions], list[str]]:
        """Returns the AGENTS.md files of a folder of the workspace, and notices of what they lack.

        Those of `.` go into the system prompt.
        """

    @abstractmethod
    async def model(self, agent: Agent, thread: Thread) -> ModelChoice | None:
        """Chooses the agent's model. None leaves a subagent on its parent's."""

    @abstractmethod
    async def tools(self, agent: Agent, thread: Thread, cwd: Path) -> Equipment:
        """Returns the agent's own tools, its MCP servers, and notices of what it lacks."""

    @abstractmethod
    async def run_external(
        self, agent: Agent, thread: Thread, assemble: Callable[[], Awaitable[Setup]]
    ) -> Outcome:
        """Runs a harness or a remote agent, which has a loop of its own."""

    async def admit(self, agent: Agent, thread: Thread) -> None:  # noqa: B027
        """Gives a subagent its budget. Raises `GreenroomError` if it may not run now."""

    def record(self, agent: Agent, task: Task) -> None:  # noqa: B027
        """Notes a new subagent in the event log."""

    def hooks(self, agent: Agent, thread: Thread, cwd: Path) -> RunHooks | None:
        """Returns the user's hooks for one run of the agent."""
        return None

    def skill_loaded(self, thread: Thread, skill: Skill) -> None:  # noqa: B027
        """Takes up the hooks of a skill that an agent has loaded."""

    def surround(self, cwd: Path, commands: BackgroundCommands | None) -> Surround | None:
        """Returns what stands around each tool call of an agent that works there."""
        return None

    def worktree(self, task: Task) -> Worktree | None:
        """Returns the place of an isolated task, if this host has such places."""
        return None
