"""An agent's one attempt at a case: what it is asked, and all that it is seen to do."""

import json
from typing import Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.fields import host_of
from greenroom.agents.spec.kinds import Env
from greenroom.evals.context import TrialContext
from greenroom.evals.results import Check
from greenroom.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from greenroom.models.usage import Usage
from greenroom.runtime import events, transcript
from greenroom.runtime.call import Answer, Call, CallWorkspace
from greenroom.runtime.events import Event, Listener, Outcome
from greenroom.runtime.served.jobs import job_status


class Attempt:
    def __init__(
        self, bundle: Bundle, env: Env, case: Case, context: TrialContext, listener: Listener | None
    ) -> None:
        self.bundle = bundle
        self.case = case
        self.context = context
        self._listener = listener
        messages: list[UserMessage | AssistantMessage] = [
            UserMessage.of(turn.content)
            if turn.role == "user"
            else AssistantMessage((Text(turn.content),))
            for turn in case.history
        ]
        messages.append(UserMessage.of(case.input))
        self.call = Call(
            messages,
            workspace=CallWorkspace(in_test=True),
            caller=context.caller,
            tools=context.tools.get(bundle.slug, ()),
            stubs=case.stubs,
            model_env=env,
            timeout_s=case.timeout_s,
        )
        self.usage = Usage()
        self.judge_usage = Usage()
        self.warnings: list[str] = []
        self._events: list[Event] = [events.MessageAdded(message) for message in messages]

    async def ask(self, call: Call) -> Answer:
        """Runs the agent on a call, with stage's tools whichever model runs."""
        answer = await self.context.runner.run(self.bundle, "stage", call, self.hear)
        if notify := self.bundle.spec.notify:
            sent = f"job.ended ({job_status(answer)}) to {host_of(notify.url)}"
            self.hear(events.Logged(f"In production, a job would send {sent}."))
        return answer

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

    def calls(self) -> list[tuple[ToolCall, ToolResult | None]]:
        """Lists the tool calls in order, subagents' too, without those of unknown tools."""
        calls: dict[int, tuple[ToolCall, ToolResult | None]] = {}
        places: dict[tuple[str | None, str], int] = {}
        for number, event in enumerate(self._events):
            if isinstance(event, events.ToolStarted):
                places[event.task, event.call.id] = number
                calls[number] = event.call, None
            elif isinstance(event, events.ToolFinished):
                place = places[event.task, event.result.call_id]
                calls[place] = calls[place][0], event.result
                if event.detail.get("unavailable"):
                    del calls[place]
        return list(calls.values())

    def transcript(self) -> list[dict[str, Any]]:
        return [json.loads(transcript.encode(event)) for event in self._events]


def answered(outcome: Outcome) -> Check:
    """Checks that the agent answered. Stopping short fails; an unreachable model is an error."""
    if outcome.status == "done":
        return Check.that("answer", True, "It answered.")
    reason = outcome.reason.rstrip(".")
    if outcome.status == "error" and (outcome.failure or not outcome.turns):
        return Check(kind="answer", status="error", detail=f"The agent could not run: {reason}.")
    return Check.that("answer", False, f"It stopped short: {reason}.")
