"""Runs one case, as often as it asks, and reaches its verdict."""

import asyncio
import time
from collections import Counter

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.evals.comparison import pass_interval
from greenroom.evals.context import TrialContext
from greenroom.evals.results import CaseResult, Trial
from greenroom.evals.trial import CaseRunner
from greenroom.models.usage import Usage


async def run_case(
    bundle: Bundle, env: Env, case: Case, context: TrialContext, *, author: Bundle | None = None
) -> CaseResult:
    """Runs on `env`'s models, with stage's tools. Whatever goes wrong is in the result.

    `author` is the bundle that the case comes from, if it is another. Its judge does the grading.
    """
    runner = CaseRunner(bundle, env, case, context, author=author)
    result = CaseResult(
        agent=bundle.slug,
        name=case.name,
        status="error",
        model=runner.model,
        repeat=case.repeat,
        min_pass=case.min_pass or case.repeat,
    )
    if found := runner.reason_not_to_run():
        result.status, result.detail = found
        return result

    async def take_turn() -> Trial:
        async with context.slots:
            started = time.monotonic()
            with context.meter(bundle, env, case) as listener:
                trial = await runner.run_trial(listener)
            result.duration_s = round(result.duration_s + time.monotonic() - started, 3)
        if context.on_trial:
            context.on_trial(trial)
        return trial

    turns = []
    async with asyncio.TaskGroup() as group:
        for _ in range(case.repeat):
            turns.append(group.create_task(take_turn()))
            await asyncio.sleep(0)  # so that the two sides of a comparison queue by turns
    _conclude(result, [turn.result() for turn in turns])
    return result


def _conclude(result: CaseResult, trials: list[Trial]) -> None:
    """An error is never a pass. It decides the case only where a pass in its place would have."""
    tally = Counter(trial.status for trial in trials)
    passes, errors = tally["passed"], tally["error"]
    result.trials, result.passes, result.passed = trials, passes, passes >= result.min_pass
    undecided = passes + errors >= result.min_pass
    result.status = "passed" if result.passed else "error" if undecided else "failed"
    details = Counter(trial.detail for trial in trials if trial.status == result.status)
    result.detail = details.most_common(1)[0][0]
    if result.repeat > 1:
        count = f"{passes} of {result.repeat} runs passed, and {result.min_pass} must."
        result.detail = count if result.passed else f"{count} {result.detail}"
    if decided := len(trials) - errors:
        result.pass_rate, result.interval = passes / decided, pass_interval(passes, decided)
    result.usage = sum((trial.usage + trial.judge_usage for trial in trials), Usage())
    result.cost_usd = result.usage.cost_usd
    result.warnings = list(dict.fromkeys(text for trial in trials for text in trial.warnings))
    if errors and result.status != "error":
        first = next(trial.detail for trial in trials if trial.status == "error")
        result.warnings.append(f"{errors} of its runs reached no verdict. {first}")
