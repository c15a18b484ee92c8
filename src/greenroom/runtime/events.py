"""The typed stream that a run yields. Everything a person or a client sees is made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from greenroom.models.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage
from greenroom.models.model import Failure
from greenroom.models.usage import Usage

# `waiting`: for the results of tools that the caller runs, or for a person's approval.
Status = Literal["done", "waiting", "limit", "error", "cancelled"]
Limit = Literal["turns", "time", "output", "cost"]
Replacement = Literal["compaction", "fork", "rewind", "redo"]


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    text: str  # the answer, or the last words before the run stopped
    reason: str = ""  # why it stopped short
    turns: int = 0  # model calls
    usage: Usage = Usage()  # subagents included
    pending: tuple[ToolCall, ...] = ()  # the calls that a `waiting` run waits for
    failure: Failure | None = None  # set when it was the model that failed
    retry_after_s: float | None = None
    limit: Limit | None = None  # which one a `limit` run reached
    model: str = ""  # the one that answered last

    @property
    def needs_approval(self) -> bool:
        return self.status == "waiting" and not self.pending


CANCELLED = Outcome("cancelled", "", "interrupted")
BROKEN = Outcome("error", "", "an internal error ended the run")


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """A delegated task as it stands: all that its block shows."""

    id: str
    type: str
    description: str
    parent: str | None = None
    call_id: str = ""  # of the latest call that gave it work
    color: str = "blue"
    background: bool = False
    status: Literal["queued", "running"] | Status = "queued"
    notes: tuple[str, ...] = ()
    worktree: str | None = None
    branch: str | None = None
    report: str = ""
    usage: Usage = Usage()  # its own subagents included
    server_notes: tuple[str, ...] = ()  # those of `notes` that its next run replaces

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")


@dataclass(slots=True)
class _Event:
    task: str | None = field(default=None, kw_only=True)  # None for the main agent


@dataclass(slots=True)
class RunStarted(_Event):
    agent: str
    model: str
    fingerprint: str = ""  # of the system prompt and tools
    type: Literal["run_started"] = "run_started"


@dataclass(slots=True)
class TextDelta(_Event):
    text: str
    type: Literal["text_delta"] = "text_delta"


@dataclass(slots=True)
class ReasoningDelta(_Event):
    text: str
    type: Literal["reasoning_delta"] = "reasoning_delta"


@dataclass(slots=True)
class Retrying(_Event):
    """The deltas since the last message are void."""

    reason: str
    delay_s: float
    type: Literal["retrying"] = "retrying"


@dataclass(slots=True)
class MessageAdded(_Event):
    """A whole message joined the history. An assistant's repeats the deltas before it."""

    message: UserMessage | AssistantMessage
    type: Literal["message"] = "message"


@dataclass(slots=True)
class UsageReported(_Event):
    """One model call was paid for."""

    model: str
    usage: Usage
    duration_s: float = 0.0
    type: Literal["usage"] = "usage"


@dataclass(slots=True)
class ToolStarted(_Event):
    call: ToolCall
    type: Literal["tool_started"] = "tool_started"


@dataclass(slots=True)
class ToolDenied(_Event):
    """Comes between a call's start and its finish."""

    call: ToolCall
    reason: str
    rules: tuple[str, ...] = ()  # the rules that would allow it, where some would
    type: Literal["tool_denied"] = "tool_denied"


@dataclass(slots=True)
class ToolFinished(_Event):
    """Ends a tool call. Each gets exactly one, also when its run is cancelled."""

    name: str
    result: ToolResult
    detail: dict[str, Any] = field(default_factory=dict)
    type: Literal["tool_finished"] = "tool_finished"


@dataclass(slots=True)
class HistoryReplaced(_Event):
    messages: tuple[Message, ...]
    cause: Replacement = "compaction"
    prompts: int | None = None  # after a rewind, how many of the user's prompts remain
    type: Literal["history_replaced"] = "history_replaced"


@dataclass(slots=True)
class Notice(_Event):
    text: str
    type: Literal["notice"] = "notice"


@dataclass(slots=True)
class TaskUpdated(_Event):
    """Reports a task's state. `task` is the delegating agent; the child's id is `info.id`."""

    info: TaskInfo
    type: Literal["task_updated"] = "task_updated"


@dataclass(slots=True)
class CommandEnded(_Event):
    """A background command ended, and it was not its agent that ended it."""

    id: str
    command: str
    state: str  # how it ended, in words
    exit_code: int | None
    type: Literal["command_ended"] = "command_ended"


# Only a durable run has the next five. They hold what its next process must know to go on.


@dataclass(slots=True)
class MessageQueued(_Event):
    """A message waits for the agent's next turn, where it joins the history."""

    message: UserMessage
    aside: bool = False  # no run goes on for its sake
    type: Literal["message_queued"] = "message_queued"


@dataclass(slots=True)
class ToolAllowed(_Event):
    """A call is about to take effect. Once this is stored, it is never made again."""

    call_id: str
    type: Literal["tool_allowed"] = "tool_allowed"


@dataclass(slots=True)
class ApprovalAsked(_Event):
    """A call waits for a person. It has no result when its run ends as `waiting`."""

    id: str
    agent: str
    call: ToolCall
    reason: str
    diff: str | None = None
    type: Literal["approval_asked"] = "approval_asked"


@dataclass(slots=True)
class ApprovalAnswered(_Event):
    id: str
    allowed: bool
    by: str = ""  # empty when its time ran out
    reason: str = ""
    type: Literal["approval_answered"] = "approval_answered"


@dataclass(slots=True)
class Logged(_Event):
    """Text for a job's log that no other event says, such as a CLI's standard error."""

    text: str
    type: Literal["logged"] = "logged"


@dataclass(slots=True)
class RunFinished(_Event):
    """Ends every run exactly once, also when it is cancelled."""

    outcome: Outcome
    type: Literal["run_finished"] = "run_finished"


Event = (
    RunStarted
    | TextDelta
    | ReasoningDelta
    | Retrying
    | MessageAdded
    | UsageReported
    | ToolStarted
    | ToolDenied
    | ToolFinished
    | HistoryReplaced
    | Notice
    | TaskUpdated
    | CommandEnded
    | MessageQueued
    | ToolAllowed
    | ApprovalAsked
    | ApprovalAnswered
    | Logged
    | RunFinished
)

# Called in order, on the event loop. It must not block or raise.
Listener = Callable[[Event], None]
