"""The trials of one case, and the verdict that they come to."""

import time
from collections import Counter
from collections.abc import Sequence

from greenroom.evals.comparison import pass_interval
from greenroom.evals.results import CaseResult, Trial
from greenroom.evals.selection import ListedCase
from greenroom.evals.trial import CaseRunner
from greenroom.models.usage import Usage


class CaseRun:
    """Holds the trials of one case on one bundle, by their numbers."""

    def __init__(self, runner: CaseRunner, earlier: dict[int, Trial] | None = None) -> None:
        self.trials = earlier or {}
        self.model = runner.model
        self._runner = runner
        self._refusal = runner.reason_not_to_run()

    def missing(self) -> list[int]:
        wanted = 0 if self._refusal else self._runner.case.repeat
        return [number for number in range(wanted) if number not in self.trials]

    async def try_once(self, number: int) -> Trial:
        runner, started = self._runner, time.monotonic()
        with runner.context.meter(runner.bundle, runner.env, runner.case) as listener:
            trial = await runner.run_trial(listener, number + 1)
        trial.total_s = round(time.monotonic() - started, 3)
        return trial

    def result(self) -> CaseResult | None:
        """Returns the verdict, or None while the trials that are missing could change it."""
        case = self._runner.case
        status, detail = self._refusal or ("error", "")
        result = CaseResult(
            agent=self._runner.bundle.slug,
            name=case.name,
            dataset=case.dataset if isinstance(case, ListedCase) else "",
            status=status,
            detail=detail,
            model=self.model,
            repeat=case.repeat,
            min_pass=case.min_pass or case.repeat,
        )
        if self._refusal:
            return result
        return _concluded(result, [self.trials[number] for number in sorted(self.trials)])


def _concluded(result: CaseResult, trials: Sequence[Trial]) -> CaseResult | None:
    """Returns a case's result, or None while more trials could change it.

    An error is never a pass. It decides the case only where a pass in its place would have.

    A recording that is stale or missing always decides it.
    """
    tally, missing = Counter(trial.status for trial in trials), result.repeat - len(trials)
    passes, errors = tally["passed"], tally["error"]
    if passes < result.min_pass <= passes + missing:
        return None
    stale = any(check.kind == "recording" for trial in trials for check in trial.checks)
    result.trials, result.passes = list(trials), passes
    result.passed = passes >= result.min_pass and not stale
    undecided = stale or passes + errors + missing >= result.min_pass
    result.status = "passed" if result.passed else "error" if undecided else "failed"
    details = Counter(trial.detail for trial in trials if trial.status == result.status)
    result.detail = details.most_common(1)[0][0]
    if result.repeat > 1 and not stale:
        count = f"{passes} of {result.repeat} runs passed, and {result.min_pass} must."
        count += f" {missing} did not end." if missing else ""
        result.detail = count if result.passed else f"{count} {result.detail}"
    if decided := len(trials) - errors:
        result.pass_rate, result.interval = passes / decided, pass_interval(passes, decided)
    result.usage = sum((trial.usage + trial.judge_usage for trial in trials), Usage())
    result.cost_usd = result.usage.cost_usd
    result.duration_s = round(sum(trial.total_s for trial in trials), 3)
    result.warnings = list(dict.fromkeys(text for trial in trials for text in trial.warnings))
    if errors and result.status != "error":
        first = next(trial.detail for trial in trials if trial.status == "error")
        result.warnings.append(f"{errors} of its runs reached no verdict. {first}")
    return result
