"""A run's events and answer, written as a message or as the events of one."""

from typing import Any

from greenroom.models.calls import parse_arguments
from greenroom.models.encoding import encode
from greenroom.models.messages import ToolCall
from greenroom.models.usage import Usage
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.suspension import waiting_field, waiting_note
from greenroom.runtime.call import Answer, Call
from greenroom.server.gateway.turns.stream import TurnStream, named
from greenroom.server.gateway.turns.turn import TurnReply

_STOP = {"done": "end_turn", "waiting": "tool_use", "limit": "max_tokens"}
_TEXT_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"text_delta","text":%b}}\n\n'
)


def message(run: MeteredRun, call: Call, reply: TurnReply) -> dict[str, Any]:
    answer = reply.answer
    text = _note(call, answer) if answer.job else answer.text
    content = [{"type": "text", "text": text}] if text else []
    body = {"content": [*content, *map(_tool_use, reply.calls)], "usage": _usage(answer.usage)}
    return _head(run) | body | _stop(call, answer) | waiting_field(answer)


class MessageEvents(TurnStream):
    def __init__(self, run: MeteredRun, call: Call, *, shows_reasoning: bool) -> None:
        self._run, self._call, self._shows_reasoning = run, call, shows_reasoning
        self._waiting: dict[str, Any] = {}
        self._index = -1  # of the latest block
        self._open = ""  # its type

    def text(self, text: str) -> bytes:
        if self._open == "text":
            return _TEXT_DELTA % (self._index, encode(text))
        return self._begin({"type": "text", "text": ""}) + self.text(text)

    def reasoning(self, text: str) -> bytes:
        if not self._shows_reasoning:
            return b""
        block = {"type": "thinking", "thinking": "", "signature": ""}
        start = b"" if self._open == "thinking" else self._begin(block)
        return start + self._delta(type="thinking_delta", thinking=text)

    def last(self, reply: TurnReply) -> bytes:
        answer, frames = reply.answer, []
        self._waiting = waiting_field(answer)
        if answer.job and (note := _note(self._call, answer)):
            frames.append(self.text(self.gap + note))
        for block in map(_tool_use, reply.calls):
            frames.append(self._begin(block | {"input": {}}))
            arguments = encode(block["input"]).decode()
            frames.append(self._delta(type="input_json_delta", partial_json=arguments))
        ending = {"delta": _stop(self._call, answer), "usage": _usage(answer.usage)}
        frames += self._between(), named("message_delta", **ending, **self._waiting)
        return b"".join([*frames, named("message_stop", **self._waiting)])

    def _between(self) -> bytes:
        """Returns what goes before a block or the end. The start waits, in case the run fails."""
        if self._open:
            return named("content_block_stop", index=self._index)
        empty: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
        start = _head(self._run) | empty | {"usage": _usage(Usage())} | self._waiting
        return named("message_start", message=start)

    def _begin(self, block: dict[str, Any]) -> bytes:
        before = self._between()
        self._index, self._open = self._index + 1, block["type"]
        return before + named("content_block_start", index=self._index, content_block=block)

    def _delta(self, **delta: str) -> bytes:
        return named("content_block_delta", index=self._index, delta=delta)


def _head(run: MeteredRun) -> dict[str, Any]:
    id = run.id.replace("run_", "msg_")
    return {"id": id, "type": "message", "role": "assistant", "model": run.live.bundle.slug}


def _note(call: Call, answer: Answer) -> str:
    """Says that the call waits. A client that asked for JSON would fail to parse it as text."""
    return waiting_note(answer) if call.output.schema is None else ""


def _stop(call: Call, answer: Answer) -> dict[str, Any]:
    if answer.job and not _note(call, answer):
        details = {"type": "refusal", "explanation": waiting_note(answer)}
        return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
    return {"stop_reason": _STOP["done" if answer.job else answer.status], "stop_sequence": None}


def _tool_use(call: ToolCall) -> dict[str, Any]:
    arguments = parse_arguments(call.arguments) or {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _usage(usage: Usage) -> dict[str, int]:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return {
        "input_tokens": max(0, usage.input_tokens - read - written),
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }
