"""An agent's one attempt at a case: what it is asked, and all that it is seen to do."""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case, EarlierTurn
from greenroom.agents.spec.fields import host_of
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.templates import UnfitBody
from greenroom.agents.spec.triggers import CaseDelivery, Order, ReplyDraft
from greenroom.evals.answers import without_reasoning
from greenroom.evals.calls import SeenCall, calls_in
from greenroom.evals.context import TrialContext
from greenroom.evals.results import Check
from greenroom.evals.stand_ins import StandIns, result_text
from greenroom.models.messages import (
    AssistantMessage,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.models.model import ToolSpec
from greenroom.models.usage import Usage
from greenroom.policy.end_users import EndUser
from greenroom.runtime import events, transcript
from greenroom.runtime.call import Answer, Call, CallWorkspace, OutputOptions, Repo
from greenroom.runtime.events import Event, Listener, Outcome
from greenroom.runtime.labels import arguments_of
from greenroom.runtime.served.jobs import job_status

if TYPE_CHECKING:
    from greenroom.evals.replay.recorder import TrialRecorder

MOST_HANDOVERS = 30  # rounds of calls to the caller's tools, in one turn


class Attempt:
    """Plays the caller: it sends each of the case's messages, and runs the caller's tools."""

    def __init__(
        self,
        bundle: Bundle,
        env: Env,
        case: Case,
        context: TrialContext,
        listener: Listener | None,
        *,
        author: Bundle,
        may_go_on: Callable[[Outcome], Awaitable[bool]],
        recorder: "TrialRecorder | None" = None,
        stand_ins: Callable[..., StandIns] = StandIns,
    ) -> None:
        """Sets up the attempt. `may_go_on` is given the answer of each turn but the last."""
        self.bundle = bundle
        self.case = case
        self.context = context
        self.recorder = recorder
        self._listener = listener
        self._may_go_on = may_go_on
        self._order = order = case.trigger and order_of(case.trigger, bundle, author)
        self.inputs = [order.task] if order else case.inputs
        # A case's own workspace takes the place of the delivery's repository.
        repo = Repo(order.repo, order.ref, order.base) if order and not case.workspace else Repo()
        self.answers: list[str] = []  # of the turns before the current one
        messages = [*earlier_messages(case.history), UserMessage.of(self.inputs[0])]
        said = (each for each in messages if not isinstance(each, ToolResult) and each.text)
        self._events: list[Event] = [events.MessageAdded(message) for message in said]
        self.stand_ins = stand_ins(bundle, author, case, context, self._events.append)
        self.call = Call(
            messages,
            system=case.system,
            output=OutputOptions(schema=case.output_schema),
            client_tools=[ToolSpec(t.name, t.description, t.parameters) for t in case.client_tools],
            tools=context.tools.get(bundle.slug, ()),
            follow_up=self._follow_up if case.turns[1:] or case.client_tools else None,
            workspace=CallWorkspace(repo=repo, in_test=True),
            caller=context.caller,
            user=EndUser(case.user) if case.user else None,
            tester=self.stand_ins,
            recorder=recorder,
            model_env=env,
            timeout_s=case.timeout_s,
        )
        self.usage = Usage()
        self.judge_usage = Usage()
        self.warnings: list[str] = []
        self.earlier_rounds = 0  # of tool calls, before the agent's latest start
        self.reply = ""  # what its trigger would have sent
        self._turn_start = 0  # in the events
        self._handovers = 0

    @property
    def turn(self) -> int:
        """The number of the current turn, from 1."""
        return len(self.answers) + 1

    async def ask(self, call: Call) -> Answer:
        """Runs the agent through the turns, with stage's tools whichever model runs."""
        answer = await self.context.runner.run(self.bundle, "stage", call, self.hear)
        if notify := self.bundle.spec.notify:
            sent = f"job.ended ({job_status(answer)}) to {host_of(notify.url)}"
            self.hear(events.Logged(f"In production, a job would send {sent}."))
        if self._order and self._order.reply:
            self.reply = _unsent(self._order.reply, answer)
        if answer.pending:
            reason = f"it was still calling the caller's tools after {MOST_HANDOVERS} rounds"
            answer = replace(answer, reason=reason)
        return replace(answer, text=without_reasoning(answer.text))

    def hear(self, event: Event) -> None:
        if isinstance(event, events.UsageReported):
            self.usage += event.usage
        elif isinstance(event, events.Notice):
            self.warnings.append(event.text)
        if transcript.is_recorded(event):
            self._events.append(event)
        if self._listener:
            self._listener(event)

    def hear_judge(self, event: Event) -> None:
        if isinstance(event, events.UsageReported):
            self.judge_usage += event.usage
            if self._listener:
                self._listener(event)

    def calls(self, *, this_turn: bool = False) -> list[SeenCall]:
        """Lists the tool calls in order, subagents' too."""
        return calls_in(self._events[self._turn_start if this_turn else 0 :])

    def transcript(self) -> list[dict[str, Any]]:
        return [json.loads(transcript.encode(event)) for event in self._events]

    async def _follow_up(self, outcome: Outcome) -> Sequence[UserMessage | ToolResult]:
        if messages := await self._next_messages(outcome):
            self.earlier_rounds += rounds_of(outcome)
        return messages

    async def _next_messages(self, outcome: Outcome) -> Sequence[UserMessage | ToolResult]:
        if self.stand_ins.faults:
            return ()
        if outcome.pending and self._handovers < MOST_HANDOVERS:
            self._handovers += 1
            results = [self._run_for_agent(call) for call in outcome.pending]
            return () if self.stand_ins.faults else results
        if outcome.status != "done" or self.turn == len(self.inputs):
            return ()
        text = without_reasoning(outcome.text)
        if not await self._may_go_on(replace(outcome, text=text)):
            return ()
        self.answers.append(text)
        self._turn_start, self._handovers = len(self._events), 0
        return [UserMessage.of(self.inputs[self.turn - 1])]

    def _run_for_agent(self, call: ToolCall) -> ToolResult:
        """Answers a call to one of the caller's tools, from the stubs."""
        text = self.stand_ins.stub(call.name, arguments_of(call))
        if text is None:
            text = f"No stub rule fits {call.name} with {call.arguments[:200]}. Add one, or a stub."
            self.stand_ins.fault(text)
        result = ToolResult(call.id, (Text(text or "(no output)"),))
        self.hear(events.ToolStarted(call))
        self.hear(events.ToolFinished(call.name, result, {"stubbed": True}))
        return result


def earlier_messages(history: Sequence[EarlierTurn]) -> Iterator[Message]:
    """Yields a fixed history as the model sees it, with each answer's calls before it."""
    for number, turn in enumerate(history):
        for place, made in enumerate(turn.calls):
            arguments = json.dumps(made.arguments, ensure_ascii=False)
            call = ToolCall(f"earlier_{number}_{place}", made.tool, arguments)
            yield AssistantMessage((call,))
            yield ToolResult(call.id, (Text(result_text(made.result) or "(no output)"),))
        if turn.role == "user":
            yield UserMessage.of(turn.content)
        elif turn.content.strip():
            yield AssistantMessage((Text(turn.content),))


def rounds_of(outcome: Outcome) -> int:
    """Counts the replies that called tools, which are all but an answer."""
    return outcome.turns - (outcome.status == "done")


def order_of(delivery: CaseDelivery, bundle: Bundle, author: Bundle) -> Order:
    """Fills in the bundle's trigger or, for a baseline with none that fits, the author's."""
    with suppress(UnfitBody):
        return delivery.order(bundle.spec.triggers, bundle.spec.repos)
    return delivery.order(author.spec.triggers, author.spec.repos)


def _unsent(reply: ReplyDraft, answer: Answer) -> str:
    result = without_reasoning(answer.text)
    url, _, body = reply.finished(
        job="JOB", status=job_status(answer), result=result, branch="BRANCH"
    )
    return f"POST {url}\n{json.dumps(json.loads(body), indent=2, ensure_ascii=False)}"


def answered(outcome: Outcome) -> Check:
    """Checks that the agent answered. Stopping short fails; an unreachable model is an error."""
    if outcome.status == "done" and not outcome.text.strip():
        return Check.that("answer", False, "Its answer is empty, apart from any reasoning.")
    if outcome.status == "done":
        return Check.that("answer", True, "It answered.")
    reason = outcome.reason.rstrip(".")
    if outcome.status == "error" and (outcome.failure or not outcome.turns):
        return Check(kind="answer", status="error", detail=f"The agent could not run: {reason}.")
    return Check.that("answer", False, f"It stopped short: {reason}.")
