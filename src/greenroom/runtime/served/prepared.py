"""The part of an assembly that follows from a bundle alone. Its runs share it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from greenroom.agents.mcp_server import McpServer
from greenroom.agents.resolve import resolve
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.errors import GreenroomError
from greenroom.runtime.assembly import context_budget
from greenroom.runtime.loop import Setup
from greenroom.runtime.model_choice import choose_models
from greenroom.runtime.own_tools import own_tools
from greenroom.runtime.served.knowledge import FrozenKnowledge
from greenroom.runtime.services import Services
from greenroom.tools.mcp.pool import McpPool
from greenroom.tools.own.memory import Notes

if TYPE_CHECKING:
    from greenroom.tools.mcp.connection import McpConnection
    from greenroom.tools.own.outbound_mcp import McpOutbound

IDLE_S = 15 * 60  # after this, a bundle's connections are closed when another is prepared

# Opens the notes of an agent whose spec has `memory`.
MemoryStore = Callable[[Bundle, Env], Notes]


class Prepared:
    """A bundle's agent, models, own tools and MCP connections. It needs no event loop to make."""

    def __init__(
        self,
        bundle: Bundle,
        env: Env,
        model_env: Env,
        services: Services,
        memory: MemoryStore,
        knowledge: FrozenKnowledge,
    ) -> None:
        self.runs = 0
        self.used_at = time.monotonic()
        self.agent = agent = resolve(bundle, env, model_env)
        self.choice = choose_models(
            services.models, bundle.models(model_env), agent.light_model, bundle.slug
        )
        context_budget(agent, self.choice.model)  # The first one loads the price list.
        own = {tool.name for tool in bundle.spec.tools}  # A plugin's address is the admin's.
        self.tools = own_tools(
            agent, services, lambda: memory(bundle, env), lambda tool: tool.name not in own
        )
        self.tools += knowledge.tools(bundle.spec.knowledge)
        # Nothing in its assembly changes from one run to the next, so that is kept too.
        changing = agent.has_workspace or agent.sub_agents or agent.mcp_servers or self.choice.light
        self.is_plain = not changing
        self.setup: Setup | None = None
        self._services = services
        timeout_s = services.limits.mcp_tool_s
        servers = [s for s in agent.mcp_servers if isinstance(s, McpServer)]
        self.servers = McpPool(
            (replace(server, timeout_s=timeout_s) for server in servers),
            outbound_for=self._outbound,
        )

    async def connections(self) -> "tuple[list[McpConnection], list[str]]":
        """Returns its MCP servers, and a notice for each that the run must do without."""
        await self.servers.ready(retry=True)
        return list(self.servers.connections.values()), [
            f"MCP server {each.name} is not available: "
            + self._services.credentials.scrub_error(each.error or "it has not answered yet")
            for each in self.servers.missing()
        ]

    def _outbound(self, server: McpServer) -> "McpOutbound":
        from greenroom.tools.own.outbound_mcp import McpOutbound  # slow to import

        return McpOutbound.of(server, self._services.credentials, self._services.outbound.guard)


class PreparedBundles:
    """Prepares each bundle once, and lets go of those that have been idle for long."""

    def __init__(
        self, services: Services, memory: MemoryStore | None, knowledge: FrozenKnowledge
    ) -> None:
        self._services = services
        self._memory = memory or _no_memory
        self._knowledge = knowledge
        self._known: dict[tuple[str, tuple[str, ...], Env, Env], Prepared] = {}
        self._preparing = asyncio.Lock()
        self._swept_at = time.monotonic()
        self._closing: set[asyncio.Task[None]] = set()

    async def get(self, bundle: Bundle, env: Env, model_env: Env) -> Prepared:
        if (key := (bundle.hash, bundle.agent_ids, env, model_env)) not in self._known:
            async with self._preparing:
                if key not in self._known:
                    self._drop_idle()
                    self._knowledge.prepare(bundle)
                    self._known[key] = await asyncio.to_thread(
                        Prepared,
                        bundle,
                        env,
                        model_env,
                        self._services.of(bundle.agent_id),
                        self._memory,
                        self._knowledge,
                    )
        self._known[key].used_at = time.monotonic()
        return self._known[key]

    async def aclose(self) -> None:
        known, self._known = self._known, {}
        await asyncio.gather(*self._closing, *(each.servers.aclose() for each in known.values()))

    def _drop_idle(self) -> None:
        if time.monotonic() - self._swept_at < IDLE_S / 10:
            return  # or a bundle's first run would cost more with each one that is prepared
        self._swept_at = time.monotonic()
        for key, prepared in list(self._known.items()):
            if not prepared.runs and time.monotonic() - prepared.used_at >= IDLE_S:
                closing = asyncio.create_task(self._known.pop(key).servers.aclose())
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)


def _no_memory(bundle: Bundle, env: Env) -> Notes:
    raise GreenroomError(f"{bundle.slug} has `memory`, and there is no store for it here.")
