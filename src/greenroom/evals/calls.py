"""The tool calls of a run, as its events tell them, and how a case's names and arguments fit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from greenroom.agents.spec.checks import CallPattern
from greenroom.models.messages import AssistantMessage, Message, ToolCall, ToolResult
from greenroom.policy.names import CODING_CLIENT_TOOLS, canonical
from greenroom.runtime import events
from greenroom.runtime.events import Event
from greenroom.runtime.labels import arguments_of

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)


@dataclass(slots=True)
class SeenCall:
    """A call that a model tried, and what became of it."""

    call: ToolCall
    task: str | None = None  # None for the main agent
    result: ToolResult | None = None
    asked: bool = False  # for approval
    denied: bool = False
    unavailable: bool = False  # the agent has no such tool
    bad_arguments: bool = False

    @property
    def went_through(self) -> bool:
        """Says whether the call reached the tool, or the tool's stub."""
        return not (self.denied or self.unavailable or self.bad_arguments)

    def fits(self, pattern: CallPattern) -> bool:
        return names_tool(pattern.tool, self.call.name) and is_among(
            pattern.arguments, arguments_of(self.call)
        )


def calls_in(log: Iterable[Event]) -> list[SeenCall]:
    """Lists the calls in the order in which they started, subagents' too."""
    calls: list[SeenCall] = []
    running: dict[tuple[str | None, str], SeenCall] = {}
    for event in log:
        match event:
            case events.ToolStarted(call) if (event.task, call.id) not in running:
                calls.append(running.setdefault((event.task, call.id), SeenCall(call, event.task)))
            case events.ApprovalAsked() if seen := running.get((event.task, event.call.id)):
                seen.asked = True
            case events.ToolDenied(call) if seen := running.get((event.task, call.id)):
                seen.denied = True
            case events.ToolFinished(result=result, detail=detail):
                if seen := running.pop((event.task, result.call_id), None):
                    seen.result = result
                    seen.unavailable = bool(detail.get("unavailable"))
                    seen.bad_arguments = bool(detail.get("bad_arguments"))
    return calls


def calls_among(messages: Iterable[Message]) -> list[SeenCall]:
    """Lists the calls of a conversation, of which only the messages are known."""
    calls: list[SeenCall] = []
    running: dict[str, SeenCall] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            calls += (made := [SeenCall(call) for call in message.calls])
            running |= {seen.call.id: seen for seen in made}
        elif isinstance(message, ToolResult) and (seen := running.pop(message.call_id, None)):
            seen.result = message
    return calls


def names_tool(written: str, tool: str) -> bool:
    """Says whether a case's name for a tool means this one. `Write` also means `write_file`."""
    return written == tool or canonical(written) in (canonical(tool), CODING_CLIENT_TOOLS.get(tool))


def is_among(given: Any, sent: Any) -> bool:
    """Says whether each given argument was sent. A mapping may hold more, at any depth.

    A value and its text are the same, since neither YAML nor a model keeps 17 and "17" apart.
    """
    if isinstance(given, dict):
        return isinstance(sent, dict) and all(
            is_among(item, sent.get(key)) for key, item in given.items()
        )
    if isinstance(given, list):
        return (
            isinstance(sent, list) and len(given) == len(sent) and all(map(is_among, given, sent))
        )
    if isinstance(given, str) and isinstance(sent, str):
        return given == sent
    return bool(_comparable(given) == _comparable(sent))


def _comparable(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    return value
