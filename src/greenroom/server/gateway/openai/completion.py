"""A run's events and answer, written as a chat completion or as its chunks."""

import time
from collections.abc import Sequence
from typing import Any

from greenroom.models.encoding import encode
from greenroom.models.messages import ToolCall
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.suspension import waiting_field, waiting_note
from greenroom.runtime.call import Answer, Call
from greenroom.server.gateway.exchange import frame
from greenroom.server.gateway.turns.stream import TurnStream

_FINISH = {"done": "stop", "waiting": "tool_calls", "limit": "length"}
_TEXT_CHUNK = b'%b{"content":%b},"finish_reason":null}]}\n\n'


def completion(
    run: MeteredRun, call: Call, answer: Answer, calls: Sequence[ToolCall]
) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": answer.text or None}
    if calls:
        message["tool_calls"] = [_tool_call(each) for each in calls]
    if answer.job:
        message |= {"content": None} | _note(call, answer)
    choice = {"index": 0, "message": message, "finish_reason": _finish(answer)}
    body = {"choices": [choice], "usage": _usage(run, answer)}
    return _head(run, "chat.completion") | body | waiting_field(answer)


def _note(call: Call, answer: Answer, gap: str = "") -> dict[str, str]:
    """Says that the call waits. A client that asked for JSON would fail to parse it as content."""
    if call.output.schema is not None:
        return {"refusal": waiting_note(answer)}
    return {"content": gap + waiting_note(answer)}


def _finish(answer: Answer) -> str:
    return "stop" if answer.job else _FINISH[answer.status]


class Chunks(TurnStream):
    def __init__(self, run: MeteredRun, call: Call) -> None:
        self._run = run
        self._call = call
        self._head = _head(run, "chat.completion.chunk")
        self._opening = _opening(self._head)
        self._role = {"role": "assistant"}  # of the first chunk alone

    def text(self, text: str) -> bytes:
        if self._role:
            return self._chunk({"content": text})
        return _TEXT_CHUNK % (self._opening, encode(text))

    def reasoning(self, text: str) -> bytes:
        return self._chunk({"reasoning_content": text})

    def last(self, answer: Answer, calls: Sequence[ToolCall], *, with_usage: bool) -> bytes:
        numbered = ({"index": index, **_tool_call(call)} for index, call in enumerate(calls))
        frames = [self._chunk({"tool_calls": [call]}) for call in numbered]
        if answer.job:
            self._head |= waiting_field(answer)
            self._opening = _opening(self._head)
            frames.append(self._chunk(_note(self._call, answer, self.gap)))
        frames.append(self._chunk({}, encode(_finish(answer))))
        if with_usage:
            frames.append(frame(self._head | {"choices": [], "usage": _usage(self._run, answer)}))
        return b"".join([*frames, b"data: [DONE]\n\n"])

    def _chunk(self, delta: dict[str, Any], finish: bytes = b"null") -> bytes:
        if self._role:
            delta, self._role = self._role | delta, {}
        return b'%b%b,"finish_reason":%b}]}\n\n' % (self._opening, encode(delta), finish)


def _opening(head: dict[str, Any]) -> bytes:
    """Encodes the part of a chunk before its delta, which is the same in every chunk."""
    return b'data: %b,"choices":[{"index":0,"delta":' % encode(head)[:-1]


def _head(run: MeteredRun, kind: str) -> dict[str, Any]:
    bundle = run.live.bundle
    return {
        "id": run.id,
        "object": kind,
        "created": int(time.time()),
        "model": bundle.slug,
        "system_fingerprint": bundle.hash[:12],
    }


def _tool_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _usage(run: MeteredRun, answer: Answer) -> dict[str, Any]:
    usage = answer.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "model": run.trace.model,
    }
