"""What a request may set: the answer's shape and length, and not how the model thinks."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from greenroom.agents.problems import Problem
from greenroom.models.model import ToolSpec
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.live import Live
from greenroom.runtime.call import Call, OutputOptions
from greenroom.runtime.served.host import taken_client_tools
from greenroom.server.gateway.exchange import NAMEABLE
from greenroom.server.gateway.reading import within_limits
from greenroom.server.gateway.turns.conversation import ConversationBuilder
from greenroom.server.gateway.turns.shape import Shape


class ToolChoice(NamedTuple):
    mode: Literal["none", "auto", "required"] = "auto"
    among: Collection[str] | None = None  # None is all that were sent

    def of(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        if self.mode == "none":
            return ()
        if self.among is not None:
            among = set(self.among)
            tools = [tool for tool in tools if tool.name in among]
        missing = set(self.among or ()) - {tool.name for tool in tools}
        if missing or (self.mode == "required" and not tools):
            raise Malformed.of(Problem("tool_choice", "asks for a tool that is not in `tools`."))
        return tools


class TurnRequest(Shape):
    format_field: ClassVar[str]  # where the protocol asks for JSON
    # Whether an admin's name that breaks the rules is ignored, and not refused, as in 0.1.0.
    ignores_bad_user: ClassVar[bool] = False

    model: str | None = None
    stream: bool | None = None
    temperature: float | None = None

    def end_user(self) -> tuple[str | None, str]:
        """Returns the name that the request gives its user, and the field that has it."""
        raise NotImplementedError

    def limits(self) -> dict[str, int | None]:
        """Returns the limits on output, by their fields."""
        raise NotImplementedError

    def call_of(
        self,
        conversation: ConversationBuilder,
        tools: Sequence[ToolSpec],
        choice: ToolChoice,
        schema: dict[str, Any] | None,
    ) -> Call:
        conversation.finish()
        # Clients of local model servers send 0 or -1 for no limit.
        limit = min((n for n in self.limits().values() if n and n > 0), default=None)
        call = Call(
            conversation.messages,
            system=conversation.system,
            client_tools=choice.of(tools) if tools or choice != ToolChoice() else (),
            files=conversation.files,
            restartable=not self.stream,
            output=OutputOptions(limit, schema, must_call_tool=choice.mode == "required"),
        )
        return within_limits(call)

    def ignored(self, live: Live, call: Call) -> Iterable[str]:
        """Names the settings that have no effect. Chat UIs send some always, so none is refused."""
        spec, output = live.bundle.spec, call.output
        yield from self.unread()
        if self.temperature is not None and self.temperature != spec.llm.at(live.env).temperature:
            yield "temperature"
        on_our_loop = spec.kind == "chat" and not live.bundle.is_mock(live.env)
        if output.max_tokens and not on_our_loop:
            yield from (name for name, limit in self.limits().items() if limit)
        if output.schema is not None and not on_our_loop:
            yield self.format_field
        if sent := {tool.name for tool in call.client_tools}:
            taken = taken_client_tools(spec, sent)
            left = filter(NAMEABLE.fullmatch, sent.difference(taken))
            yield from (f"tools.{name}" for name in left) if taken else ["tools"]
            if output.must_call_tool and not (on_our_loop and taken):
                yield "tool_choice"
