"""What an MCP server offers, and one of its tools as an agent calls it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from greenroom.models.model import ToolSpec
from greenroom.policy.actions import Action, External
from greenroom.tools.tool import CallContext, Tool, ToolError, ToolOutput

CALL_TIMEOUT_S = 120.0


class SessionExpired(ToolError):
    """The server has forgotten this client, and so did not run the call."""


@dataclass(frozen=True, slots=True)
class ListedTool:
    """A tool as its server describes it."""

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


@dataclass(frozen=True, slots=True)
class ListedPrompt:
    name: str
    description: str
    arguments: dict[str, bool]  # each with whether it is required


@dataclass(frozen=True, slots=True)
class Offer:
    """All that a server has, as it last listed it."""

    tools: tuple[ListedTool, ...] = ()
    prompts: tuple[ListedPrompt, ...] = ()
    resources: tuple[str, ...] = ()  # the addresses on the first page, and then the templates
    instructions: str = ""


LIST_RESOURCES = ListedTool(
    "list_resources",
    "Lists this MCP server's resources: documents and data that you can read by their URI.",
    {"properties": {"cursor": {"type": "string", "description": "For the next page."}}},
    read_only=True,
)
READ_RESOURCE = ListedTool(
    "read_resource",
    "Reads one of this MCP server's resources.",
    {"properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    read_only=True,
)


class McpTool(Tool[dict[str, Any]]):
    def __init__(
        self,
        name: str,
        listed: ListedTool,
        server: str,
        call: Callable[[dict[str, Any]], Awaitable[ToolOutput]],
    ) -> None:
        self.listed = listed
        self.server = server
        self.lane = f"mcp:{server}"
        self.concurrent = listed.read_only
        self._call = call
        # Servers leave these two keys out of a tool with no arguments, and providers want them.
        schema = {"type": "object", "properties": {}, **listed.schema}
        self._spec = ToolSpec(name, listed.description, schema)

    @property
    def spec(self) -> ToolSpec:
        return self._spec

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from greenroom.tools.schema_check import Uncheckable, check_arguments

        with suppress(Uncheckable):  # The user cannot mend a server's schema, so it must judge.
            check_arguments(self.listed.schema, arguments)
        return arguments

    def action(self, args: dict[str, Any]) -> Action:
        return External(read_only=self.listed.read_only)

    async def run(self, args: dict[str, Any], context: CallContext) -> ToolOutput:
        return await self._call(args)
