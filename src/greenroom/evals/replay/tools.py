"""Which tools a replay answers for, which it lets act, and what stands in for an MCP server."""

from collections.abc import Awaitable, Callable
from typing import Any

from greenroom.agents.mcp_server import McpServer
from greenroom.evals.replay.steps import present
from greenroom.evals.replay.store import Document
from greenroom.policy.actions import External
from greenroom.tools.fetch import WebFetch
from greenroom.tools.function import FunctionTool
from greenroom.tools.mcp.connection import McpConnection
from greenroom.tools.mcp.tool import ListedTool, McpTool
from greenroom.tools.own.current_time import CurrentTime
from greenroom.tools.own.dashboard import PlatformDashboard
from greenroom.tools.own.http import HttpRequestTool
from greenroom.tools.own.memory import Recall, Remember
from greenroom.tools.tool import CallContext, Tool, ToolError, ToolOutput, ToolWrapper
from greenroom.tools.workspace.base import WorkspaceTool

# Memory is among them because cases share it, so what one recalls depends on which ran before.
_OUTSIDE = (
    *(HttpRequestTool, McpTool, WebFetch, FunctionTool),
    *(CurrentTime, Recall, Remember, PlatformDashboard),
)

Exchange = Callable[[Tool[Any], Any, CallContext], Awaitable[ToolOutput]]


class Exchanged(ToolWrapper):
    """Hands each call to a conversation, which records it or answers it."""

    def __init__(self, tool: Tool[Any], exchange: Exchange) -> None:
        super().__init__(tool)
        self._exchange = exchange

    async def run(self, args: Any, context: CallContext) -> ToolOutput:
        return await self._exchange(self.tool, args, context)


def reaches_outside(tool: Tool[Any]) -> bool:
    return isinstance(_innermost(tool), _OUTSIDE)


def works_on_files(tool: Tool[Any]) -> bool:
    return isinstance(_innermost(tool), WorkspaceTool)


def sent_with(tool: Tool[Any], context: CallContext) -> dict[str, str]:
    """Returns what a call's result depends on, apart from the model's arguments."""
    inner = _innermost(tool)
    return {
        "route": inner.route if isinstance(inner, HttpRequestTool) else "",
        "user": (context.user or "") if inner.needs_user else "",
    }


def _innermost(tool: Tool[Any]) -> Tool[Any]:
    return _innermost(tool.tool) if isinstance(tool, ToolWrapper) else tool


async def output_of(tool: Tool[Any], args: Any, context: CallContext) -> ToolOutput:
    """Runs a tool. Its failure is an output too, as the model reads both alike."""
    try:
        return await tool.run(args, context)
    except Exception as error:
        return ToolOutput.of_error(tool.spec.name, error)


def server_document(server: McpConnection) -> Document:
    tools = {
        tool.spec.name: {"description": tool.spec.description, "parameters": tool.spec.parameters}
        | present(read_only=tool.action({}) == External(read_only=True))
        for tool in server.tools
    }
    return present(instructions=server.instructions, offers=tools)


def recorded_server(server: McpServer, document: Document) -> McpConnection:
    """Makes a server that offers what was recorded, and never connects."""

    async def unreachable(arguments: dict[str, Any]) -> ToolOutput:
        raise ToolError("a replay reaches no MCP server.")

    connection = McpConnection(server)
    connection.state = "connected"
    connection.instructions = document.get("instructions", "")
    for name, tool in document.get("offers", {}).items():
        listed = ListedTool(name, tool["description"], tool["parameters"], "read_only" in tool)
        connection.tools.append(McpTool(name, listed, server.name, unreachable))
    return connection
