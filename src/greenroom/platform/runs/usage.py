"""What was called, and what it cost. It is read from running totals, never from the runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal, Self

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page, View
from greenroom.platform.identity.keys import key_names
from greenroom.platform.metering.latency import percentile
from greenroom.platform.metering.totals import ALL_AGENTS, Figures, Row
from greenroom.platform.storage.agent_ids import booked_to, ids_among, names_of
from greenroom.platform.storage.tables import agents, deployments, run_totals

Grouping = Literal["agent", "day", "model", "key_id", "env", "channel"]

_totals = run_totals.c
_COST_DIGITS = 12  # A sum that was added to and taken from is a little off.


class Totals(View):
    requests: int
    errors: int = Field(description="Requests whose caller got an error.")
    cancelled: int
    tokens_in: int
    tokens_out: int
    cost_usd: float = Field(description="Of all that has a known price.")
    unpriced: int = Field(description="Requests that used a model with no known price.")
    mean_duration_ms: float
    p50_duration_ms: int | None = Field(description="Within 5%, as are the next two.")
    p95_duration_ms: int | None
    p99_duration_ms: int | None

    @classmethod
    def of(cls, rows: Sequence[Row], **more: str | None) -> Self:
        figures = Figures()
        figures.add(rows)
        counts = ("requests", "errors", "cancelled", "tokens_in", "tokens_out", "unpriced")
        return cls.model_validate(
            {name: getattr(figures, name) for name in counts}
            | {f"p{n}_duration_ms": percentile(figures.durations, n / 100) for n in (50, 95, 99)}
            | {"mean_duration_ms": figures.duration_ms / (figures.requests or 1)}
            | {"cost_usd": round(figures.cost_usd, _COST_DIGITS), **more}
        )


class UsageRow(Totals):
    group: str = Field(description="The value of the column that `by` names.")
    key_name: str | None = Field(description="By `key_id`: the key's, or the person's.")


class UsageFilter(Page):
    by: Grouping = "agent"
    days: int = Field(default=30, ge=1, le=3660, description="Days in UTC, today included.")
    agent: str | None = None
    env: Env | None = None


class Overview(View):
    agents: int
    on_stage: int
    in_production: int
    last_24_hours: Totals = Field(description="This hour of the clock, and the 23 before it.")


class DayUsage(View):
    requests: int
    cost_usd: float
    unpriced: int


@reads("view", after_metering=True)
def overview(tx: Tx) -> Overview:
    visible = tx.caller.visible
    count = sa.select(sa.func.count())
    deployed = count.where(visible(deployments.c.agent))
    reached = ids_among(tx.db, tx.caller.reached())
    whose = [ALL_AGENTS] if reached is None else reached
    hours = run_totals.select().filter_by(dimension="hour").where(_totals.agent.in_(whose))
    recent = tx.db.execute(hours.where(_within(tx.now, timedelta(hours=1), 24)))
    return Overview(
        agents=tx.db.scalars(count.select_from(agents).where(visible(agents.c.slug))).one(),
        on_stage=tx.db.scalars(deployed.where(deployments.c.env == "stage")).one(),
        in_production=tx.db.scalars(deployed.where(deployments.c.env == "prod")).one(),
        last_24_hours=Totals.of(recent.mappings().all()),
    )


@reads("view", after_metering=True)
def usage(tx: Tx, wanted: UsageFilter) -> list[UsageRow]:
    """Adds up runs in groups. By `agent` or `model`, each has what it spent itself."""
    groups = defaultdict(list)
    for row in _rows(tx, wanted):
        groups[row["env" if wanted.by == "env" else "value"]].append(row)
    # A job may have moved on from the model that its first record named.
    used = sorted(name for name, rows in groups.items() if sum(row["requests"] for row in rows))
    shown = used[wanted.offset :][: wanted.limit]
    names = key_names(tx.db, shown) if wanted.by == "key_id" else {}
    return [UsageRow.of(groups[name], group=name, key_name=names.get(name)) for name in shown]


@reads("view", after_metering=True)
def total_usage(tx: Tx, wanted: UsageFilter) -> Totals:
    """Adds up what `usage` lists by day."""
    return Totals.of(_rows(tx, wanted.model_copy(update={"by": "day"})))


def daily_usage(tx: Tx, slugs: Collection[str], days: int) -> dict[tuple[str, str], DayUsage]:
    """Adds up the calls to some agents, by agent and day."""
    sums = (sa.func.sum(_totals[name]).label(name) for name in DayUsage.model_fields)
    query = (
        sa.select(agents.c.slug, _totals.value, *sums)
        .join_from(agents, run_totals, _totals.agent == agents.c.id)
        .where(_totals.dimension == "day", agents.c.slug.in_(slugs))
        .where(_within(tx.now, timedelta(days=1), days))
        .group_by(agents.c.slug, _totals.value)
    )
    return {(row.slug, row.value): DayUsage.model_validate(row) for row in tx.db.execute(query)}


def _rows(tx: Tx, wanted: UsageFilter) -> Sequence[Row]:
    agent_ids = ids_among(tx.db, tx.caller.reached(), wanted.agent)
    whose = booked_to(_totals.agent, agent_ids)
    if wanted.by == "agent":  # with what it spent as a subagent of others
        whose |= booked_to(_totals.value, agent_ids)
    query = run_totals.select().filter_by(dimension="day" if wanted.by == "env" else wanted.by)
    query = query.filter_by(env=wanted.env) if wanted.env else query
    recent = _within(tx.now, timedelta(days=1), wanted.days)
    rows = tx.db.execute(query.where(whose, recent)).mappings().all()
    if wanted.by != "agent":
        return rows
    names = names_of(tx.db, {row["value"] for row in rows})
    named = ({**row, "value": names[row["value"]]} for row in rows)
    return [row for row in named if not tx.caller.is_outside(row["value"])]


def _within(now: datetime, period: timedelta, count: int) -> sa.ColumnElement[bool]:
    """Narrows the totals to this hour or day, and to those before it that make up `count`."""
    return _totals.ends_at > now - period * (count - 1)
