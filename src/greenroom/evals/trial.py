"""Runs one trial of a case: asks the agent, and checks what it said and did."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case, ClientTool
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.templates import UnfitBody
from greenroom.errors import GreenroomError, origin
from greenroom.evals.attempt import Attempt, answered, order_of
from greenroom.evals.checks import run_checks, verdict_of
from greenroom.evals.code.evaluation import CodeEvaluation
from greenroom.evals.context import TrialContext
from greenroom.evals.judge import NO_JUDGE, judge
from greenroom.evals.results import Check, Status, Trial, WorkspaceResult
from greenroom.evals.selection import FallbackCase
from greenroom.evals.stand_ins import StandIns
from greenroom.evals.tool_names import ToolNames, argument_slip
from greenroom.runtime.events import Listener, Outcome
from greenroom.runtime.served.host import taken_client_tools

if TYPE_CHECKING:
    from greenroom.evals.replay.recorder import TrialRecorder

_log = logging.getLogger(__name__)


class CaseRunner:
    """Runs the trials of one case on one bundle, with `env`'s models and stage's tools.

    `author` is the bundle that the case comes from, if it is another. Its judge does the grading.
    """

    def __init__(
        self,
        bundle: Bundle,
        env: Env,
        case: Case,
        context: TrialContext,
        *,
        author: Bundle | None = None,
    ) -> None:
        self.bundle, self.env, self.case, self.context = bundle, env, case, context
        self.author = author or bundle
        self.tested = bundle.without_fallback(case.place if isinstance(case, FallbackCase) else 0)
        self.stand_ins: Callable[..., StandIns] = StandIns
        self.evaluation = None
        if case.workspace:
            repository = bool(bundle.spec.sandbox)
            self.evaluation = CodeEvaluation(case.workspace, case.timeout_s, repository=repository)

    @property
    def model(self) -> str:
        """Names the model that is tested."""
        if chosen := self.tested.model(self.env):
            return f"{chosen[0].name}/{chosen[1]}"
        return "mock" if self.tested.is_mock(self.env) else "remote"

    def reason_not_to_run(self) -> tuple[Status, str] | None:
        """Returns the status and reason of a case that cannot run, before anything is spent."""
        bundle, case = self.bundle, self.case
        if case.trigger:
            try:
                order_of(case.trigger, bundle, self.author)
            except UnfitBody as error:  # Only a dataset's row gets this far.
                return "error", str(error)
        if bundle.is_mock(self.env):
            if case.workspace or any(checks.has_checks for checks in case.all_checks):
                return "skipped", "The agent has no model: it is the mock, which only echoes."
            return None
        if any(checks.judge for checks in case.all_checks) and not self.author.judge():
            return "error", NO_JUDGE
        if reason := _why_not_offered(bundle.spec, case.client_tools):
            return "error", reason
        if slip := ToolNames(self.author, case, self.context.tools.get(bundle.slug, ())).slip():
            return "error", slip
        return None

    async def run_trial(self, listener: Listener | None = None, number: int = 1) -> Trial:
        """Runs it once. Whatever goes wrong is in the result."""
        if recordings := self.context.recordings.get(self.bundle):
            return await recordings.trial(
                self.case, number, lambda recorder: _Trial(self, listener, recorder).run()
            )
        return await _Trial(self, listener, None).run()


class _Trial:
    def __init__(
        self, runner: CaseRunner, listener: Listener | None, recorder: "TrialRecorder | None"
    ) -> None:
        self._case, self._author, self._evaluation = runner.case, runner.author, runner.evaluation
        self._attempt = Attempt(
            runner.tested,
            runner.env,
            runner.case,
            runner.context,
            listener,
            author=runner.author,
            may_go_on=self._check_turn,
            recorder=recorder,
            stand_ins=runner.stand_ins,
        )
        self._answer = ""
        self._agent_s = 0.0
        self._checks: list[Check] = []
        self._workspace: WorkspaceResult | None = None

    async def run(self) -> Trial:
        attempt = self._attempt
        try:
            await self._ask_and_check()
        except Exception as error:  # A fault in one trial must not lose the others.
            _log.debug("%s failed with %s", self._case.name, origin(error))
            detail = str(error) if isinstance(error, GreenroomError) else repr(error)
            self._checks.append(Check(kind="run", status="error", detail=detail))
        verdict = verdict_of(self._checks)
        calls = attempt.calls()
        return Trial(
            status=verdict.status,
            detail=verdict.detail,
            answer=self._answer,
            checks=self._checks,
            tools=[seen.call.name for seen in calls if not seen.unavailable],
            usage=attempt.usage,
            judge_usage=attempt.judge_usage,
            duration_s=round(max(self._agent_s, 0), 3),
            warnings=list(dict.fromkeys([*attempt.warnings, *attempt.stand_ins.names.doubts()])),
            workspace=self._workspace,
            reply=attempt.reply,
            transcript=attempt.transcript(),
        )

    async def _ask_and_check(self) -> None:
        attempt, case = self._attempt, self._case
        of_project: Sequence[Check] = ()
        if self._evaluation:
            done = await self._evaluation.run(attempt)
            outcome, seconds = done.outcome, done.agent_s
            of_project, self._workspace = done.checks, done.result
        else:
            started = time.monotonic()
            outcome = await attempt.ask(attempt.call)
            seconds = time.monotonic() - started
        self._answer, self._agent_s = outcome.text, self._agent_s + seconds
        if slip := argument_slip(case, attempt.stand_ins.declared):
            attempt.stand_ins.fault(slip)
        if faults := attempt.stand_ins.faults:  # What it did then says nothing of the agent.
            self._checks += [Check(kind="run", status="error", detail=each) for each in faults]
        elif self._holds:
            self._add([answered(outcome)], of_turn=bool(case.turns))
            has_answer = self._holds
            self._checks += of_project
            if has_answer:
                await self._check([*case.turns[-1:], case], outcome.text)
        if case.turns[attempt.turn :]:
            unsent = f"The conversation ended after turn {attempt.turn} of {len(case.turns)}."
            self._checks.append(Check(kind="turns", status="skipped", detail=unsent))

    async def _check_turn(self, outcome: Outcome) -> bool:
        """Checks a turn before the last. Those after one that did not pass are never sent."""
        started = time.monotonic()
        self._add([answered(outcome)], of_turn=True)
        if self._holds:
            await self._check([self._case.turns[self._attempt.turn - 1]], outcome.text)
        self._agent_s -= time.monotonic() - started  # which the agent did not spend
        return self._holds

    async def _check(self, sections: Sequence[Checks], answer: str) -> None:
        """Runs the checks of the current turn, or the case's. A judge comes last, as it costs."""
        attempt = self._attempt
        for checks in sections:
            of_turn = checks is not self._case
            found = await run_checks(checks, answer, attempt.calls(this_turn=of_turn))
            self._add(found, of_turn=of_turn)
        for checks in (each for each in sections if each.judge):
            if self._holds:
                verdict = await judge(self._author, attempt, checks.judge, answer, self._workspace)
            else:
                if attempt.recorder:
                    # Its verdict is recorded, so that mending the other check needs no model.
                    with attempt.recorder.in_reserve():
                        await judge(self._author, attempt, checks.judge, answer, self._workspace)
                unasked = "The judge was not asked, as another check had not passed."
                verdict = Check(kind="judge", status="skipped", detail=unasked)
            verdict = verdict.model_copy(update={"rubric": checks.judge})
            self._add([verdict], of_turn=checks is not self._case)

    def _add(self, checks: Sequence[Check], *, of_turn: bool) -> None:
        turn = self._attempt.turn
        for check in checks:
            placed = {"turn": turn, "detail": f"Turn {turn}: {check.detail}"}
            self._checks.append(check.model_copy(update=placed) if of_turn else check)

    @property
    def _holds(self) -> bool:
        return all(check.status == "passed" for check in self._checks)


def _why_not_offered(spec: Spec, client_tools: Sequence[ClientTool]) -> str | None:
    """Says why the agent would never see one of the caller's tools."""
    if client_tools and spec.kind == "harness":
        return "A harness agent takes no `client_tools`. Give it the tool in its own `tools`."
    for name in (tool.name for tool in client_tools if spec.kind == "chat"):
        if any(name == own.name for own in spec.tools):
            return f"`client_tools` has '{name}', and so has the agent. Rename one of the two."
        if not taken_client_tools(spec, [name]):
            return (
                f"The agent is never offered the caller's tool '{name}'. It needs "
                "`llm.client_tools: true`, and `permissions` that do not limit its tools."
            )
    return None
