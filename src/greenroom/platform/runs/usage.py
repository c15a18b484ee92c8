"""What was called, and what it cost."""

from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page, View
from greenroom.platform.errors import NotFound
from greenroom.platform.storage.tables import (
    agents,
    deployments,
    run_feedback,
    run_shares,
    run_traces,
    run_verdicts,
    runs,
)


class Totals(View):
    requests: int
    errors: int
    tokens_in: int
    tokens_out: int
    cost_usd: float
    unpriced: int = Field(description="Requests with no known price, which `cost_usd` leaves out.")
    mean_duration_ms: float


class UsageRow(Totals):
    group: str = Field(description="The value of the column that `by` names.")


class UsageFilter(Page):
    by: Literal["agent", "day", "model", "key_id", "env", "channel"] = "agent"
    days: int = Field(default=30, ge=1, le=3660, description="Days in UTC, today included.")
    agent: str | None = None
    env: Env | None = None


class Overview(View):
    agents: int
    on_stage: int
    in_production: int
    last_24_hours: Totals


class Run(View):
    id: str
    agent: str
    env: Env
    bundle: str
    version: int
    channel: str
    key_id: str
    user: str | None = Field(description="The end user whom its caller named.")
    user_believed: bool = Field(description="Whether tools, memory and limits went by that name.")
    model: str
    status: str
    failed: bool = Field(description="Whether its caller got an error.")
    tokens_in: int
    tokens_out: int
    cost_usd: float | None
    duration_ms: int
    started_at: datetime


class RunFeedback(View):
    score: int = Field(description="1 is good and 0 is bad.")
    comment: str | None
    at: datetime


class RunVerdict(View):
    monitor: str
    status: str = Field(description="`passed`, `failed`, or `error` if the monitor could not tell.")
    reason: str | None
    at: datetime


class RunDetail(Run):
    conversation: dict[str, Any] | None = None
    feedback: RunFeedback | None
    verdicts: list[RunVerdict]
    steps: list[dict[str, Any]] = Field(default_factory=list)
    input: str | None = None
    output: str | None = None
    error: str | None = None


class RunFilter(Page):
    agent: str | None = None
    env: Env | None = None
    status: str | None = None
    user: str | None = None


_BOOKED = ("model", "tokens_in", "tokens_out", "cost_usd")
_ONE_MODEL = run_shares.c.id.is_(None)
# A run once for each model that it used, with what that model spent.
_BY_MODEL = (
    sa.select(
        *(column for column in runs.c if column.name not in _BOOKED),
        *(sa.case((_ONE_MODEL, runs.c[n]), else_=run_shares.c[n]).label(n) for n in _BOOKED),
    )
    .outerjoin(run_shares)
    .subquery()
)


def _totals(rows: sa.FromClause) -> tuple[sa.Label[Any], ...]:
    return (
        sa.func.count().label("requests"),
        sa.func.count().filter(rows.c.status == "error").label("errors"),
        *(sa.func.coalesce(sa.func.sum(rows.c[name]), 0).label(name) for name in _BOOKED[1:]),
        sa.func.count().filter(rows.c.cost_usd.is_(None)).label("unpriced"),
        sa.func.coalesce(sa.func.avg(rows.c.duration_ms), 0).label("mean_duration_ms"),
    )


TOTALS = _totals(runs)


@reads("user", after_metering=True)
def overview(tx: Tx) -> Overview:
    visible = tx.caller.visible
    count = sa.select(sa.func.count())
    deployed = count.where(visible(deployments.c.agent))
    recent = (visible(runs.c.agent), runs.c.started_at >= tx.now - timedelta(days=1))
    return Overview(
        agents=tx.db.scalars(count.select_from(agents).where(visible(agents.c.slug))).one(),
        on_stage=tx.db.scalars(deployed.where(deployments.c.env == "stage")).one(),
        in_production=tx.db.scalars(deployed.where(deployments.c.env == "prod")).one(),
        last_24_hours=Totals.model_validate(tx.db.execute(sa.select(*TOTALS).where(*recent)).one()),
    )


@reads("user", after_metering=True)
def usage(tx: Tx, wanted: UsageFilter) -> list[UsageRow]:
    today = tx.now.replace(hour=0, minute=0, second=0, microsecond=0)
    rows = _BY_MODEL if wanted.by == "model" else runs
    group = rows.c[wanted.by]
    query = (
        sa.select(group.label("group"), *_totals(rows))
        .where(tx.caller.visible(rows.c.agent), *wanted.matching(rows))
        .where(rows.c.started_at >= today - timedelta(days=wanted.days - 1))
        .group_by(group)
        .order_by(group)
    )
    return [UsageRow.model_validate(row) for row in tx.db.execute(wanted.of(query))]


@reads("user", after_metering=True)
def list_runs(tx: Tx, wanted: RunFilter) -> list[Run]:
    query = (
        runs.select()
        .where(tx.caller.visible(runs.c.agent), *wanted.matching(runs))
        .order_by(runs.c.started_at.desc(), runs.c.id)
    )
    return [Run.model_validate(row) for row in tx.db.execute(wanted.of(query))]


@reads("user", after_metering=True)
def get_run(tx: Tx, id: str) -> RunDetail:
    query = sa.select(runs, run_traces.c.trace).outerjoin(run_traces).where(runs.c.id == id)
    row = tx.db.execute(query).first()
    if row is None:
        raise NotFound("There is no run with this id.")
    tx.caller.require_agents([row.agent])
    verdicts = run_verdicts.select().filter_by(id=id).order_by(run_verdicts.c.monitor)
    judged = {
        "feedback": tx.db.execute(run_feedback.select().filter_by(id=id)).first(),
        "verdicts": tx.db.execute(verdicts).all(),
    }
    return RunDetail.model_validate({**row._mapping, **(row.trace or {}), **judged})
