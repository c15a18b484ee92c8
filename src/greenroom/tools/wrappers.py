"""The wrapper that keeps secrets out of a tool's words."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from greenroom.errors import GreenroomError
from greenroom.models.model import ToolSpec
from greenroom.tools.tool import (
    CallContext,
    ServerUnreachable,
    Tool,
    ToolError,
    ToolOutput,
    ToolWrapper,
)

if TYPE_CHECKING:
    from greenroom.tools.own.credentials import Credentials


class Scrubbed(ToolWrapper):
    """Removes secrets from all that a tool's server says: descriptions, results and errors.

    It is never `concurrent`, so one run's calls to one server stay in order.
    """

    def __init__(self, tool: Tool[Any], credentials: "Credentials") -> None:
        super().__init__(tool)
        self.concurrent = False
        self._scrub, self._scrub_error = credentials.scrub, credentials.scrub_error
        self.spec = ToolSpec(
            tool.spec.name, self._scrub(tool.spec.description), self._within(tool.spec.parameters)
        )

    async def run(self, args: Any, context: CallContext) -> ToolOutput:
        try:
            output = await self.tool.run(args, context)
        except ServerUnreachable as error:
            raise ServerUnreachable(self._scrub_error(str(error))) from None
        except (ToolError, GreenroomError) as error:
            raise ToolError(self._scrub_error(str(error))) from None
        return replace(output, text=self._scrub(output.text))

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._within(item) for item in value]
        return self._scrub(value) if isinstance(value, str) else value
