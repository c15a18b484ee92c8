"""Runs the cases of several agents at once, in this process."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from greenroom.agents.spec.advice import live_tool_warnings
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.live_writes import live_writes
from greenroom.evals.case import CaseRun
from greenroom.evals.comparison import Pairing
from greenroom.evals.context import CONCURRENCY, TrialContext
from greenroom.evals.results import CaseResult, Trial
from greenroom.evals.schedule import CostCap, Ledger, OpenCase, TrialKey, run_trials
from greenroom.evals.selection import Selection
from greenroom.evals.spool import Spool, SpooledReport
from greenroom.evals.tally import Tally, rates_of
from greenroom.evals.trial import CaseRunner


@dataclass(frozen=True)
class Baseline:
    label: str
    bundle: Bundle


@dataclass(frozen=True)
class Suite:
    bundle: Bundle
    cases: Selection
    against: Baseline | None = None

    @property
    def bundles(self) -> list[Bundle]:
        return [self.bundle, self.against.bundle] if self.against else [self.bundle]

    @property
    def live_tools(self) -> list[str]:
        """Names the tools that could send production a request that is not a GET."""
        writes = (w for each in self.bundles for w in live_writes(each, self.bundle, self.cases))
        return [write.tool.name for write in writes if not write.refused]

    @property
    def live_warnings(self) -> list[str]:
        found = (live_tool_warnings(each, self.bundle, self.cases) for each in self.bundles)
        return [text for texts in found for text in texts]


def none_chosen(keywords: Sequence[str], *, failed: bool) -> str:
    """Says why a run would have no case."""
    words = " or ".join(map(repr, keywords))
    if not failed:
        return f"No case has {words} in its name."
    named = f" with {words} in its name" if keywords else ""
    return f"No case{named} failed when it last ran, so there is none to run again."


async def run_suites(
    suites: Sequence[Suite],
    env: Env,
    context: TrialContext,
    on_result: Callable[[CaseResult], None] = lambda result: None,
    warnings: Iterable[str] = (),
    *,
    at_once: int = CONCURRENCY,
    max_cost: float | None = None,
    replayed: bool = False,
) -> SpooledReport:
    def sides(suite: Suite, case: Case) -> Iterator[CaseRun]:
        for bundle in suite.bundles:
            yield CaseRun(CaseRunner(bundle, env, case, context, author=suite.bundle))

    started, cap = time.monotonic(), CostCap(max_cost)
    ledger = _Spooling(suites, Tally(replayed=replayed), on_result, context.on_trial)
    listed = ((suite, case) for suite in suites for case in suite.cases)
    cases = (OpenCase(place, *sides(*each)) for place, each in enumerate(listed))
    stopped = await run_trials(cases, ledger, cap, at_once)
    live = [] if replayed else [text for suite in suites for text in suite.live_warnings]
    summary = ledger.tally.summary(
        warnings=[*warnings, *live, cap.unpriced],
        duration_s=time.monotonic() - started,
        comparisons=[] if stopped else [each.comparison() for each in ledger.pairings.values()],
        stopped=stopped,
    )
    return SpooledReport(**dict(summary), results=ledger.spool)


class _Spooling(Ledger):
    def __init__(
        self,
        suites: Sequence[Suite],
        tally: Tally,
        on_result: Callable[[CaseResult], None],
        on_trial: Callable[[Trial], None] | None,
    ) -> None:
        self.spool, self.tally = Spool(), tally
        self.pairings: dict[str, Pairing] = {}
        self._on_result, self._on_trial = on_result, on_trial
        for suite in suites:
            slug = suite.bundle.slug
            self.tally.expect(slug, len(suite.cases), rates_of(slug, suite.cases))
            if suite.against:
                self.pairings[slug] = Pairing(slug, suite.against.label)

    def tried(self, key: TrialKey, trial: Trial, case: OpenCase) -> None:
        if self._on_trial:
            self._on_trial(trial)

    def ended(self, place: int, result: CaseResult, baseline: CaseResult | None) -> None:
        self.spool.put(place, result)
        self.tally.add(result)
        if baseline:
            self.pairings[result.agent].add(place, result, baseline)
        self._on_result(result)

    def dropped(self, case: OpenCase) -> None:
        self.tally.add_undecided(case.own.trials.values())
