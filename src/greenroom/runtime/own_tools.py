"""Makes the tools that an agent's file gives it: HTTP, built-in, memory and Python tools."""

from collections.abc import Callable
from typing import Any

from greenroom.agents.agent import Agent
from greenroom.agents.spec.tools import BuiltinTool, HttpTool
from greenroom.runtime.services import Services
from greenroom.tools.function import FunctionTool
from greenroom.tools.own.calculator import Calculator
from greenroom.tools.own.current_time import CurrentTime
from greenroom.tools.own.dashboard import PlatformDashboard
from greenroom.tools.own.http import HttpRequestTool
from greenroom.tools.own.memory import Notes, Recall, Remember
from greenroom.tools.tool import Tool, TypedTool
from greenroom.tools.wrappers import Scrubbed


def own_tools(
    agent: Agent, services: Services, notes: Callable[[], Notes], trusts: Callable[[HttpTool], bool]
) -> list[Tool[Any]]:
    """Returns them. Only an HTTP tool that the host `trusts` may have a private address."""
    tools: list[Tool[Any]] = []
    for entry in agent.tools:
        if isinstance(entry, HttpTool):
            outbound = services.outbound.trusting(entry.url) if trusts(entry) else services.outbound
            credentials, timeout_s = services.credentials, services.limits.http_tool_s
            request = HttpRequestTool(entry, outbound, credentials, timeout_s)
            tools.append(Scrubbed(request, credentials))
        elif isinstance(entry, BuiltinTool):
            tools.append(_builtin(entry, services))
        else:
            tools.append(FunctionTool(entry))
    if agent.memory:
        kept, per_user = notes(), agent.memory.scope == "user"
        tools.append(Recall(kept, per_user=per_user))
        if agent.memory.write:
            tools.append(Remember(kept, per_user=per_user))
    return tools


def _builtin(entry: BuiltinTool, services: Services) -> Tool[Any]:
    builtins: list[TypedTool[Any]] = [
        Calculator(),
        CurrentTime(),
        PlatformDashboard(services.dashboard),
    ]
    tool = next(tool for tool in builtins if tool.name == entry.name)
    tool.description = entry.description or tool.description
    return tool
