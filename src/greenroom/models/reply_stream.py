"""One attempt's answer, from the bytes of its stream."""

import codecs
import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from greenroom.models.calls import call_left_in_text, settle_calls
from greenroom.models.encoding import EventParser, mend
from greenroom.models.failures import AttemptFailed, too_large
from greenroom.models.messages import AssistantMessage, Part, Reasoning, Text, ToolCall
from greenroom.models.model import Delta, Reply, Request
from greenroom.models.tokens import BYTES_PER_TOKEN, estimate_prompt, estimate_tokens
from greenroom.models.usage import Usage
from greenroom.models.wires.wire import Reader

MOST_CHARACTERS = 4_000_000  # about a million tokens, which no model writes at once
MOST_PARTS = 10_000  # texts, thoughts and tool calls
_MOST_STREAM_BYTES = 256 * 2**20
_PING = {"type": "ping"}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
# Some templates write the opening tag for the model, which then writes only the closing one.
_LONE_END = re.compile(r"^</think>\s*\n", re.MULTILINE)


class ReplyStream:
    """Reads a stream, and keeps it within the limits of time and size."""

    def __init__(self, reader: Reader, idle_s: float) -> None:
        self.ended = False
        self._bytes = 0
        self._tags = ThinkTags()
        self._idle_s = idle_s
        self._idle_size, self._idle_since = -1, 0.0  # the size, and when it was first seen
        self._reader = reader
        self._parser = EventParser()
        self._began = False
        self._failure: AttemptFailed | None = None
        self._pairs: codecs.IncrementalDecoder | None = None

    def feed(self, chunk: bytes) -> list[Delta]:
        """Reads a chunk; an empty one ends the stream. A failure is left for `reply` to raise."""
        deltas: list[Delta] = []
        parser, reader = self._parser, self._reader
        try:
            for event in parser.feed(chunk) if chunk else self._leftovers():
                self._began = self._began or event != _PING
                reader.read(event, deltas)
        except AttemptFailed as failure:
            self._failure = failure
        except _MALFORMED as error:
            self._failure = _malformed(error)
        for delta in deltas:
            if not isinstance(delta.text, str):
                self._failure, deltas = _malformed(_not_text()), []
                break
            reader.size += len(delta.text)
        self._bytes += len(chunk)
        self.ended = not chunk or reader.ended or parser.done or self._failure is not None
        if not deltas or reader.size > MOST_CHARACTERS or self._bytes > _MOST_STREAM_BYTES:
            self._check_limits()
        if parser.irregular:
            deltas = self._whole_characters(deltas)
        return deltas if self._tags.passed else self._tags.sort(deltas, self.ended)

    @property
    def size(self) -> int:
        """Counts the characters so far, those of reasoning and tool calls included."""
        return self._reader.size

    @property
    def cost_usd(self) -> float | None:
        """Gives the cost that the provider reported."""
        return self._reader.cost_usd

    def _check_limits(self) -> None:
        """Ends a stream that grows without end, or that stays open and does not grow.

        Keep-alives and empty deltas defeat the socket's own timeout.
        """
        now = time.monotonic()
        if self.size > MOST_CHARACTERS or self._bytes > _MOST_STREAM_BYTES:
            many = self.size > MOST_CHARACTERS
            limit = f"{MOST_CHARACTERS:,} characters" if many else "256 MiB of stream"
            self._failure, self.ended = too_large(limit), True
        elif self.size != self._idle_size:
            self._idle_size, self._idle_since = self.size, now
        elif now - self._idle_since > self._idle_s and not self.ended:
            stall = f"only keep-alives came for {self._idle_s:g} s"
            self._failure, self.ended = AttemptFailed(stall), True

    def _leftovers(self) -> list[Any]:
        """Reads a last line that has no newline, or an answer that was never a stream."""
        events = self._parser.feed(b"\n")
        if events or self._began or not self._parser.stray:
            return events
        try:
            whole = json.loads(self._parser.stray.decode(errors="replace"))
        except ValueError:
            raise AttemptFailed("the answer is not a model's stream", 200) from None
        self._parser.done = "choices" in whole  # It is complete, with a finish reason or not.
        return [whole]

    def _whole_characters(self, deltas: list[Delta]) -> list[Delta]:
        """Holds back the first half of a surrogate pair until the second comes."""
        self._pairs = self._pairs or codecs.getincrementaldecoder("utf-16-le")("replace")
        for delta in deltas:
            delta.text = self._pairs.decode(delta.text.encode("utf-16-le", "surrogatepass"))
        return [delta for delta in deltas if delta.text]

    def reply(self, request: Request, model_id: str) -> Reply:
        """Returns the whole reply, not yet priced, or raises AttemptFailed if it is incomplete."""
        reader = self._reader
        if self._failure:
            raise self._failure
        finish = reader.finish or ("stop" if self._parser.done and self._began else None)
        if finish is None:
            raise AttemptFailed("the stream ended before the answer did")
        limit = request.options.max_output_tokens
        if finish == "stop" and limit and reader.usage and reader.usage.output_tokens == limit:
            finish = "length"  # llama.cpp's Responses calls such an answer complete
        try:
            parts = without_think_tags(self._parts())
            if self._parser.irregular:
                parts = [
                    p if isinstance(p, ToolCall) else replace(p, text=mend(p.text)) for p in parts
                ]
            if finish in ("refusal", "bad_call"):  # such an answer's calls must not run
                parts = [part for part in parts if not isinstance(part, ToolCall)]
            message = AssistantMessage(settle_calls(parts, request, finish == "length"), model_id)
        except _MALFORMED as error:
            raise _malformed(error) from None
        explanation = mend(reader.explanation)
        if finish == "stop" and (name := call_left_in_text(message, request)):
            finish, explanation = "bad_call", f"the call to {name} was written as text"
        usage = _counted(reader.usage, request, message)
        return Reply(message, usage, finish, explanation, estimated=usage != reader.usage)

    def _parts(self) -> list[Part]:
        parts = self._reader.parts()
        if len(parts) > MOST_PARTS:
            raise too_large(f"{MOST_PARTS:,} parts")
        for part in parts:
            texts = (
                (part.id, part.name, part.arguments) if isinstance(part, ToolCall) else [part.text]
            )
            if not all(isinstance(text, str) for text in texts):
                raise _not_text()
        return parts

    def bad_call(self, request: Request, model_id: str, explanation: str) -> Reply:
        """Makes the reply for an answer that the server ended because of an unreadable call."""
        said = AssistantMessage((), model_id)
        return Reply(said, self.usage_so_far(request), "bad_call", explanation)

    def usage_so_far(self, request: Request) -> Usage:
        """Estimates the usage of a reply cut short. Most providers count only at the end."""
        said = AssistantMessage(())
        with suppress(AttemptFailed, *_MALFORMED):
            said = AssistantMessage(tuple(self._parts()))
        told = _counted(self._reader.usage, request, said)
        written = max(estimate_tokens(said), self.size // BYTES_PER_TOKEN)
        return replace(told, output_tokens=max(told.output_tokens, written))


def _not_text() -> TypeError:
    return TypeError("a value is not text")


def _malformed(error: Exception) -> AttemptFailed:
    return AttemptFailed(f"the stream is malformed ({type(error).__name__}: {error})")


def _counted(usage: Usage | None, request: Request, message: AssistantMessage) -> Usage:
    """Estimates what the server did not count: zero would switch off budgets and compaction."""
    usage = usage or Usage()
    if usage.input_tokens and (usage.output_tokens or not message.parts):
        return usage
    prompt = usage.input_tokens or estimate_prompt(request)
    output = max(usage.output_tokens, estimate_tokens(message))
    return replace(usage, input_tokens=prompt, output_tokens=output)


class ThinkTags:
    """Sorts the text deltas of one answer. A tag may be split across any number of them."""

    def __init__(self) -> None:
        self.passed = False  # the answer proper has begun, so later deltas need no look
        self._held = ""
        self._end: str | None = None  # the tag that will close the reasoning, or "" once it has

    def sort(self, deltas: list[Delta], last: bool) -> list[Delta]:
        found: list[Delta] = []
        for delta in deltas:
            if delta.kind == "text" and not self.passed:
                self._read(self._held + delta.text, found)
            else:
                found.append(delta)
        if last and self._held:
            found.append(Delta("reasoning" if self._end else "text", self._held))
        return [delta for delta in found if delta.text]

    def _read(self, text: str, found: list[Delta]) -> None:
        self._held = ""
        if self._end is None:
            start = text.lstrip()
            if tag := next(filter(start.startswith, _TAGS), None):
                self._end, text = _TAGS[tag], start[len(tag) :]
            elif len(text) < 100 and any(tag.startswith(start) for tag in _TAGS):
                self._held = text
                return
        if end := self._end:
            thought, closed, text = text.partition(end)
            if closed:
                self._end = ""
            else:
                begun = next(n for n in reversed(range(len(end))) if thought.endswith(end[:n]))
                thought, self._held = thought[: len(thought) - begun], end[:begun]
            found.append(Delta("reasoning", thought))
        text = text if self._end is None else text.lstrip()
        found.append(Delta("text", text))
        self.passed = bool(text)


def without_think_tags(parts: list[Part]) -> list[Part]:
    """Does the same for a whole answer, where a lone closing tag can be understood too."""
    index = next((index for index, part in enumerate(parts) if isinstance(part, Text)), None)
    if index is None or not isinstance(first := parts[index], Text):
        return parts
    if "think>" not in first.text and "[THINK]" not in first.text:  # as nearly always
        return parts
    pieces = ThinkTags().sort([Delta("text", first.text)], last=True)
    thought, text = ("".join(p.text for p in pieces if p.kind == k) for k in ("reasoning", "text"))
    if text == first.text:
        lone = _LONE_END.search(text) if "</think>" in text else None
        thought = text[: lone.start()] if lone else ""
        if not lone or "<think>" in thought or thought.count("```") % 2:  # or it is a quotation
            return parts
        text = text[lone.end() :]
    split = Reasoning(thought.strip()), Text(text, opaque=first.opaque)
    return [*parts[:index], *(part for part in split if part.text), *parts[index + 1 :]]
