"""Sets of MCP connections: the session's, and each agent's own."""

import asyncio
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.mcp_server import McpServer
from greenroom.tools.tool import Tool

if TYPE_CHECKING:
    from greenroom.tools.mcp.connection import McpConnection


class Servers:
    """Starts to connect as soon as it is made."""

    def __init__(self, servers: Iterable[McpServer], cwd: Path) -> None:
        self.cwd = cwd
        self.connections = {server.name: _connection(server, cwd) for server in servers}
        self._connecting = [asyncio.create_task(c.connect()) for c in self.connections.values()]

    async def ready(self) -> None:
        """Each has connected or failed."""
        if self._connecting:
            await asyncio.wait(self._connecting)

    @property
    def tools(self) -> list[Tool[Any]]:
        return [tool for connection in self.connections.values() for tool in connection.tools]

    def failures(self, among: Collection[str] | None = None) -> list[str]:
        return [
            f"{name} (failed to connect: {connection.error})"
            for name, connection in self.connections.items()
            if connection.state == "failed" and (among is None or name in among)
        ]

    async def aclose(self) -> None:
        for task in self._connecting:
            task.cancel()
        await self.ready()
        await asyncio.gather(*(connection.aclose() for connection in self.connections.values()))


def _connection(server: McpServer, cwd: Path) -> "McpConnection":
    from greenroom.tools.mcp.connection import McpConnection  # Most sessions have no server.

    return McpConnection(server, cwd=cwd)


def sort_entries(agent: Agent, shared: Collection[str]) -> tuple[list[McpServer], list[str]]:
    """The servers that are the agent's alone, and the entries it cannot use, each with why."""
    own, skipped = [], list(agent.mcp_skipped)
    for entry in agent.mcp_servers:
        if isinstance(entry, str):
            if entry not in shared:
                skipped.append(f"{entry} (the session has no server of that name)")
        elif entry.name in shared:
            skipped.append(f"{entry.name} (shadows a session server, which is shared instead)")
        else:
            own.append(entry)
    return own, skipped


def skipped_note(skipped: list[str]) -> list[str]:
    return [f"mcp servers skipped: {', '.join(skipped)}"] if skipped else []
