"""How an agent's monitors and feedback have fared, by version and by day."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from greenroom.agents.spec.kinds import Env
from greenroom.evals.comparison import pass_interval
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import View
from greenroom.platform.metering.signals import FEEDBACK, STATUSES
from greenroom.platform.registry.bundles import load_bundle, production_bundle
from greenroom.platform.registry.versions import current
from greenroom.platform.runs.run_search import get_run
from greenroom.platform.storage.tables import signal_totals

Rows = Sequence[sa.Row[Any]]


class QualityFilter(BaseModel):
    days: int = Field(default=30, ge=1, le=366, description="Days in UTC, today included.")
    env: Env = Field(default="prod", description="Stage has only feedback.")


class Rate(View):
    passed: int = Field(description="For feedback, the scores of 1.")
    failed: int
    errors: int = Field(description="Runs of which a monitor could not tell. No rate counts them.")
    rate: float | None = Field(description="The share that passed, or null with no verdict.")
    interval: tuple[float, float] | None = Field(description="Wilson's, at 95%, over runs.")


class DayRate(Rate):
    day: date


class VersionRate(Rate):
    version: int
    days: list[DayRate] = Field(description="Those with any count, oldest first.")


class Signal(Rate):
    versions: list[VersionRate] = Field(description="Newest first.")


class MonitorSignal(Signal):
    name: str
    sample: float | None = Field(description="Null once production no longer has the monitor.")


class Quality(View):
    agent: str
    env: Env
    since: date
    until: date
    monitors: list[MonitorSignal]
    feedback: Signal


@reads("view", after_metering=True)
def get_quality(tx: Tx, slug: str, wanted: QualityFilter) -> Quality:
    """Counts an agent's verdicts and feedback, by the version and the day of their runs."""
    current(tx, slug)
    since = tx.now.date() - timedelta(days=wanted.days - 1)
    row = signal_totals.c
    query = (
        signal_totals.select()
        .filter_by(agent=slug, env=wanted.env)
        .where(row.day >= since.isoformat(), row.passed + row.failed + row.error > 0)
        .order_by(row.version.desc(), row.day)
    )
    found = _grouped(tx.db.execute(query).all(), "monitor")
    feedback = Signal(**_signal(found.pop(FEEDBACK, [])))
    bundle = production_bundle(tx.db, slug) if wanted.env == "prod" else None
    samples = {each.name: each.sample for each in bundle.spec.monitors} if bundle else {}
    monitors = [
        MonitorSignal(name=name, sample=samples.get(name), **_signal(found.get(name, [])))
        for name in dict.fromkeys([*samples, *sorted(found)])
    ]
    span = {"since": since, "until": tx.now.date()}
    return Quality(agent=slug, env=wanted.env, **span, monitors=monitors, feedback=feedback)


@reads("view")
def get_rubrics(tx: Tx, run_id: str) -> dict[str, str]:
    """Gives the rubric of each monitor that judged a run, as it was then, by the monitor's name."""
    run = get_run.within(tx, run_id)
    return {
        monitor.name: monitor.judge
        for verdict in run.verdicts
        if verdict.kind == "judge"
        for monitor in load_bundle(tx.db, run.agent, verdict.bundle or run.bundle)[0].spec.monitors
        if monitor.name == verdict.monitor and monitor.judge
    }


def _signal(rows: Rows) -> dict[str, Any]:
    versions = [
        VersionRate(
            version=version,
            days=[DayRate(day=row.day, **_rate([row])) for row in days],
            **_rate(days),
        )
        for version, days in _grouped(rows, "version").items()
    ]
    return _rate(rows) | {"versions": versions}


def _rate(rows: Rows) -> dict[str, Any]:
    passed, failed, errors = (sum(getattr(row, name) for row in rows) for name in STATUSES)
    counts = {"passed": passed, "failed": failed, "errors": errors}
    if decided := passed + failed:
        return counts | {"rate": passed / decided, "interval": pass_interval(passed, decided)}
    return counts | {"rate": None, "interval": None}


def _grouped(rows: Rows, column: str) -> dict[Any, list[sa.Row[Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, column)].append(row)
    return dict(groups)
