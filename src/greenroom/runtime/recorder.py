"""The seam at which a test records what its agents exchange with the world, or replays it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from greenroom.agents.agent import Agent
from greenroom.models.model import Model
from greenroom.runtime.tasks import Tasks
from greenroom.runtime.thread import Thread
from greenroom.tools.tool import Tool

if TYPE_CHECKING:
    from greenroom.sandbox.sandbox import Files
    from greenroom.tools.mcp.connection import McpConnection

# Connects to an agent's MCP servers. Returns them, and a notice for each that is missing.
Connect = Callable[[], Awaitable[tuple[list["McpConnection"], list[str]]]]


class RecordedConversation(Protocol):
    """Stands between one agent and its model, its tools and its mail."""

    async def model(self, own: Model, choose: Callable[[], Awaitable[Model]]) -> Model:
        """Wraps the model that `choose` gives. A replay never calls that."""

    def tool(self, tool: Tool[Any]) -> Tool[Any]:
        """Wraps a tool, if its result could be another on another day."""

    def skill_shell(self, shell: Tool[Any]) -> Tool[Any]:
        """Wraps the tool that runs the shell blocks of skills."""

    async def read_mail(self) -> None:
        """Adds to the history the mail that is due before this turn."""


class Recorder(Protocol):
    """Records or replays one trial."""

    def conversation(self, agent: Agent, thread: Thread, tasks: Tasks) -> RecordedConversation: ...

    async def servers(
        self, agent: Agent, connect: Connect
    ) -> tuple[list["McpConnection"], list[str]]:
        """Returns the agent's MCP servers. A replay never calls `connect`."""

    def commit(self) -> str:
        """Returns the commit of the repository that was recorded, or nothing for the latest."""

    def starts_with(self, files: "Files", script: str, commit: str) -> None:
        """Takes note of what the workspace holds before any agent has worked in it."""
