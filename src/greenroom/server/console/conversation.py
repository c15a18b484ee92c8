"""A run's events as a tree: what was said, each call, and a subagent's work under its call."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.models.messages import (
    AssistantMessage,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.platform.metering.trace import MAX_TEXT
from greenroom.runtime import events
from greenroom.runtime.history import clip
from greenroom.runtime.labels import call_label
from greenroom.runtime.transcript import decode_event

Kind = Literal["user", "answer", "reasoning", "automatic", "call", "notice", "stop"]
State = Literal["running", "waiting", "passed", "failed", "cancelled"]
_WORKING = ("queued", "running", "waiting")


@dataclass(eq=False)
class ConversationEntry:
    key: str  # the same for whoever reads the same events
    kind: Kind
    text: str  # for a call, its label
    parent: "ConversationEntry | None" = None
    sources: list[int] = field(default_factory=list)  # the events that made it what it is
    # The rest is a call's.
    arguments: str = ""
    result: str = ""
    state: State | None = "running"  # None: no call
    cut: dict[str, int] = field(default_factory=dict)  # the event that has a shortened part whole
    asked: events.ApprovalAsked | None = None
    answered: events.ApprovalAnswered | None = None
    subagent: events.TaskInfo | None = None
    delegates: bool = False  # whether its subagent still works for it
    inner: list["ConversationEntry"] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.subagent and (self.delegates or not self.state):
            return self.subagent.status
        waits = self.state == "running" and self.asked and not self.answered
        return "waiting" if waits else str(self.state)


class ConversationView:
    """Builds the entries that the console shows, from a run's events, one at a time.

    A new one can go on where another has stopped: give it the events that `unfinished` names,
    and then those that follow. So a reader of a long log never needs its beginning again.
    """

    def __init__(self) -> None:
        self.entries: list[ConversationEntry] = []
        # Each comes after its parent. The reader may empty this.
        self.changed: dict[ConversationEntry, None] = {}
        self.queued: list[tuple[int, UserMessage]] = []  # what the agent has not yet read
        self._calls: dict[tuple[str | None, str], ConversationEntry] = {}  # those with no result
        self._tasks: dict[str | None, ConversationEntry] = {}  # for each working subagent, its call
        self._number = self._made = 0

    def unfinished(self) -> list[int]:
        """Numbers the events behind all that a later event may change."""
        open_entries = (*self._calls.values(), *self._tasks.values())
        sources = {number for entry in open_entries for number in entry.sources}
        return sorted(sources | {number for number, _ in self.queued})

    def see(self, event: events.Event, number: int | None = None) -> bool:
        """Takes in an event, and says whether that may have changed what is shown."""
        self._number, self._made = number or self._number + 1, 0
        task = event.task
        match event:
            case events.MessageQueued(message, aside=False, task=None) if not message.automatic:
                self.queued.append((self._number, message))
            case events.MessageAdded(message):
                self._say(task, message)
            case events.HistoryReplaced(messages, "fork", task=None):  # what a caller brought
                for earlier in messages:
                    self._say(None, earlier)
            case events.ToolStarted(call):
                self._call(task, call)
            case events.ApprovalAsked(call=call):
                self._change(self._call(task, call)).asked = event
            case events.ApprovalAnswered(id):
                for waiting in self._calls.values():
                    if waiting.asked and waiting.asked.id == id:
                        self._change(waiting).answered = event
            case events.ToolFinished(result=result):
                if entry := self._calls.pop((task, result.call_id), None):
                    self._change(entry).state = "failed" if result.is_error else "passed"
                    entry.result = self._shortened(entry, "result", result.text)
            case events.TaskUpdated(info):
                self._delegate(task, info)
            case events.Notice(text) | events.Retrying(text):
                self._add(task, "notice", text)
            case _:
                return False
        return True

    def stop(self, reason: str, number: int) -> None:
        """Ends a job's run. What was under way is cancelled, and what was queued stays so."""
        self._number, self._made = number, 0
        for entry in (*self._tasks.values(), *self._calls.values()):
            self._change(entry).state, entry.delegates = "cancelled", False
        self._calls.clear()
        self._tasks.clear()
        if reason:
            self._add(None, "stop", reason)

    def _say(self, task: str | None, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            thought = "\n\n".join(p.text for p in message.parts if isinstance(p, Reasoning))
            if thought.strip():
                self._add(task, "reasoning", clip(thought, MAX_TEXT))
            if message.text.strip():
                self._add(task, "answer", message.text)
        elif isinstance(message, UserMessage) and task is None:
            if message.automatic:
                self._add(task, "automatic", clip(message.text, MAX_TEXT))
                return
            self._add(task, "user", message.text)
            if read := next((each for each in self.queued if each[1] == message), None):
                self.queued.remove(read)

    def _call(self, task: str | None, call: ToolCall) -> ConversationEntry:
        """Finds or adds a call's entry. One that has waited is started a second time."""
        if (entry := self._calls.get((task, call.id))) is None:
            self._calls[task, call.id] = entry = self._add(task, "call", call_label(call))
            entry.arguments = self._shortened(entry, "arguments", call.arguments)
        return entry

    def _delegate(self, task: str | None, info: events.TaskInfo) -> None:
        entry, working = self._tasks.pop(info.id, None), info.status in _WORKING
        known = entry.subagent if entry else None
        if not (known and known.call_id == info.call_id):
            if call := self._calls.get((task, info.call_id)):
                if entry:  # Another call has given its subagent new work.
                    self._change(entry).delegates = False
                entry, known = call, None
            elif working and not entry:  # It goes on with no call to stand under.
                entry = self._add(task, "call", f"{info.type}: {info.description}")
                entry.state = None
        if entry and not (known and known.status == info.status):
            self._change(entry).subagent, entry.delegates = info, working
        if entry and working:
            self._tasks[info.id] = entry

    def _add(self, task: str | None, kind: Kind, text: str) -> ConversationEntry:
        parent, self._made = self._tasks.get(task), self._made + 1
        entry = ConversationEntry(f"{self._number}-{self._made}", kind, text, parent)
        (parent.inner if parent else self.entries).append(entry)
        return self._change(entry)

    def _change(self, entry: ConversationEntry) -> ConversationEntry:
        self.changed[entry] = None
        entry.sources.append(self._number)
        return entry

    def _shortened(self, entry: ConversationEntry, part: str, text: str) -> str:
        if len(text) > MAX_TEXT:
            entry.cut[part] = self._number
        return clip(text, MAX_TEXT)


def stored(messages: Iterable[Message], *, waits: bool) -> list[ConversationEntry]:
    """Shows a run's kept conversation. A call with no result `waits`, or else was cut short."""
    conversation = ConversationView()
    for message in messages:
        if isinstance(message, ToolResult):
            conversation.see(events.ToolFinished("", message))
            continue
        conversation.see(events.MessageAdded(message))
        for call in message.calls if isinstance(message, AssistantMessage) else ():
            conversation.see(events.ToolStarted(call))
    for entry in conversation.entries:
        if entry.state == "running":
            entry.state = "waiting" if waits else "cancelled"
    return conversation.entries


def recorded(transcript: Iterable[dict[str, Any]]) -> list[ConversationEntry]:
    conversation = ConversationView()
    for record in transcript:
        conversation.see(decode_event(record))
    return conversation.entries
