"""Scores a finished run by an agent's monitors. It needs no server."""

import asyncio
from collections.abc import Sequence

from greenroom.agents.spec.monitors import Monitor
from greenroom.evals.checks import run_checks, verdict_of
from greenroom.evals.judge import NO_JUDGE, Evidence, JudgeModel
from greenroom.evals.results import Check


async def score(
    monitors: Sequence[Monitor], run: Evidence, judge: JudgeModel | None
) -> dict[str, Check]:
    """Gives each monitor's verdict, by its name: `passed`, `failed`, or `error` if it cannot tell.

    A verdict's `detail` may quote the run. Which runs are sampled is for the caller to decide.
    """
    verdicts = await asyncio.gather(*(_verdict(monitor, run, judge) for monitor in monitors))
    return {monitor.name: verdict for monitor, verdict in zip(monitors, verdicts, strict=True)}


async def _verdict(monitor: Monitor, run: Evidence, judge: JudgeModel | None) -> Check:
    """Runs a monitor's checks, and then its judge, which costs money, only if they all pass."""
    checks = await run_checks(monitor, run.answer, run.calls)
    if monitor.judge and all(check.status == "passed" for check in checks):
        missing = Check(kind="judge", status="error", detail=NO_JUDGE)
        checks.append(await judge.grade(monitor.judge, run) if judge else missing)
    return verdict_of(checks)
