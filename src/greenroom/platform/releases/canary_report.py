"""Both sides of a canary, next to each other."""

from typing import Literal

from pydantic import Field, computed_field

from greenroom.evals.canary import Rate, Verdict
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import View
from greenroom.platform.errors import NotFound
from greenroom.platform.metering.latency import percentile
from greenroom.platform.registry.versions import current
from greenroom.platform.releases.canaries import Canary
from greenroom.platform.releases.canary_tally import MONITOR, CanaryTally, Spent
from greenroom.platform.runs.outbox import OutboxEntry, entries_of
from greenroom.platform.storage.tables import canaries


class PassRate(View):
    rate: float | None = Field(description="The mean of its users' own rates.")
    interval: tuple[float, float] | None = Field(description="At 95%.")
    users: int = Field(description="A conversation with no user counts as one.")
    runs: int
    failures: int

    @property
    def label(self) -> str:
        if self.rate is None or self.interval is None:
            return "no scores"
        return "{:.1%} ({:.1%} to {:.1%})".format(self.rate, *self.interval)


class SignalReport(View):
    kind: Literal["errors", "monitor", "feedback"]
    name: str
    verdict: Verdict
    production: PassRate
    canary: PassRate
    failed_runs: list[str] = Field(description="The latest on the canary, one for each user.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def title(self) -> str:
        titles = {"errors": "Runs without an error", "feedback": "Good feedback"}
        return titles.get(self.kind, f"Monitor {self.name}")


class SideReport(View):
    runs: int
    cost_per_run_usd: float | None = Field(description="Of those with a price. Null if none has.")
    unpriced_runs: int
    p50_ms: int | None
    p95_ms: int | None


class CanaryReport(Canary):
    verdict: Verdict
    signals: list[SignalReport]
    production: SideReport
    canary: SideReport
    outbox: list[OutboxEntry] = Field(description="The `notify` message of its rollback.")


@reads("view")
def last_canary(tx: Tx, slug: str) -> CanaryReport:
    """Returns an agent's latest canary as it was last counted, whether or not it has ended."""
    current(tx, slug)
    latest = canaries.select().filter_by(agent=slug).order_by(canaries.c.number.desc())
    if (row := tx.db.execute(latest.limit(1)).first()) is None:
        raise NotFound(
            f"'{slug}' has had no canary. `greenroom ship {slug} --canary 10` starts one."
        )
    tally = CanaryTally.model_validate(row.tally)
    return CanaryReport(
        **dict(Canary.model_validate(row)),
        verdict=tally.verdict,
        signals=signal_reports(tally),
        production=_side(tally.production),
        canary=_side(tally.canary),
        outbox=entries_of(tx.db, canary=row.id),
    )


def signal_reports(tally: CanaryTally) -> list[SignalReport]:
    return [
        SignalReport.model_validate(
            {
                "kind": key.partition(":")[0],
                "name": key.removeprefix(MONITOR),
                "verdict": signal.verdict(len(tally.signals)),
                "production": _pass_rate(signal.production),
                "canary": _pass_rate(signal.canary),
                "failed_runs": tally.examples.get(key, []),
            }
        )
        for key, signal in tally.signals.items()
    ]


def _pass_rate(side: Rate) -> PassRate:
    counts = {"users": side.subjects, "runs": side.runs, "failures": side.failures}
    return PassRate(rate=side.mean, interval=side.interval, **counts)


def _side(spent: Spent) -> SideReport:
    priced = spent.runs - spent.unpriced_runs
    return SideReport(
        runs=spent.runs,
        cost_per_run_usd=spent.cost_usd / priced if priced else None,
        unpriced_runs=spent.unpriced_runs,
        p50_ms=percentile(spent.durations, 0.5),
        p95_ms=percentile(spent.durations, 0.95),
    )
