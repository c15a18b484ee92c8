"""Puts a durable run's agents back as its event log left them, so that they go on at that step."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from greenroom.errors import GreenroomError
from greenroom.models.messages import AssistantMessage, Text, ToolResult, UserMessage
from greenroom.models.usage import Usage
from greenroom.runtime import events
from greenroom.runtime.events import Event, Outcome, TaskInfo
from greenroom.runtime.running import RunningAgent, Subagent
from greenroom.runtime.thread import CallState
from greenroom.runtime.transcript import History

_UNFINISHED = ("queued", "running", "waiting")
_STOPPED = "The task stopped before it finished, when the run that had started it ended."
_NOT_MADE = "Error: the call was not made, as the run ended while it waited for approval."


@dataclass
class _AgentState:
    """What one agent's events add up to."""

    history: History = field(default_factory=History)
    inbox: list[UserMessage] = field(default_factory=list)
    asides: list[UserMessage] = field(default_factory=list)
    calls: defaultdict[str, CallState] = field(default_factory=lambda: defaultdict(CallState))
    tasks: dict[str, TaskInfo] = field(default_factory=dict)
    last_turn: AssistantMessage | None = None  # of this run, unless a user's message came after it
    turns: int = 0  # of this run
    model_calls: int = 0  # of this run
    usage: Usage = field(default_factory=Usage)  # of this run

    def take(self, event: Event) -> None:
        self.history.take(event)
        match event:
            case events.MessageQueued(message, aside):
                (self.asides if aside else self.inbox).append(message)
            case events.MessageAdded(UserMessage() as message):
                self.last_turn = None
                with suppress(ValueError):  # The loop's own messages were never queued.
                    (self.asides if message in self.asides else self.inbox).remove(message)
            case events.MessageAdded(AssistantMessage() as message):
                self.last_turn, self.turns = message, self.turns + 1
                for call in message.calls:
                    self.calls.pop(call.id, None)  # An id may come again after a compaction.
            case events.ToolAllowed(call_id):
                self.calls[call_id].allowed = True
            case events.ApprovalAsked(call=call):
                self.calls[call.id].asked = event
            case events.ToolFinished(result=result):
                self.calls[result.call_id].result = result
            case events.UsageReported(usage=usage):
                self.usage, self.model_calls = self.usage + usage, self.model_calls + 1
            case events.TaskUpdated(info):
                self.tasks[info.id] = info

    def end_run(self) -> None:
        """Gives up all that was open. A later run makes no call that this one had left."""
        for id, state in self.calls.items():
            if state.asked and not state.allowed:
                result = ToolResult(id, (Text(_NOT_MADE),), is_error=True)
                self.history.take(events.ToolFinished(state.asked.call.name, result))
        self.history.close_calls()
        self.calls.clear()
        self.last_turn, self.turns, self.model_calls, self.usage = None, 0, 0, Usage()
        for info in self.tasks.values():
            if info.status in _UNFINISHED:
                self.tasks[info.id] = replace(info, status="cancelled", report=_STOPPED)


def resume(main: RunningAgent, log: Iterable[Event]) -> Outcome | None:
    """Restores an agent and its subagents. Returns the last outcome, if nothing is left to do."""
    states: defaultdict[str | None, _AgentState] = defaultdict(_AgentState)
    questions: dict[str, CallState] = {}
    ended: Outcome | None = None
    for event in log:
        states[event.task].take(event)
        match event:
            case events.ApprovalAsked(id, call=call):
                questions[id] = states[event.task].calls[call.id]
            case events.ApprovalAnswered(id):
                questions[id].answer = event
            case events.MessageQueued(task=None, aside=False) | events.RunStarted(task=None):
                ended = None
            case events.RunFinished(outcome, task=None) if not outcome.needs_approval:
                ended = None if outcome.status == "done" and states[None].inbox else outcome
                for state in states.values():
                    state.end_run()
            case events.TaskUpdated(info) if info.status not in _UNFINISHED:
                states[info.id].last_turn, states[info.id].turns = None, 0
    _restore(main, states)
    return ended and replace(ended, usage=Usage())


def _restore(member: RunningAgent, states: defaultdict[str | None, _AgentState]) -> None:
    thread, state = member.thread, states[member.thread.id]
    messages, thread.open_turn = state.history.before_open_turn()
    thread.restore([*messages, *filter(None, [thread.open_turn])])
    thread.fingerprint = state.history.fingerprint
    thread.inbox, thread.asides = state.inbox, state.asides
    thread.turns_taken, thread.usage = state.turns, state.usage
    if member.agent.kind == "harness":  # Each call to a tool of its spec is a message of its own.
        thread.turns_taken = min(state.turns, state.model_calls)
    own_loop = member.agent.kind != "chat"
    for call in thread.open_turn.calls if thread.open_turn else ():
        thread.calls[call.id] = known = state.calls[call.id]
        known.allowed |= own_loop and not known.asked  # Such an agent runs calls by itself.
    if not (thread.open_turn or own_loop) and state.last_turn and not state.last_turn.calls:
        thread.open_turn = state.last_turn  # an answer, which need not be asked for again
    for info in state.tasks.values() if member.agent.kind != "remote" else ():
        agent = None
        with suppress(GreenroomError):  # A follow-up's bundle may no longer have it.
            agent = member.subagent_type(info.type)
        if agent:
            subagent = Subagent(
                member, agent, replace(info, status="waiting") if info.active else info
            )
            _restore(subagent, states)
            thread.usage += subagent.thread.usage
