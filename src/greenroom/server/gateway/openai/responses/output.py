"""A run's events and answer, written as a response or as the events of one."""

from collections.abc import Sequence
from typing import Any, Literal

from greenroom.models.encoding import encode
from greenroom.models.messages import ToolCall
from greenroom.models.usage import Usage
from greenroom.platform.errors import Refusal
from greenroom.platform.runs.suspension import waiting_field, waiting_note
from greenroom.runtime.call import Answer
from greenroom.server.gateway.openai.errors import error_of
from greenroom.server.gateway.openai.responses.tools import Aliases, call_item
from greenroom.server.gateway.turns.stream import TurnStream, named

Document = dict[str, Any]
Kind = Literal["output_text", "refusal", "summary_text"]

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
_TOLD_APART = ("context_length_exceeded", "insufficient_quota", "rate_limit_exceeded")
_TEXT_DELTA = (
    b'event: response.output_text.delta\ndata: {"type":"response.output_text.delta",'
    b'"logprobs":[],%b,"sequence_number":%%d,"delta":%%b}\n\n'
)


def response_of(item_id: str) -> str:
    """Returns the id of the response that has this item."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class ResponseBuilder:
    """Builds one response. `head` holds all of it that is known before the run."""

    def __init__(self, head: Document, aliases: Aliases) -> None:
        self.head, self.aliases = head, aliases
        self.items: list[Document] = []
        asked = head.get("text", {}).get("format", {}).get("type", "text")
        # A client that asked for JSON would fail to parse the note that its call waits.
        self.note_kind: Kind = "output_text" if asked == "text" else "refusal"

    def add(self, item: Document) -> Document:
        prefix = _ID_PREFIXES.get(item["type"], "ctc")
        item["id"] = f"{prefix}{self.head['id'].removeprefix('resp')}_{len(self.items)}"
        self.items.append(item)
        return item

    def whole(self, answer: Answer, calls: Sequence[ToolCall]) -> Document:
        if answer.job:
            self.add(_holder(self.note_kind, [_part(self.note_kind, waiting_note(answer))]))
        elif answer.text:
            self.add(_holder("output_text", [_part("output_text", answer.text)]))
        for call in calls:
            self.add(call_item(call, self.aliases))
        return self.ended(answer)

    def at(self, status: str, **fields: Any) -> Document:
        unset = {"error": None, "incomplete_details": None, "usage": None}
        return self.head | unset | {"status": status, "output": self.items} | fields

    def ended(self, answer: Answer) -> Document:
        fields = {"usage": _usage(answer.usage), **waiting_field(answer)}
        if answer.status != "limit":
            return self.at("completed", **fields)
        reason = "max_output_tokens" if answer.limit == "output" else None
        return self.at("incomplete", incomplete_details={"reason": reason}, **fields)

    def failed(self, refusal: Refusal) -> Document:
        code = error_of(refusal)["code"]
        error = {"code": code if code in _TOLD_APART else "server_error", "message": str(refusal)}
        return self.at("failed", error=error)


class ResponseEvents(TurnStream):
    def __init__(self, output: ResponseBuilder, *, shows_reasoning: bool = False) -> None:
        self.number = 0  # of the next event
        self._output, self._shows_reasoning = output, shows_reasoning
        self._open: Kind | None = None  # what the latest item is still being given
        self._said: list[str] = []
        self._place: Document = {}  # of the open part
        self._text_delta = b""

    def text(self, text: str) -> bytes:
        if self._open != "output_text":
            return self._begin("output_text") + self.text(text)
        self._said.append(text)
        self.number += 1
        return self._text_delta % (self.number - 1, encode(text))

    def reasoning(self, text: str) -> bytes:
        return self.say("summary_text", text) if self._shows_reasoning else b""

    def say(self, kind: Kind, text: str) -> bytes:
        if kind == "output_text":
            return self.text(text)
        start = b"" if self._open == kind else self._begin(kind)
        self._said.append(text)
        return start + self.event(f"{_stem(kind)}.delta", **self._place, delta=text)

    def finish(self, answer: Answer, calls: Sequence[ToolCall]) -> bytes:
        """Returns the frames that complete the output."""
        frames = []
        if answer.job:
            kind = self._output.note_kind
            frames.append(self.say(kind, self.gap * (kind == self._open) + waiting_note(answer)))
        frames.append(self._between())
        return b"".join([*frames, *(self._call(call) for call in calls)])

    def last(self, response: Document) -> bytes:
        status = response["status"]
        name = status if status in ("completed", "failed") else "incomplete"
        return self.event(name, response=response)

    def failure(self, refusal: Refusal) -> bytes:
        """Encodes a failure as two events: one for OpenAI's client, and then one for Codex."""
        before, error = self._between(), error_of(refusal)
        flat = {name: error[name] for name in ("code", "message", "param")}
        told = self._numbered("error", **flat, error=error)
        return before + told + self.last(self._output.failed(refusal))

    def keep_alive(self) -> bytes:
        """Encodes a keep-alive as an event. Codex ignores comments, and would ask again."""
        return self._numbered("keepalive") if self.number else self.start()

    def start(self) -> bytes:
        response = self._output.at("in_progress")
        return b"".join(self.event(name, response=response) for name in ("created", "in_progress"))

    def event(self, name: str, /, **fields: Any) -> bytes:
        return self._numbered(f"response.{name}", **fields)

    def _numbered(self, kind: str, /, **fields: Any) -> bytes:
        self.number += 1
        return named(kind, sequence_number=self.number - 1, **fields)

    def _between(self) -> bytes:
        """Returns what goes before an item or the end. The start waits, in case the run fails."""
        if not (kind := self._open):
            return b"" if self.number else self.start()
        text, item, self._open = "".join(self._said), self._output.items[-1], None
        item |= _holder(kind, [part := _part(kind, text)])
        whole = {key: value for key, value in part.items() if key not in ("type", "annotations")}
        return (
            self.event(f"{_stem(kind)}.done", **self._place, **whole)
            + self.event(f"{_part_stem(kind)}.done", **self._place, part=part)
            + self._item("done", item)
        )

    def _begin(self, kind: Kind) -> bytes:
        before, item = self._between(), self._output.add(_holder(kind, [], "in_progress"))
        index = "summary_index" if kind == "summary_text" else "content_index"
        self._open, self._said, self._place = kind, [], self._latest() | {index: 0}
        self._text_delta = _TEXT_DELTA % encode(self._place)[1:-1]
        added = before + self._item("added", item)
        return added + self.event(f"{_part_stem(kind)}.added", **self._place, part=_part(kind, ""))

    def _call(self, call: ToolCall) -> bytes:
        item = self._output.add(call_item(call, self._output.aliases))
        key = "arguments" if "arguments" in item else "input"
        stem, place = f"{item['type']}_{key}", self._latest()
        return (
            self._item("added", item | {key: "", "status": "in_progress"})
            + self.event(f"{stem}.delta", **place, delta=item[key])
            + self.event(f"{stem}.done", **place, **{key: item[key]})
            + self._item("done", item)
        )

    def _item(self, step: str, item: Document) -> bytes:
        index = len(self._output.items) - 1
        return self.event(f"output_item.{step}", output_index=index, item=item)

    def _latest(self) -> Document:
        items = self._output.items
        return {"item_id": items[-1]["id"], "output_index": len(items) - 1}


def _holder(kind: Kind, parts: list[Document], status: str = "completed") -> Document:
    if kind == "summary_text":
        return {"type": "reasoning", "summary": parts}
    return {"type": "message", "role": "assistant", "status": status, "content": parts}


def _part(kind: Kind, text: str) -> Document:
    if kind == "output_text":
        return {"type": kind, "text": text, "annotations": [], "logprobs": []}
    return {"type": kind, "refusal" if kind == "refusal" else "text": text}


def _stem(kind: Kind) -> str:
    return "reasoning_summary_text" if kind == "summary_text" else kind


def _part_stem(kind: Kind) -> str:
    return "reasoning_summary_part" if kind == "summary_text" else "content_part"


def _usage(usage: Usage) -> Document:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total_tokens,
    }
