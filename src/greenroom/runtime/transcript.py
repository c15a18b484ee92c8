"""The transcript format: JSON Lines, a header and then one record a line, only ever appended."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Any, TypeGuard, TypeVar

from pydantic import Field, TypeAdapter

from greenroom.models.messages import AssistantMessage, Message, Text, ToolCall, ToolResult
from greenroom.runtime import events
from greenroom.runtime.events import Event
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.toolbox import INTERRUPTED

FORMAT = 2

T = TypeVar("T")


def is_recorded(event: Event) -> bool:
    """Deltas are not: the whole message follows them."""
    return not isinstance(event, events.TextDelta | events.ReasoningDelta | events.Retrying)


def is_prompt(event: object) -> TypeGuard[events.MessageAdded]:
    """Says whether a person's message joined the history."""
    message = event.message if isinstance(event, events.MessageAdded) else None
    return message is not None and message.role == "user" and not message.automatic


def encode(record: object) -> str:
    # ASCII only, so no character in a result can end a line or fail to encode.
    return json.dumps(record, default=_fields, separators=(",", ":"))


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def decode_event(record: dict[str, Any]) -> Event:
    return _event_adapter().validate_python(record)


def decode(kind: type[T], record: dict[str, Any]) -> T:
    """Reads a record that is no event."""
    return _adapter(kind).validate_python(record)  # type: ignore[no-any-return, arg-type]


@cache
def _adapter(kind: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])


def repaired(log: Iterable[Event]) -> Iterator[Event]:
    """Yields one agent's events, with a result for each call that a crash left without one."""
    open_calls: dict[str, ToolCall] = {}
    task = None

    def close_calls() -> Iterator[Event]:
        for call in open_calls.values():
            yield events.ToolFinished(call.name, _interrupted(call), task=task)
        open_calls.clear()

    for event in log:
        task = event.task
        if isinstance(event, events.MessageAdded | events.RunStarted | events.HistoryReplaced):
            yield from close_calls()
        if isinstance(event, events.MessageAdded) and isinstance(event.message, AssistantMessage):
            open_calls.update((call.id, call) for call in event.message.calls)
        if isinstance(event, events.ToolFinished):
            if event.result.call_id not in open_calls:
                continue  # The line with its call was damaged.
            del open_calls[event.result.call_id]
        yield event
    yield from close_calls()


def history(log: Iterable[Event]) -> tuple[list[Message], str]:
    """The messages that one agent's log leaves, and the fingerprint they were written under."""
    built = History()
    for event in log:
        built.take(event)
    return built.messages(), built.fingerprint


class History:
    """Builds one agent's messages from its events. Results follow their calls, in call order."""

    def __init__(self) -> None:
        self.fingerprint = ""
        self._turns: list[list[Message]] = []  # each a message, and the results of its calls
        self._open: dict[str, tuple[list[Message], int]] = {}  # where each missing result goes

    def take(self, event: Event) -> None:
        match event:
            case events.RunStarted() if event.fingerprint != self.fingerprint:
                self.fingerprint = event.fingerprint
                for turn in self._turns:
                    turn[:] = without_reasoning(turn)
            case events.HistoryReplaced():
                self._turns, self._open = [list(event.messages)], {}
            case events.MessageAdded(message):
                turn = [message]
                self._turns.append(turn)
                for call in message.calls if isinstance(message, AssistantMessage) else ():
                    self._open[call.id] = turn, len(turn)
                    turn.append(_interrupted(call))
            case events.ToolFinished(result=result) if result.call_id in self._open:
                turn, place = self._open.pop(result.call_id)
                turn[place] = result

    def messages(self) -> list[Message]:
        """Returns them all. A call that has no result counts as interrupted."""
        return [message for turn in self._turns for message in turn]

    def close_calls(self) -> None:
        self._open.clear()

    def before_open_turn(self) -> tuple[list[Message], AssistantMessage | None]:
        """Returns the finished turns, and apart from them the answer that still lacks a result.

        A harness may have several such answers, which then become one.
        """
        unfinished = {id(turn): turn[0] for turn, _ in self._open.values()}
        finished = [m for turn in self._turns if id(turn) not in unfinished for m in turn]
        answers = [each for each in unfinished.values() if isinstance(each, AssistantMessage)]
        parts = tuple(part for answer in answers for part in answer.parts)
        return finished, AssistantMessage(parts, answers[0].model) if answers else None


def _interrupted(call: ToolCall) -> ToolResult:
    return ToolResult(call.id, (Text(INTERRUPTED),), is_error=True)
