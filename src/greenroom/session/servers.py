"""Sets of MCP connections: the session's, and each agent's own."""

import asyncio
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.agent import Agent
from greenroom.agents.mcp_server import McpServer
from greenroom.runtime.tasks import Task
from greenroom.text import counted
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
        """Not one that went away after it listed its tools, as the next call reaches it again."""
        return [
            f"{name} (failed to connect: {connection.error})"
            if connection.error
            else f"{name} (still connecting)"
            for name, connection in self.connections.items()
            if not _usable(connection) and (among is None or name in among)
        ]

    def counts(self) -> list[str]:
        sizes = {name: len(c.tools) for name, c in self.connections.items() if _usable(c)}
        return [f"mcp {name}: {counted(n, 'tool')}" for name, n in sizes.items()]

    async def aclose(self) -> None:
        for task in self._connecting:
            task.cancel()
        await self.ready()
        await asyncio.gather(*(connection.aclose() for connection in self.connections.values()))


class SubagentServers:
    """A subagent's own servers, from its first turn until the session ends."""

    def __init__(self, agent: Agent, session: Servers, task: Task) -> None:
        self._agent = agent
        self._session = session
        self._task = task
        self._servers: Servers | None = None

    async def tools_in(self, cwd: Path) -> list[Tool[Any]]:
        """Connects, unless it has in that folder, and puts the outcome in the task's block."""
        own, skipped = sort_entries(self._agent, self._session.connections)
        if self._servers and self._servers.cwd != cwd:  # It has a new worktree.
            await self.aclose()
        servers = self._servers = self._servers or Servers(own, cwd)
        try:
            await servers.ready()
            await self._session.ready()
        finally:
            named = [e if isinstance(e, str) else e.name for e in self._agent.mcp_servers]
            failures = [*servers.failures(), *self._session.failures(named)]
            skipped = [*self._agent.mcp_skipped, *skipped, *failures]
            self._replace_notes([*servers.counts(), *skipped_note(skipped)])
        return servers.tools

    async def aclose(self) -> None:
        servers, self._servers = self._servers, None
        if servers:
            await servers.aclose()

    def _replace_notes(self, notes: list[str]) -> None:
        earlier = self._task.info.notes
        kept = tuple(note for note in earlier if note in notes or not note.startswith("mcp "))
        if kept != earlier:
            self._task.update(notes=kept)
        self._task.note(*notes)


def _usable(connection: "McpConnection") -> bool:
    return connection.state == "connected" or bool(connection.tools)


def _connection(server: McpServer, cwd: Path) -> "McpConnection":
    from greenroom.tools.mcp.connection import McpConnection  # Most sessions have no server.

    return McpConnection(server, cwd=cwd)


def sort_entries(agent: Agent, shared: Collection[str]) -> tuple[list[McpServer], list[str]]:
    """The servers that are the agent's alone, and the entries that do not fit this session.

    Malformed and untrusted entries are in `agent.mcp_skipped`, and startup has warned of them.
    """
    own, skipped = [], []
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
