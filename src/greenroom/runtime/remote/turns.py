"""Puts what a remote agent, or one of its subagents, says and does into a thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from greenroom.models.messages import AssistantMessage, Part, Reasoning, Text, ToolCall, ToolResult
from greenroom.models.model import ModelError
from greenroom.runtime import events
from greenroom.runtime.remote.inbound import Inbound, InboundStream
from greenroom.runtime.remote.request import ENCRYPTED
from greenroom.runtime.thread import Thread

Voice = Literal["text", "reasoning"]
_MOST_OPEN = 100  # messages that have begun, and are not yet wholly shown


@dataclass(slots=True)
class _Words:
    voice: Voice
    id: str
    stream: InboundStream
    pieces: list[str] = field(default_factory=list)
    shown: int = 0  # of the pieces
    ended: bool = False


@dataclass(slots=True)
class _Call:
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)
    whole: ToolCall | None = None
    started: bool = False
    turn: list["_Words | _Call"] | None = None  # in which it was made


class TurnBuilder:
    """Groups AG-UI's events into turns. One ends when a tool's result comes, or the run ends."""

    def __init__(
        self,
        thread: Thread,
        model: str,
        inbound: Inbound,
        theirs: set[str],
        on_part: Callable[[], None],
    ) -> None:
        self.text = ""  # of its latest turn that had any
        self.turns = 0
        self.encrypted: dict[str, str] = {}  # by the id of a message or a call
        self._thread = thread
        self._model = model
        self._inbound = inbound
        self._theirs = theirs  # the tools that the caller runs
        self._on_part = on_part  # before each new message or call
        self._turn: list[_Words | _Call] = []
        self._open: dict[tuple[Voice, str], _Words] = {}
        self._spoke = False  # in this turn
        self._calls: dict[str, _Call] = {}  # those with no result yet

    def say(self, voice: Voice, id: str, delta: str) -> None:
        if (words := self._open.get((voice, id))) is None:
            if len(self._open) >= _MOST_OPEN:
                raise ModelError(f"it has more than {_MOST_OPEN} messages open at once")
            self._on_part()
            words = self._open[voice, id] = _Words(voice, id, self._inbound.stream())
            self._turn.append(words)
        words.pieces += filter(None, [words.stream.feed(delta)])
        self._show()

    def end_words(self, voice: Voice, id: str | None = None) -> None:
        """Ends a message or, with no id, all that are open."""
        for words in self._open.values():
            if words.voice == voice and id in (None, words.id) and not words.ended:
                words.pieces += filter(None, [words.stream.feed("", last=True)])
                words.ended = True
        self._show()

    def write_call(self, id: str, name: str, delta: str) -> None:
        if id not in self._calls and name:
            self._on_part()
            self._calls[id] = _Call(id, self._inbound.text(name), turn=self._turn)
            self._turn.append(self._calls[id])
        if id in self._calls:
            self._calls[id].pieces.append(delta)

    def end_call(self, id: str) -> None:
        if (call := self._calls.get(id)) and call.name not in self._theirs:
            self._start(call)

    def take_result(self, id: str, text: str, *, is_error: bool = False) -> None:
        if (call := self._calls.pop(id, None)) is None:
            return
        if call.turn is self._turn:
            self._end_turn()
        self._start(call)
        result = ToolResult(self._whole(call).id, (Text(self._inbound.json(text)),), is_error)
        self._thread.emit(events.ToolFinished(call.name, result))
        self._thread.add_results([result])

    def close(self, *, finished: bool) -> tuple[ToolCall, ...]:
        """Ends all that is open. Returns the calls that are left for the caller to run."""
        self._end_turn()
        for call in list(self._calls.values()):
            if not finished:
                self.take_result(call.id, "The run ended before this call did.", is_error=True)
            elif call.name not in self._theirs:
                self.take_result(call.id, "The agent reported no result.")
        return tuple(map(self._whole, self._calls.values()))

    def _show(self) -> None:
        """Messages may be interleaved. Each waits until those of its voice before it have ended."""
        busy: set[Voice] = set()
        for key, words in list(self._open.items()):
            if words.voice in busy:
                continue
            if delta := "".join(words.pieces[words.shown :]):
                if words.voice == "reasoning":
                    self._thread.emit(events.ReasoningDelta(delta))
                else:
                    gap = "\n\n" if self._spoke and not words.shown else ""
                    self._spoke = True
                    self._thread.emit(events.TextDelta(gap + delta))
                words.shown = len(words.pieces)
            if words.ended:
                del self._open[key]
            else:
                busy.add(words.voice)

    def _end_turn(self) -> None:
        self.end_words("reasoning")
        self.end_words("text")
        parts = tuple(filter(None, map(self._part, self._turn)))
        self._turn, self._spoke = [], False
        message = AssistantMessage(parts, self._model)
        if message.text.strip():
            self.text = message.text
        elif not message.calls:
            return
        self.turns += 1
        self._thread.add(message)

    def _part(self, item: _Words | _Call) -> Part | None:
        opaque = {ENCRYPTED: self.encrypted[item.id]} if item.id in self.encrypted else None
        if isinstance(item, _Call):
            whole = self._whole(item)
            item.whole = ToolCall(whole.id, whole.name, whole.arguments, opaque)
            return item.whole
        text = "".join(item.pieces)
        if item.voice == "reasoning":
            return Reasoning(text, opaque) if text or opaque else None
        return Text(text) if text else None

    def _whole(self, call: _Call) -> ToolCall:
        if call.whole is None:
            arguments = self._inbound.json("".join(call.pieces)) or "{}"
            call.whole = ToolCall(self._inbound.text(call.id), call.name, arguments)
        return call.whole

    def _start(self, call: _Call) -> None:
        if not call.started:
            call.started = True
            self._thread.emit(events.ToolStarted(self._whole(call)))
