"""One MCP server, as the rest of Greenroom sees it: a state, what it offers and ways to use it."""

import asyncio
import contextvars
import importlib
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from greenroom.agents.mcp_server import McpServer
from greenroom.durations import parse_duration
from greenroom.errors import ConfigError
from greenroom.policy.mcp_names import PREFIX, exposed_name, safe_name
from greenroom.tools.mcp.tool import (
    CALL_TIMEOUT_S,
    LIST_RESOURCES,
    READ_RESOURCE,
    ListedTool,
    McpTool,
    Offer,
    SessionExpired,
)
from greenroom.tools.tool import ServerUnreachable, Tool, ToolOutput
from greenroom.tools.wrappers import Scrubbed

if TYPE_CHECKING:
    from greenroom.tools.mcp.link import Link
    from greenroom.tools.own.outbound_mcp import McpOutbound

CONNECT_TIMEOUT_VARIABLE = "GREENROOM_MCP_CONNECT_TIMEOUT"
CONNECT_TIMEOUT_S = 15.0
SHORTEST_CONNECT_S = 5.0  # a server whose calls are quick may still be slow to start

State = Literal["connecting", "connected", "failed", "closed"]


class McpConnection:
    """Reaches one server for many tasks at once, and reconnects on demand if it went away.

    A served agent's has an `outbound`, which sends its requests and stays open.
    """

    def __init__(
        self,
        server: McpServer,
        cwd: Path | None = None,
        outbound: "McpOutbound | None" = None,
    ) -> None:
        self.server = server
        self.name = server.name
        self.state: State = "connecting"
        self.error: str | None = None  # one line with no secrets, while the state is "failed"
        self.tools: list[Tool[Any]] = []  # sorted; they outlive a failure, as a call reconnects
        self.instructions = ""  # for the model
        self.offer = Offer()
        self._cwd = cwd
        self._outbound = outbound
        self._link: Link | None = None
        self._settled: asyncio.Event | None = None  # of the latest attempt to connect
        self._keepers: set[asyncio.Task[None]] = set()

    @property
    def needs_sign_in(self) -> bool:
        return self.state == "failed" and self._link is not None and self._link.needs_sign_in

    @property
    def tool_names(self) -> list[str]:
        """The server's own tools, as the model calls them."""
        return sorted(self.exposed(tool.name) for tool in self.offer.tools)

    @property
    def prompt_commands(self) -> list[str]:
        return [f"/{self.exposed(prompt.name)}" for prompt in self.offer.prompts]

    def exposed(self, name: str) -> str:
        """Returns what the model or the user calls one of its tools or prompts."""
        if self.server.tool_prefix is not None:
            return safe_name(self.server.tool_prefix + name)
        return safe_name(exposed_name(f"{PREFIX}{self.name}__{name}"))

    async def connect(self) -> None:
        """Returns once the state is not "connecting". Callers share one attempt."""
        if self.state in ("connected", "closed"):
            return
        if self._settled is None or self._settled.is_set():
            self.state, self.error, self._settled = "connecting", None, asyncio.Event()
            # The SDK must be entered and left by one task, and this one outlives its caller.
            keeper = asyncio.create_task(self._keep(self._settled), context=contextvars.Context())
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        await self._settled.wait()

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolOutput:
        """Calls a tool by the server's own name for it. Raises `ToolError`."""
        return await self._ask(lambda link: link.call(tool, arguments))

    async def read_resource(self, uri: str) -> ToolOutput:
        return await self._ask(lambda link: link.read_resource(uri))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> ToolOutput:
        return await self._ask(lambda link: link.get_prompt(name, arguments))

    async def probe(self) -> None:
        """Asks a server that has listed tools whether it is still there. Raises `ToolError`.

        Over HTTP, nothing else shows that it has gone until one of its tools is called.
        """
        if self._link and self.offer.tools:
            await self._ask(lambda link: link.probe())

    async def up_to_date(self) -> None:
        """Waits a little for the lists that the server has said are changed."""
        if self._link:
            await self._link.up_to_date()

    async def aclose(self) -> None:
        self.state, self.error = "closed", None
        if self._link:
            self._link.stop()
        if self._settled:
            self._settled.set()
        if self._keepers:
            await asyncio.wait(self._keepers)  # unlike `gather`, it lets them finish if cancelled

    async def _ask(self, request: "Callable[[Link], Awaitable[ToolOutput]]") -> ToolOutput:
        try:
            return await request(await self._connected())
        except SessionExpired:
            return await request(await self._connected())

    async def _connected(self) -> "Link":
        await self.connect()
        if self.state != "connected" or self._link is None:
            raise ServerUnreachable(
                f"MCP server {self.name} is not available: {self.error or 'it was closed'}. "
                "Go on without it."
            )
        return self._link

    async def _keep(self, settled: asyncio.Event) -> None:
        def offered(offer: Offer) -> None:
            if self.state != "closed":
                self.state = "connected"
                self._take_up(offer)
            settled.set()

        def failed(reason: str) -> None:
            if self.state != "closed" and self._settled is settled:
                self.state, self.error = "failed", reason
            settled.set()

        try:
            limit_s = _connect_limit(self.server)
            # The SDK takes about a second to import, which must not freeze a screen or a stream.
            await asyncio.to_thread(importlib.import_module, "greenroom.tools.mcp.link")
            from greenroom.tools.mcp.link import Link

            if self.state != "closed":
                self._link = Link(self.server, self._cwd, self._outbound, offered, failed)
                await self._link.run(limit_s)
        except (ConfigError, ImportError) as error:
            failed(str(error))
        finally:
            if not settled.is_set():
                failed("connecting was interrupted")

    def _take_up(self, offer: Offer) -> None:
        before, self.offer = self.offer, offer
        credentials = self._outbound.credentials if self._outbound else None
        if self.server.instructions:
            scrub = credentials.scrub if credentials else str
            self.instructions = scrub(offer.instructions).strip()
        if (before.tools, bool(before.resources)) != (offer.tools, bool(offer.resources)):
            tools = self._tools(offer)
            self.tools = [Scrubbed(tool, credentials) for tool in tools] if credentials else tools

    def _tools(self, offer: Offer) -> list[Tool[Any]]:
        calls: list[tuple[ListedTool, Callable[[dict[str, Any]], Awaitable[ToolOutput]]]] = []
        if offer.resources:  # A tool of the server's own takes the name from either.
            calls.append((LIST_RESOURCES, self._list_resources))
            calls.append((READ_RESOURCE, lambda args: self.read_resource(args["uri"])))
        calls += [(listed, partial(self.call, listed.name)) for listed in offer.tools]
        named = {self.exposed(listed.name): (listed, call) for listed, call in calls}
        return [
            McpTool(name, listed, self.name, call) for name, (listed, call) in sorted(named.items())
        ]

    async def _list_resources(self, args: dict[str, Any]) -> ToolOutput:
        return await self._ask(lambda link: link.list_resources(args.get("cursor") or None))


def _connect_limit(server: McpServer) -> float:
    if not (text := os.environ.get(CONNECT_TIMEOUT_VARIABLE)):
        return min(CONNECT_TIMEOUT_S, max(server.timeout_s or CALL_TIMEOUT_S, SHORTEST_CONNECT_S))
    try:
        return parse_duration(text)
    except ConfigError as error:
        raise ConfigError(f"{CONNECT_TIMEOUT_VARIABLE}: {error}") from None
