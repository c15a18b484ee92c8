"""The things that a transcript is made of. Their text is raw: drawing makes it safe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.models.messages import AssistantMessage, Reasoning, ToolCall
from greenroom.runtime import events
from greenroom.runtime.events import Outcome, TaskInfo
from greenroom.runtime.labels import call_label
from greenroom.tui.state import clock

Span = tuple[str, str]  # text, and its Rich style


@dataclass(eq=False)
class Entry:
    toggled: bool = field(default=False, kw_only=True)  # folded the other way from the rest


@dataclass(eq=False)
class UserText(Entry):
    """What the person said or, in a subagent's transcript, whoever gave it work."""

    text: str


@dataclass(eq=False)
class Context(Entry):
    """What the runtime told the model. It shows only when details are on."""

    text: str


@dataclass(eq=False)
class AgentText(Entry):
    text: str = ""


@dataclass(eq=False)
class Thought(Entry):
    text: str = ""


@dataclass(eq=False)
class ToolUse(Entry):
    call: ToolCall
    state: Literal["running", "done", "failed", "denied"] = "running"
    output: str = ""
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Printed(Entry):
    """A background command's output, as it stood when the person asked."""

    title: str
    command: str
    output: str


@dataclass(eq=False)
class TaskBlock(Entry):
    """One assignment of a subagent. A follow-up gets a block of its own."""

    info: TaskInfo
    agent: "Conversation"


@dataclass(eq=False)
class Ended(Entry):
    """A background task reported, some way below its block."""

    info: TaskInfo


@dataclass(eq=False)
class Note(Entry):
    text: str
    level: Literal["info", "warning", "error"] = "info"


@dataclass(eq=False)
class Line(Entry):
    """One row, cut to fit."""

    spans: tuple[Span, ...]


@dataclass(eq=False)
class Verbatim(Entry):
    text: str
    style: str = ""


@dataclass(eq=False)
class Patch(Entry):
    diff: str


@dataclass(eq=False)
class Listing(Entry):
    title: str
    rows: Sequence[tuple[str | Span, str]]
    footer: str = ""
    folds_after: int | None = None  # rows


@dataclass(eq=False)
class Conversation:
    """Holds one agent's entries, and what it is doing now."""

    entries: list[Entry] = field(default_factory=list)  # never shrinks, so an index holds
    block: TaskBlock | None = None  # a subagent's latest; the main agent has none
    todos: list[dict[str, Any]] = field(default_factory=list)
    model: str = ""
    action: str = ""
    asking: bool = False  # it waits for the person
    calls: int = 0
    started: float | None = None  # of the run under way
    seconds: float = 0.0  # that the last run took
    open_calls: dict[str, tuple[int, ToolUse]] = field(default_factory=dict)
    drafts: list[AgentText | Thought] = field(default_factory=list)  # deltas with no message yet

    @property
    def elapsed(self) -> float:
        return self.seconds if self.started is None else clock.now() - self.started

    def stream(self, kind: type[AgentText | Thought], text: str) -> None:
        if not self.drafts or not isinstance(self.drafts[-1], kind):
            self.drafts.append(kind())
            self.entries.append(self.drafts[-1])
        # With no other reference to it, Python extends a string in place and copies nothing.
        grown, self.drafts[-1].text = self.drafts[-1].text, ""
        grown += text
        self.drafts[-1].text = grown
        self.action = "Writing" if kind is AgentText else "Thinking"

    def drop_drafts(self) -> None:
        while self.drafts:
            self.drafts.pop().text = ""

    def add_message(self, message: AssistantMessage) -> None:
        if not self.drafts:  # It was not streamed, or is being replayed.
            for part in message.parts:
                if isinstance(part, Reasoning):
                    self.stream(Thought, part.text)
            if message.text:
                self.stream(AgentText, message.text)
        self.drafts.clear()

    def finish_call(self, event: events.ToolFinished) -> None:
        if opened := self.open_calls.pop(event.result.call_id, None):
            _, entry = opened
            entry.detail = event.detail
            if entry.state != "denied":
                entry.state = "failed" if event.result.is_error else "done"
                entry.output = event.result.text
        if event.name == "TodoWrite":
            self.todos = event.detail.get("todos", self.todos)
        self.name_action()

    def name_action(self) -> None:
        running = [entry.call for _, entry in self.open_calls.values()]
        if running and all(call.name == "Task" for call in running):
            self.action = "Waiting for agents"
        elif running:
            self.action = call_label(next(call for call in running if call.name != "Task"))
        elif self.block is None:  # A subagent's row keeps its latest call, which says more.
            self.action = "Thinking"

    def finish_run(self, outcome: Outcome) -> None:
        self.seconds, self.started, self.action = self.elapsed, None, ""
        self.drafts.clear()
        if outcome.status == "error":
            self.entries.append(Note(outcome.reason, "error"))
        elif outcome.status == "cancelled":
            self.entries.append(Note("Interrupted.", "warning"))
        elif outcome.status == "limit":
            self.entries.append(Note(f"Stopped: {outcome.reason}.", "warning"))
