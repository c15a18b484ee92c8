"""Turns what passes the proxy into the runtime's events, in the same way for every CLI."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from greenroom.models.messages import AssistantMessage, Reasoning, Text, ToolCall, ToolResult
from greenroom.models.model import Request
from greenroom.models.reply_stream import ReplyStream
from greenroom.models.usage import Usage
from greenroom.models.wires.wire import Reader
from greenroom.runtime import events
from greenroom.runtime.history import clip
from greenroom.runtime.thread import Thread
from greenroom.tools.tool import RESULT_LIMIT

_MOST_NOTES = 20
_UNSEEN = "Error: the job ended before its model was given this call's result."


class EventTranslator:
    """Reports each message once it is whole, as a CLI may start any model call again."""

    def __init__(
        self,
        thread: Thread,
        model: str,
        max_turns: int | None,
        served: Callable[[str], bool],  # whether a call is to a tool that tells of itself
        log: Callable[[str], None],
    ) -> None:
        self.model = model
        self.turns = thread.turns_taken
        self.spoke = False  # whether any answer held words or a call
        self.text = ""  # its last words
        self.notes: dict[str, str] = {}  # for the end of a call's result, by the CLI's id for it
        self._thread = thread
        self._max_turns = max_turns
        self._served = served
        self._log = log
        self._rounds = thread.turns_taken
        self._open: list[tuple[str, ToolCall]] = []  # each with the id that the CLI knows it by

    def may_ask(self, results: Iterable[ToolResult]) -> bool:
        """Takes the results in a request. Past the limit of turns, it halts the run."""
        latest = {result.call_id: result for result in results}
        for id, call in self._open:
            if result := latest.get(id):
                self._finish(call, result.text, result.is_error)
        self._open = [(id, call) for id, call in self._open if id not in latest]
        if self._max_turns is None or self._rounds < self._max_turns:
            return True
        self._thread.halt("limit", turn_limit(self._max_turns))
        return False

    def note(self, text: str) -> None:
        """Has the model read this after the result of each call that is under way, once."""
        for id, _ in self._open:
            lines = self.notes.get(id, "").splitlines()
            if f"[{text}]" not in lines and len(lines) < _MOST_NOTES:
                self.notes[id] = "\n".join([*lines, f"[{text}]"])

    def answered(self, answer: ReplyStream, reader: Reader) -> None:
        """Records a model's reply, or raises `AttemptFailed` unless it is whole."""
        message = answer.reply(Request("", self._thread.messages), self.model).message
        self.turns += 1
        self.spoke = self.spoke or bool(message.calls or message.text.strip())
        # Words alone may be a title or a summary. The CLI says at its end what its answer is.
        if not message.calls:
            return
        self._rounds += 1
        served = [call for call in message.calls if self._served(call.name)]
        self._tell(replace(message, parts=tuple(p for p in message.parts if p not in served)))
        ids = (part.id for part in reader.parts() if isinstance(part, ToolCall))
        for id, call in zip(ids, message.calls, strict=True):
            if call not in served:
                self._open.append((id, call))
                self._thread.emit(events.ToolStarted(call))

    def spent(self, usage: Usage, duration_s: float) -> None:
        self._thread.spend(self.model, usage, duration_s)

    def failed(self, reason: str) -> None:
        self._log(f"A call to {self.model} failed: {reason}\n")

    def conclude(self, answer: str = "") -> None:
        while self._open:
            self._finish(self._open.pop(0)[1], _UNSEEN, True)
        if answer:
            self._tell(AssistantMessage((Text(answer),), self.model))

    def _tell(self, message: AssistantMessage) -> None:
        for part in message.parts:
            if isinstance(part, Reasoning) and part.text:
                self._thread.emit(events.ReasoningDelta(part.text))
        if message.text:
            self.text = message.text
            self._thread.emit(events.TextDelta(message.text))
        if message.text or message.calls:
            self._thread.add(message)

    def _finish(self, call: ToolCall, text: str, is_error: bool) -> None:
        result = ToolResult(call.id, (Text(clip(text, RESULT_LIMIT)),), is_error)
        self._thread.emit(events.ToolFinished(call.name, result))
        self._thread.add_results([result])


def turn_limit(turns: int) -> str:
    return f"the limit of {turns} turns was reached"
