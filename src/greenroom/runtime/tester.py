"""What a test puts around a call, in place of the world outside the agent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from greenroom.runtime.approvals import Approval, ApprovalRequest
from greenroom.tools.tool import Tool

if TYPE_CHECKING:
    from greenroom.agents.agent import Agent
    from greenroom.tools.mcp.connection import McpConnection


class Tester(Protocol):
    """Stands in for tools and for the person who approves, for an agent and its subagents."""

    async def connected(self, servers: "Sequence[McpConnection]") -> None:
        """Sees an agent's MCP servers before it starts. A `GreenroomError` keeps it from that."""

    def tool(self, tool: Tool[Any], agent: "Agent") -> Tool[Any]:
        """Returns the tool that the agent gets in its place."""

    async def approve(self, request: ApprovalRequest) -> Approval:
        """Answers for a call that needs approval."""
