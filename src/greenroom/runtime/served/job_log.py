"""A job's log, for a person to read."""

from collections.abc import Callable
from textwrap import indent

from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.history import clip
from greenroom.runtime.labels import call_label, cost_label
from greenroom.text import printable

MAX_CHARACTERS = 1_000_000
# The types of the events that it reads.
SHOWN_KINDS = frozenset(
    {"run_started", "message", "tool_started", "tool_finished", "notice", "run_finished"}
    | {"approval_asked", "approval_answered", "logged", "usage"}
)
_RESULT_CHARACTERS = 2000
_NESTED = "    "  # before a subagent's lines


class JobLog:
    def __init__(self, reader: Callable[[str], None] | None = None) -> None:
        self._pieces: list[str] = []
        self._room = MAX_CHARACTERS
        self._reader = reader
        self._usage = Usage()  # of the run so far, which may have waited or been interrupted

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def write(self, text: str) -> None:
        if self._room <= 0:
            return
        if len(text := printable(text)) >= self._room:
            text = f"{text[: self._room]}\n[The log is full. The job goes on.]\n"
        self._pieces.append(text)
        self._room -= len(text)
        if self._reader:
            self._reader(text)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Logged):
            self.write(event.text)
        elif isinstance(event, events.UsageReported):
            self._usage += event.usage
        elif isinstance(event, events.RunFinished):
            if not event.outcome.needs_approval:
                self._end(event)
        elif line := _line(event):
            self.write(indent(f"{line}\n", _NESTED if event.task else ""))

    def _end(self, event: events.RunFinished) -> None:
        reason = event.outcome.reason.rstrip(".")
        end = f"Stopped: {reason}" if reason else "Done"
        if event.task:
            self.write(f"{_NESTED}{end}.\n")
        else:
            usage, self._usage = self._usage, Usage()
            self.write(f"{end}. {usage.total_tokens} tokens, {cost_label(usage)}.\n")


def _line(event: events.Event) -> str:
    match event:
        case events.RunStarted() if event.model:
            return f"{event.agent} started on {event.model}."
        case events.MessageAdded() if event.message.role == "assistant":
            return event.message.text.strip()
        case events.ToolStarted():
            return f"> {call_label(event.call)}"
        case events.ToolFinished():
            text = clip(event.result.text.rstrip().lstrip("\n"), _RESULT_CHARACTERS)
            return "\n".join(f"  {line}" for line in text.splitlines())
        case events.Notice():
            return f"Warning: {event.text}"
        case events.ApprovalAsked():
            return f"{call_label(event.call)} waits for approval ({event.id})."
        case events.ApprovalAnswered(by=""):
            return f"Nobody answered {event.id} in time, so it is denied."
        case events.ApprovalAnswered():
            verb = "allowed" if event.allowed else "denied"
            return f"{event.by} {verb} {event.id}{f': {event.reason}' if event.reason else '.'}"
    return ""
