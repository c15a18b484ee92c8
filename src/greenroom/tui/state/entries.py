"""The things that a transcript is made of. Their text is raw: drawing makes it safe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from greenroom.models.messages import ToolCall
from greenroom.runtime.events import TaskInfo

if TYPE_CHECKING:
    from greenroom.tui.state.board import Conversation

Span = tuple[str, str]  # text, and its Rich style


@dataclass(eq=False)
class Entry:
    toggled: bool = field(default=False, kw_only=True)  # folded the other way from the rest


@dataclass(eq=False)
class Said(Entry):
    """By the person or, in a subagent's transcript, by whoever gave it work."""

    text: str


@dataclass(eq=False)
class Context(Entry):
    """What the runtime told the model. It shows only when details are on."""

    text: str


@dataclass(eq=False)
class Answer(Entry):
    text: str = ""


@dataclass(eq=False)
class Thought(Entry):
    text: str = ""


@dataclass(eq=False)
class Call(Entry):
    call: ToolCall
    state: Literal["running", "done", "failed", "denied"] = "running"
    output: str = ""
    detail: dict[str, Any] = field(default_factory=dict)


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
