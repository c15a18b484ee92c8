"""A run's whole conversation, and the bounded form in which its trace keeps it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import sqlalchemy as sa

from greenroom.evals.calls import SeenCall, calls_in
from greenroom.models.messages import Image, Message, Text, ToolCall, ToolResult, UserMessage
from greenroom.models.model import ToolSpec
from greenroom.platform.storage.tables import run_traces
from greenroom.runtime import events
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event
from greenroom.runtime.history import clip
from greenroom.runtime.transcript import decode

FORMAT = 1
MAX_CHARACTERS = 200_000  # of all its texts together, and again of the caller's schemas
MAX_ITEMS = 1000  # messages and their calls, and again subagents' calls
_MAX_NAME = 200  # a caller or a model may make up an id or a name

Document = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Conversation:
    """Holds what the caller brought, and what the run added. Compaction takes nothing from it."""

    messages: tuple[Message, ...]
    given: int  # how many of them came before the agent's first in this run
    system: str = ""  # the caller's
    client_tools: tuple[ToolSpec, ...] = ()
    output_schema: Document | None = None
    files: tuple[str, ...] = ()  # the names of the attachments, whose content is never kept
    subagent_calls: tuple[SeenCall, ...] = ()
    not_run: tuple[str, ...] = ()  # the ids of the agent's own calls that never reached a tool
    # The rest is set in one that was stored.
    images: int = 0  # each has a note in its place
    left_out: int = 0  # the number of messages before its first
    cut: bool = False  # whether it was too long to be kept whole
    format: int = FORMAT

    @classmethod
    def of(cls, call: Call, log: Sequence[Event]) -> Self:
        earlier = call.durability.earlier if call.durability else ()
        messages = [*call.messages, *_messages_in(earlier)]
        given = len(messages)
        messages += _messages_in(log)
        while given < len(messages) and messages[given].role == "user":  # as a job's task is
            given += 1
        calls = calls_in(log)
        return cls(
            tuple(messages),
            given,
            call.system,
            tuple(call.client_tools),
            call.output.schema,
            tuple(file.filename for file in call.files),
            tuple(seen for seen in calls if seen.task),
            tuple(seen.call.id for seen in calls if not seen.task and not seen.went_through),
        )

    def document(self, characters: int = MAX_CHARACTERS) -> Document:
        """Returns what is stored, with no reasoning and no images.

        Past the limits, the oldest messages go, and the longest texts lose their middles.
        """
        messages, calls = _latest(self.messages), self.subagent_calls[:MAX_ITEMS]
        left_out = len(self.messages) - len(messages)
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in self.client_tools
        ]
        schemas: Document = {"client_tools": tools, "output_schema": self.output_schema}
        if too_large := any(schemas.values()) and len(json.dumps(schemas)) > MAX_CHARACTERS:
            bare = {"description": "", "parameters": {}}
            names = [bare | {"name": tool.name[:_MAX_NAME]} for tool in self.client_tools]
            schemas = {"client_tools": names[:MAX_ITEMS], "output_schema": None}
        writer = _Writer()
        document = {
            "format": FORMAT,
            "system": self.system,
            **schemas,
            "messages": [writer.message(message) for message in messages],
            "given": max(0, self.given - left_out),
            "files": [name[:_MAX_NAME] for name in self.files[:MAX_ITEMS]],
            "subagent_calls": [writer.subagent_call(seen) for seen in calls],
            "not_run": [id[:_MAX_NAME] for id in self.not_run[:MAX_ITEMS]],
            "images": writer.images,
            "left_out": left_out,
        }
        shortened = _shorten([(document, "system"), *writer.texts], characters)
        dropped = left_out or len(calls) < len(self.subagent_calls)
        return document | {"cut": bool(shortened or dropped or too_large)}


def conversation_of(db: sa.Connection, run_id: str) -> Conversation | None:
    """Reads a run's conversation. None where no text was kept, or it has been deleted."""
    trace = db.scalar(sa.select(run_traces.c.trace).filter_by(id=run_id))
    return conversation_in(trace or {})


def conversation_in(trace: Document) -> Conversation | None:
    """Reads it from a trace. One of 0.1.0 has only its last message and the answer."""
    if document := trace.get("conversation"):
        return decode(Conversation, document)
    if trace.get("input") is None:
        return None
    said = {"user": trace["input"], "assistant": trace.get("output")}
    messages = [{"role": role, "parts": [_text(text)]} for role, text in said.items() if text]
    read = decode(Conversation, {"messages": messages, "given": int(bool(trace["input"]))})
    return replace(read, cut=True)


def texts_in(document: Document) -> Iterator[str]:
    """Yields all that was said in a stored conversation, with tools' arguments and results."""
    yield document["system"]
    calls = document["subagent_calls"]
    parts = [seen["call"] for seen in calls]
    for message in (*document["messages"], *filter(None, (seen["result"] for seen in calls))):
        parts += message["parts"]
    yield from (part.get("text") or part.get("arguments", "") for part in parts)


def last_asked(call: Call) -> str:
    """Returns the person's latest message."""
    if call.durability and (earlier := call.durability.earlier):
        queued = (e.message for e in reversed(earlier) if e.type == "message_queued" and not e.task)
        # A call that became a job has none queued, and has its caller's history in the log.
        forks = (e for e in earlier if e.type == "history_replaced" and e.cause == "fork")
        said = chain(queued, (m for e in forks if not e.task for m in reversed(e.messages)))
        return next((m.text for m in said if m.role == "user" and not m.automatic), "")
    return next((m.text for m in reversed(call.messages) if isinstance(m, UserMessage)), "")


def _messages_in(log: Iterable[Event]) -> Iterator[Message]:
    for event in log:
        if event.task:
            continue
        if isinstance(event, events.MessageAdded):
            yield event.message
        elif isinstance(event, events.ToolFinished):
            yield event.result
        elif isinstance(event, events.HistoryReplaced) and event.cause == "fork":
            yield from event.messages  # what the caller of a call that became a job had brought


def _latest(messages: Sequence[Message]) -> Sequence[Message]:
    room = MAX_ITEMS
    for start in range(len(messages), 0, -1):
        message = messages[start - 1]
        room -= 1 + (len(message.calls) if message.role == "assistant" else 0)
        if room < 0:
            while start < len(messages) and messages[start].role == "tool":  # its call is gone
                start += 1
            return messages[start:]
    return messages


class _Writer:
    """Writes messages as event logs have them, and notes where each of their texts is."""

    def __init__(self) -> None:
        self.texts: list[tuple[Document, str]] = []
        self.images = 0

    def message(self, message: Message) -> Document:
        said = [self._words(part) for part in message.parts if isinstance(part, Text | Image)]
        parts = [self._noted(_text("\n\n".join(said)), "text")] if said else []
        if isinstance(message, ToolResult):
            result = {"call_id": message.call_id[:_MAX_NAME], "is_error": message.is_error}
            return {"role": "tool", "parts": parts, **result}
        if isinstance(message, UserMessage):
            return {"role": "user", "parts": parts, "automatic": message.automatic}
        return {"role": "assistant", "parts": [*parts, *map(self._call, message.calls)]}

    def subagent_call(self, seen: SeenCall) -> Document:
        return {
            "call": self._call(seen.call),
            "task": seen.task,
            "result": seen.result and self.message(seen.result),
            "denied": seen.denied,
            "unavailable": seen.unavailable,
            "bad_arguments": seen.bad_arguments,
        }

    def _call(self, call: ToolCall) -> Document:
        names = {"id": call.id[:_MAX_NAME], "name": call.name[:_MAX_NAME]}
        return self._noted({"type": "tool_call", **names, "arguments": call.arguments}, "arguments")

    def _words(self, part: Text | Image) -> str:
        if isinstance(part, Text):
            return part.text
        self.images += 1
        return "[An image, which is not kept.]"

    def _noted(self, part: Document, field: str) -> Document:
        self.texts.append((part, field))
        return part


def _text(text: str) -> Document:
    return {"type": "text", "text": text}


def _shorten(texts: list[tuple[Document, str]], room: int) -> bool:
    """Cuts the longest texts to one length, at which all fit. Says whether it had to."""
    left = len(texts)
    for length in sorted(len(part[field]) for part, field in texts):
        if length * left > room:
            for part, field in texts:
                part[field] = clip(part[field], room // left)
            return True
        room, left = room - length, left - 1
    return False
