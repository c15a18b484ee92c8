"""What was said in a run, as the opt-in attributes of OpenTelemetry's GenAI conventions."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from greenroom.models.messages import AssistantMessage, Message, ToolCall, ToolResult
from greenroom.platform.metering.conversation import Conversation, Document
from greenroom.platform.metering.trace import MAX_TEXT
from greenroom.runtime import events
from greenroom.runtime.events import Event
from greenroom.runtime.history import clip

_MOST = 2 * MAX_TEXT  # characters of one list of messages. A collector limits a batch's size.
_REASONS = {"done": "stop", "waiting": "tool_call", "limit": "length"}

Attributes = dict[str, str]


class AgentText:
    """Follows one agent's history, for its own span and for those of its model calls."""

    def __init__(self, instructions: Sequence[str], given: Sequence[Message] = ()) -> None:
        self._instructions = instructions
        self._history = list(given)
        self._asked: list[Message] | None = None  # the history before its first answer
        self._latest: AssistantMessage | None = None
        self._unreported = False  # whether `_latest` has yet to be put on a model call's span

    def see(self, event: Event) -> None:
        match event:
            case events.MessageAdded(AssistantMessage() as answer):
                self._asked = list(self._history) if self._asked is None else self._asked
                self._latest, self._unreported = answer, True
                self._history.append(answer)
            case events.MessageAdded(message) | events.ToolFinished(result=message):
                self._history.append(message)
                self._unreported = False
            case events.HistoryReplaced(messages):
                self._history, self._unreported = list(messages), False

    def of_model_call(self) -> Attributes:
        """Returns the text attributes of the latest model call.

        A call that added no answer, such as one for a summary, has none.
        """
        if not (self._latest and self._unreported):
            return {}
        self._unreported = False
        reason = "tool_call" if self._latest.calls else "stop"
        return _input(self._history[:-1]) | _output(self._latest, reason)

    def of_agent(self, status: str) -> Attributes:
        parts = [_text(clip(each, MAX_TEXT)) for each in self._instructions if each]
        return (
            ({"gen_ai.system_instructions": _json(parts)} if parts else {})
            | _input(self._history if self._asked is None else self._asked)
            | (_output(self._latest, _REASONS.get(status, "error")) if self._latest else {})
        )


def of_call(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.call.arguments": _encodable(clip(call.arguments, MAX_TEXT))}


def of_result(result: ToolResult) -> Attributes:
    return {"gen_ai.tool.call.result": _encodable(clip(result.text, MAX_TEXT))}


def _input(messages: Sequence[Message]) -> Attributes:
    return {"gen_ai.input.messages": _json([*_messages(messages)])}


def _output(answer: AssistantMessage, reason: str) -> Attributes:
    answers = [each | {"finish_reason": reason} for each in _messages([answer])]
    return {"gen_ai.output.messages": _json(answers)}


def _messages(messages: Sequence[Message]) -> Iterator[Document]:
    """Starts from the stored form, so that a span holds no more than a run's record does."""
    for message in Conversation(tuple(messages), 0).document(_MOST)["messages"]:
        parts = [_part(part) for part in message["parts"]]
        if message["role"] == "tool":
            said = "".join(part["content"] for part in parts)
            parts = [{"type": "tool_call_response", "id": message["call_id"], "response": said}]
        yield {"role": message["role"], "parts": parts}


def _part(part: Document) -> Document:
    if part["type"] == "text":
        return _text(part["text"])
    try:
        return part | {"arguments": json.loads(part["arguments"], parse_constant=str)}
    except (ValueError, RecursionError):
        return part


def _text(text: str) -> Document:
    return {"type": "text", "content": text}


def _json(value: Any) -> str:
    return _encodable(json.dumps(value, ensure_ascii=False))


def _encodable(text: str) -> str:
    """Replaces any half of a surrogate pair, which would fail the export of its whole batch."""
    return text.encode(errors="replace").decode()
