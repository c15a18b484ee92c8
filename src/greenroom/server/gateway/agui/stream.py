"""A run's events, written as AG-UI's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from ag_ui import core as agui
from ag_ui.encoder import EventEncoder

from greenroom.models.encoding import mend
from greenroom.models.messages import AssistantMessage, ToolCall, ToolResult
from greenroom.models.usage import Usage
from greenroom.platform.errors import Refusal
from greenroom.runtime import events
from greenroom.runtime.events import Event, Outcome, TaskInfo

Events = Iterator[agui.BaseEvent]
_ENCODER = EventEncoder()


class AgentStream:
    """Opens and closes the messages and calls of one agent in a run, as AG-UI asks."""

    def __init__(self, new_id: Callable[[], str], subagent: str | None = None) -> None:
        self._new_id = new_id
        self.subagent = subagent
        self.start: agui.SubagentStartedEvent | None = None
        self.unanswered: set[str] = set()  # the calls that the client has, with no result yet
        self._by: dict[str, Any] = {"subagent_run_id": subagent}
        self._turn = ""  # the message that its text and calls belong to
        self._answered = False  # a result has come, so what it says next is a new turn
        self._text = ""  # the message that is open
        self._thought = ""  # the reasoning that is open

    def say(self, delta: str) -> Events:
        if not self._text:
            yield from self.pause()
            self._text = self._turn = self._new_id()
            self._answered = False
            yield agui.TextMessageStartEvent(message_id=self._text, role="assistant", **self._by)
        yield agui.TextMessageContentEvent(message_id=self._text, delta=mend(delta), **self._by)

    def think(self, delta: str) -> Events:
        if not self._thought:
            yield from self.pause()
            self._thought = self._new_id()
            yield agui.ReasoningStartEvent(message_id=self._thought, **self._by)
            yield agui.ReasoningMessageStartEvent(message_id=self._thought, **self._by)
        id = self._thought
        yield agui.ReasoningMessageContentEvent(message_id=id, delta=mend(delta), **self._by)

    def pause(self) -> Events:
        """Closes what is open."""
        if self._text:
            yield agui.TextMessageEndEvent(message_id=self._text, **self._by)
        if self._thought:
            yield agui.ReasoningMessageEndEvent(message_id=self._thought, **self._by)
            yield agui.ReasoningEndEvent(message_id=self._thought, **self._by)
        self._text = self._thought = ""

    def take_turn(self) -> None:
        """Begins a turn that may have no text."""
        if self._answered or not self._turn:
            self._turn, self._answered = self._new_id(), False

    def forget_turn(self) -> None:
        self._turn = ""

    def call(self, call: ToolCall) -> Events:
        yield from self.pause()
        self.unanswered.add(call.id)
        fields = {"tool_call_id": self.call_id(call.id), **self._by}
        yield agui.ToolCallStartEvent(
            tool_call_name=mend(call.name), parent_message_id=self._turn or None, **fields
        )
        yield agui.ToolCallArgsEvent(delta=mend(call.arguments) or "{}", **fields)
        yield agui.ToolCallEndEvent(**fields)

    def result(self, result: ToolResult) -> Events:
        yield from self.pause()
        self._answered = True
        self.unanswered.discard(result.call_id)
        yield agui.ToolCallResultEvent(
            message_id=self._new_id(),
            tool_call_id=self.call_id(result.call_id),
            content=mend(result.text),
            role="tool",
            **self._by,
        )

    def call_id(self, id: str) -> str:
        """Makes a call's id unique in the run, as two agents' models may choose the same one."""
        return mend(f"{self.subagent}-{id}" if self.subagent else id)


class Stream:
    """Translates a run. RUN_STARTED waits for output, so an early failure has its own status."""

    def __init__(self, asked: agui.RunAgentInput, run_id: str) -> None:
        self._asked = asked
        self._run_id = run_id  # ours, which no other run of the thread has
        self._first_run_id = run_id  # names subagents, which outlast an interrupt
        self._numbers = count(1)
        self._started = False
        self._agents: dict[str | None, AgentStream] = {None: AgentStream(self._new_id)}
        self._usage: dict[str, Usage] = defaultdict(Usage)
        self._starts = Counter[str]()  # of each task
        self._asking: dict[str, tuple[str, str | None]] = {}  # an approval's call and subagent
        self._resumed: list[agui.SubagentStartedEvent] = []  # to be announced again

    def of(self, event: Event) -> bytes:
        return self._frames(self._translate(event))

    def continue_from(self, run_id: str, job: str) -> None:
        """Goes on with a run that has become a job. A message's id then leads feedback there."""
        self._first_run_id = run_id
        self._run_id = self._run_id.replace("run_", f"{job}-")

    def recall(self, event: Event) -> None:
        """Takes in an event that the client had in an earlier run, and sends nothing."""
        list(self._translate(event))
        self._usage.clear()
        for agent in self._agents.values():
            agent.forget_turn()
        self._resumed = [agent.start for agent in self._agents.values() if agent.start]

    def finished(self, outcome: Outcome, calls: Sequence[ToolCall]) -> bytes:
        main = self._agents[None]
        last = [*main.pause(), *(event for call in calls for event in main.call(call))]
        if outcome.status == "limit":
            last.append(agui.CustomEvent(name="greenroom.limit", value={"reason": outcome.reason}))
        pending = [main.call_id(call.id) for call in calls]
        success = agui.RunFinishedSuccessOutcome(pending_tool_call_ids=pending or None)
        return self._frames([*last, *self._end(success)])

    def interrupted(self, interrupts: Mapping[str, agui.Interrupt]) -> bytes:
        """Ends the run with an interrupt for each approval's id, which it ties to its call."""
        for approval, each in interrupts.items():
            each.tool_call_id, each.subagent_run_id = self._asking[approval]
        outcome = agui.RunFinishedInterruptOutcome(interrupts=[*interrupts.values()])
        return self._frames(self._end(outcome))

    def cancelled(self) -> bytes:
        return self._frames(self._end(agui.RunFinishedCancelledOutcome()))

    def _end(self, outcome: agui.RunFinishedOutcome) -> Events:
        for agent in reversed(self._agents.values()):
            yield from agent.pause()
            if (id := agent.subagent) and isinstance(outcome, agui.RunFinishedInterruptOutcome):
                own = [each.id for each in outcome.interrupts if each.subagent_run_id == id]
                waits = agui.SubagentFinishedSuspendedOutcome(interrupt_ids=own or None)
                yield agui.SubagentFinishedEvent(subagent_run_id=id, outcome=waits)
            elif id:
                yield agui.SubagentErrorEvent(
                    subagent_run_id=id, message="cancelled", code="cancelled"
                )
        yield agui.RunFinishedEvent(
            thread_id=self._asked.thread_id,
            run_id=self._asked.run_id,
            outcome=outcome,
            usage=self._tokens(),
        )

    def failed(self, refusal: Refusal) -> bytes:
        closing = [event for agent in self._agents.values() for event in agent.pause()]
        message, code = mend(str(refusal)), str(refusal.status)
        error = agui.RunErrorEvent(message=message, code=code, usage=self._tokens())
        return self._frames([*closing, error])

    def _translate(self, event: Event) -> Events:
        if (agent := self._agents.get(event.task)) is None:
            return
        match event:
            case events.TextDelta(text) if text:
                yield from agent.say(text)
            case events.ReasoningDelta(text) if text:
                yield from agent.think(text)
            case events.MessageAdded(AssistantMessage()):
                yield from agent.pause()
                agent.take_turn()
            case events.Retrying():
                yield from agent.pause()
            case events.ToolStarted(call) if call.id not in agent.unanswered:  # Else it has waited.
                agent.take_turn()
                yield from agent.call(call)
            case events.ToolFinished(result=result):
                yield from agent.result(result)
            case events.ApprovalAsked(id, call=call):
                self._asking[id] = agent.call_id(call.id), agent.subagent
            case events.UsageReported(model, usage):
                self._usage[model] += usage
            case events.TaskUpdated(info):
                yield from self._subagent(info, agent)

    def _subagent(self, info: TaskInfo, parent: AgentStream) -> Events:
        if info.active and info.id not in self._agents:
            self._starts[info.id] += 1  # A task that is given more work needs a new id.
            again = f"-{self._starts[info.id]}" if self._starts[info.id] > 1 else ""
            id = f"{self._first_run_id}-{info.id}{again}"
            self._agents[info.id] = child = AgentStream(self._new_id, id)
            child.start = agui.SubagentStartedEvent(
                subagent_run_id=id,
                name=mend(info.type),
                description=mend(info.description) or None,
                parent_subagent_run_id=parent.subagent,
                parent_tool_call_id=parent.call_id(info.call_id) if info.call_id else None,
            )
            yield child.start
        elif info.active or info.status == "waiting":  # It may yet go on in this run.
            return
        elif agent := self._agents.pop(info.id, None):
            id = agent.subagent or ""
            yield from agent.pause()
            report = mend(info.report)
            if info.status == "done":
                yield agui.SubagentFinishedEvent(subagent_run_id=id, result=report or None)
            else:
                message = report or info.status
                yield agui.SubagentErrorEvent(subagent_run_id=id, message=message, code=info.status)

    def _frames(self, stream: Iterable[agui.BaseEvent]) -> bytes:
        text = "".join(map(_ENCODER.encode, stream))
        if text and not self._started:
            self._started = True
            started = agui.RunStartedEvent(
                thread_id=self._asked.thread_id,
                run_id=self._asked.run_id,
                parent_run_id=self._asked.parent_run_id,
                protocol_version=agui.PROTOCOL_VERSION,
            )
            text = "".join(map(_ENCODER.encode, [started, *self._resumed])) + text
        return text.encode()

    def _tokens(self) -> list[agui.TokenUsage] | None:
        return [
            agui.TokenUsage(
                model=model,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                total_tokens=usage.total_tokens,
                cached_input_tokens=usage.cache_read_tokens,
            )
            for model, usage in self._usage.items()
        ] or None

    def _new_id(self) -> str:
        return f"{self._run_id}-{next(self._numbers)}"
