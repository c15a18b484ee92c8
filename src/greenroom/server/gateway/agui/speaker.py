"""The messages and calls of one agent in a run, each opened and closed as AG-UI asks."""

from collections.abc import Callable, Iterator
from typing import Any

from ag_ui import core as agui

from greenroom.models.encoding import mend
from greenroom.models.messages import ToolCall, ToolResult

Events = Iterator[agui.BaseEvent]


class Speaker:
    def __init__(self, new_id: Callable[[], str], subagent: str | None = None) -> None:
        self._new_id = new_id
        self._subagent = subagent
        self._by: dict[str, Any] = {"subagent_run_id": subagent}
        self._turn = ""  # the message that its text and calls belong to
        self._answered = False  # a result has come, so what it says next is a new turn
        self._text = ""  # the message that is open
        self._thought = ""  # the reasoning that is open

    def say(self, delta: str) -> Events:
        if not self._text:
            yield from self.pause()
            self._text = self._turn = self._new_id()
            self._answered = False
            yield agui.TextMessageStartEvent(message_id=self._text, role="assistant", **self._by)
        yield agui.TextMessageContentEvent(message_id=self._text, delta=mend(delta), **self._by)

    def think(self, delta: str) -> Events:
        if not self._thought:
            yield from self.pause()
            self._thought = self._new_id()
            yield agui.ReasoningStartEvent(message_id=self._thought, **self._by)
            yield agui.ReasoningMessageStartEvent(message_id=self._thought, **self._by)
        id = self._thought
        yield agui.ReasoningMessageContentEvent(message_id=id, delta=mend(delta), **self._by)

    def pause(self) -> Events:
        """Closes what is open."""
        if self._text:
            yield agui.TextMessageEndEvent(message_id=self._text, **self._by)
        if self._thought:
            yield agui.ReasoningMessageEndEvent(message_id=self._thought, **self._by)
            yield agui.ReasoningEndEvent(message_id=self._thought, **self._by)
        self._text = self._thought = ""

    def take_turn(self) -> None:
        """For a turn that may have no text."""
        if self._answered or not self._turn:
            self._turn, self._answered = self._new_id(), False

    def call(self, call: ToolCall) -> Events:
        yield from self.pause()
        fields = {"tool_call_id": self.call_id(call.id), **self._by}
        yield agui.ToolCallStartEvent(
            tool_call_name=mend(call.name), parent_message_id=self._turn or None, **fields
        )
        yield agui.ToolCallArgsEvent(delta=mend(call.arguments) or "{}", **fields)
        yield agui.ToolCallEndEvent(**fields)

    def result(self, result: ToolResult) -> Events:
        yield from self.pause()
        self._answered = True
        yield agui.ToolCallResultEvent(
            message_id=self._new_id(),
            tool_call_id=self.call_id(result.call_id),
            content=mend(result.text),
            role="tool",
            **self._by,
        )

    def call_id(self, id: str) -> str:
        """Two agents' models may choose the same id."""
        return mend(f"{self._subagent}-{id}" if self._subagent else id)
