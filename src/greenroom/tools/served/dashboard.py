import json
from collections.abc import Awaitable, Callable
from typing import Any

from greenroom.tools.tool import Arguments, CallContext, ToolOutput, TypedTool


class NoArguments(Arguments):
    pass


class PlatformDashboard(TypedTool[NoArguments]):
    name = "platform_dashboard"
    description = "The platform's agents, deployments, tests and usage. It changes nothing."
    arguments = NoArguments

    def __init__(self, read: Callable[[], Awaitable[dict[str, Any]]]) -> None:
        self._read = read

    async def run(self, args: NoArguments, context: CallContext) -> ToolOutput:
        return ToolOutput(json.dumps(await self._read(), ensure_ascii=False, default=str))
