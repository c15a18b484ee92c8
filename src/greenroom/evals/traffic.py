"""Runs a candidate on conversations that production has answered, and compares the answers."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from greenroom.agents.agent import Agent
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.monitors import Monitor
from greenroom.evals.calls import SeenCall, calls_in
from greenroom.evals.case import CaseRun
from greenroom.evals.checks import verdict_of
from greenroom.evals.comparison import Pairing
from greenroom.evals.context import TrialContext
from greenroom.evals.judge import Evidence, JudgeModel
from greenroom.evals.monitors import score
from greenroom.evals.results import CaseResult, Check, Status, Trial
from greenroom.evals.schedule import CostCap, Ledger, OpenCase, TrialKey, run_trials
from greenroom.evals.stand_ins import StandIns, result_text
from greenroom.evals.traffic_report import Answered, TrafficReport, TrafficResult
from greenroom.evals.trial import CaseRunner
from greenroom.models.usage import Usage
from greenroom.runtime.delegation import AskTool, TaskTool
from greenroom.runtime.events import Event, Listener, UsageReported
from greenroom.runtime.labels import arguments_of
from greenroom.runtime.transcript import decode_event
from greenroom.text import counted, one_line
from greenroom.tools.knowledge.tools import ReadKnowledge, SearchKnowledge
from greenroom.tools.own.calculator import Calculator
from greenroom.tools.own.current_time import CurrentTime
from greenroom.tools.skills import SkillTool
from greenroom.tools.todo import TodoWrite
from greenroom.tools.tool import Tool, ToolWrapper

NOT_RECORDED = "This call did not run: this is a test, and it has no recorded result."
# These reach nothing outside the bundle, so they run, and a change to the bundle shows in them.
SELF_CONTAINED = (Calculator, SearchKnowledge, ReadKnowledge, SkillTool, TodoWrite)


@dataclass(frozen=True)
class Recorded:
    """One of production's runs."""

    case: Case  # named by the run's id
    version: int
    evidence: Evidence
    usage: Usage  # of its model calls, with no judge's
    model_s: float
    whole: bool  # False if it went on from an earlier run, and so paid for only a part


async def run_traffic(
    report: TrafficReport,
    candidate: Bundle,
    monitors: Sequence[Monitor],
    traffic: Sequence[Recorded],
    context: TrialContext,
    max_cost: float | None,
    on_result: Callable[[TrafficResult], None],
) -> None:
    """Fills in the report. Production's answers are scored again, and never made again."""
    started, cap, runners = time.monotonic(), CostCap(max_cost), list[_Runner]()

    def cases() -> Iterator[OpenCase]:
        for place, recorded in enumerate(traffic):
            runners.append(_Runner(candidate, report.models, recorded, context, monitors))
            yield OpenCase(place, CaseRun(runners[place]))

    report.stopped = await run_trials(cases(), _Telling(runners, on_result), cap)
    ended = [(runner.recorded, runner.result) for runner in runners if runner.result]
    report.results = results = [result for _, result in ended]
    report.usage = sum((runner.spent for runner in runners), Usage())
    report.cost_usd, report.duration_s = report.usage.cost_usd, round(time.monotonic() - started, 3)
    report.warnings += dict.fromkeys(filter(None, (cap.unpriced, report.stopped)))
    if not report.stopped:
        _compare(report, monitors, [result for recorded, result in ended if recorded.whole])
    counts = Counter(result.status for result in results)
    report.summary = _summary(results, counts, len(traffic))
    compared = report.comparison and report.comparison.pairs
    report.status = "passed" if compared and not (counts["error"] or report.worse) else "failed"


def _summary(results: Sequence[TrafficResult], counts: Counter[Status], total: int) -> str:
    changed, left = sum(each.changed for each in results), total - len(results)
    parts = {
        f"{changed} of {counted(len(results), 'answer')} changed": True,
        f"{counts['skipped']} left out for a call with no recorded result": counts["skipped"],
        counted(counts["error"], "error"): counts["error"],
        f"{left} not run": left,
    }
    return ", ".join(part for part, holds in parts.items() if holds)


def _compare(
    report: TrafficReport, monitors: Sequence[Monitor], whole: Sequence[TrafficResult]
) -> None:
    def paired(results: Iterable[TrafficResult], monitor: str | None = None) -> Pairing:
        pairing = Pairing(report.agent, "production")
        for place, result in enumerate(results):
            sides = (result.candidate, result.production)
            pairing.add(place, *(_as_result(result.run, side, monitor) for side in sides))
        return pairing

    report.monitors = {m.name: paired(report.results, m.name).comparison() for m in monitors}
    figures = paired(whole).comparison()
    report.comparison = paired(report.results).comparison()
    report.comparison.cost_usd, report.comparison.duration_s = figures.cost_usd, figures.duration_s


def _as_result(run: str, side: Answered, monitor: str | None) -> CaseResult:
    """Gives a side's verdict as a pair takes it. It holds no text, so a comparison has none."""
    status = side.monitors[monitor].status if monitor in side.monitors else side.status
    status = "error" if status == "skipped" else status
    trial = Trial(status=status, detail="", usage=side.usage, duration_s=side.model_s)
    return CaseResult(name=run, status=status, trials=[trial])


class _Runner(CaseRunner):
    """Runs one conversation. Its trial also has both answers scored."""

    def __init__(
        self,
        bundle: Bundle,
        env: Env,
        recorded: Recorded,
        context: TrialContext,
        monitors: Sequence[Monitor],
    ) -> None:
        super().__init__(bundle, env, recorded.case, context)
        self.recorded, self._monitors = recorded, monitors
        self.result: TrafficResult | None = None
        self.spent = Usage()
        self._answered: dict[str, bool] = {}
        self.stand_ins = partial(_NothingLive, recorded.evidence.calls, self._answered)

    def reason_not_to_run(self) -> None:
        """Gives none: the case was made for this bundle, and has no check of its own."""

    async def run_trial(self, listener: Listener | None = None, number: int = 1) -> Trial:
        trial, recorded = await super().run_trial(listener, number), self.recorded
        log = [decode_event(record) for record in trial.transcript]
        before = recorded.evidence
        after = replace(before, calls=calls_in(log), answer=trial.answer)
        model_s = sum(event.duration_s for event in log if isinstance(event, UsageReported))
        self.result = result = TrafficResult(
            run=self.case.name,
            version=recorded.version,
            input=before.input,
            changed=trial.status != "error" and _what_it_did(before) != _what_it_did(after),
            production=Answered.of(before.answer, before.calls, recorded.usage, recorded.model_s),
            candidate=Answered.of(after.answer, after.calls, trial.usage, model_s),
            warnings=[*trial.warnings, *self._substitutes(before, after)],
            unrecorded=[tool for tool, answered in self._answered.items() if not answered],
        )
        own = result.candidate
        own.status, own.detail = trial.status, trial.detail
        if result.unrecorded and trial.status != "error":
            own.status = "skipped"
            own.detail = f"No result is recorded for its call of {', '.join(result.unrecorded)}."
        elif trial.status != "error":
            await self._score(result, before, after, trial, listener)
        lost = result.production.status == "error" and own.status != "skipped"
        result.status = "error" if lost else own.status
        self.spent = trial.usage + trial.judge_usage
        return trial

    async def _score(
        self,
        result: TrafficResult,
        before: Evidence,
        after: Evidence,
        trial: Trial,
        listener: Listener | None,
    ) -> None:
        def hear(event: Event) -> None:
            if isinstance(event, UsageReported):
                trial.judge_usage += event.usage
                if listener:
                    listener(event)

        async def scored(evidence: Evidence) -> dict[str, Check]:
            judge = JudgeModel.of(self.bundle, self.context.runner, self.context.caller, hear)
            return await score(self._monitors, evidence, judge)

        verdicts = await scored(before)
        _take(result.production, verdicts)
        if trial.status == "passed":  # One verdict serves two like answers, so no noise parts them.
            _take(result.candidate, await scored(after) if result.changed else verdicts)

    def _substitutes(self, before: Evidence, after: Evidence) -> Iterator[str]:
        """Names each call that got a result which was not recorded for it."""
        made = {_call_key(seen) for seen in before.calls if seen.went_through}
        for seen in after.calls:
            name = seen.call.name
            if self._answered.get(name) and seen.went_through and _call_key(seen) not in made:
                yield (
                    f"Production did not call {name} with {one_line(seen.call.arguments, 200)}. "
                    "It got the result of another call, or the tool's `stub`."
                )


def _take(side: Answered, verdicts: dict[str, Check]) -> None:
    side.monitors = verdicts
    if verdicts:
        verdict = verdict_of(list(verdicts.values()))
        side.status, side.detail = verdict.status, verdict.detail


def _what_it_did(run: Evidence) -> tuple[list[str], list[tuple[str, str]]]:
    return run.answer.split(), sorted(map(_call_key, run.calls))


def _call_key(seen: SeenCall) -> tuple[str, str]:
    return seen.call.name, json.dumps(arguments_of(seen.call), sort_keys=True)


class _NothingLive(StandIns):
    """Lets no call out, whatever the spec says. It notes which tools had a result to give."""

    def __init__(self, made: Sequence[SeenCall], answered: dict[str, bool], *given: Any) -> None:
        super().__init__(*given)
        self._recorded = {seen.call.name for seen in made if seen.went_through and seen.result}
        self._answered = answered
        self._is_authors = False  # The candidate may well lack a tool that production called.

    def tool(self, tool: Tool[Any], agent: Agent) -> Tool[Any]:
        if self._stays_here(tool):
            return tool
        tested = super().tool(tool, agent)
        self.declared.clear()  # Nor is a recorded argument that it has dropped anybody's slip.
        return tested

    def stub(self, tool: str, arguments: Mapping[str, Any], own: Any = None) -> str:
        recorded = super().stub(tool, arguments) if tool in self._recorded else None
        if recorded is None and own is not None:
            recorded = result_text(own)
        self._answered[tool] = self._answered.get(tool, True) and recorded is not None
        return NOT_RECORDED if recorded is None else recorded

    def _stays_here(self, tool: Tool[Any]) -> bool:
        name = tool.spec.name
        while isinstance(tool, ToolWrapper):
            tool = tool.tool
        if isinstance(tool, AskTool):
            return name not in external_agents(self._bundle)
        if isinstance(tool, TaskTool):
            return not external_agents(self._bundle)
        is_clock = isinstance(tool, CurrentTime) and name not in self._recorded
        return is_clock or isinstance(tool, SELF_CONTAINED)


def external_agents(bundle: Bundle) -> set[str]:
    """Names the tools that ask a harness or a remote agent, whose own calls no test can stop."""
    return {f"ask_{each.slug}" for each in bundle.walk() if each.spec.kind != "chat"}


class _Telling(Ledger):
    """Keeps nothing, as each runner has its result."""

    def __init__(
        self, runners: Sequence[_Runner], on_result: Callable[[TrafficResult], None]
    ) -> None:
        self._runners, self._on_result = runners, on_result

    def tried(self, key: TrialKey, trial: Trial, case: OpenCase) -> None:
        if result := self._runners[key.place].result:
            self._on_result(result)

    def ended(self, place: int, result: CaseResult, baseline: CaseResult | None) -> None: ...

    def dropped(self, case: OpenCase) -> None: ...
