"""Finding runs, and reading one with its conversation, feedback and verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Cause, Problem
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page, UtcTime, View
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.identity.keys import key_names
from greenroom.platform.storage.agent_ids import booked_to, deleted_among, ids_among, names_of
from greenroom.platform.storage.tables import (
    bundles,
    run_feedback,
    run_shares,
    run_texts,
    run_traces,
    run_verdicts,
    runs,
)
from greenroom.platform.storage.text_search import runs_matching

VerdictStatus = Literal["passed", "failed", "error"]


class RunFeedback(View):
    score: int = Field(description="1 is good and 0 is bad.")
    comment: str | None
    at: datetime


class RunVerdict(View):
    monitor: str
    status: VerdictStatus = Field(description="`error` where the monitor could not tell.")
    kind: str = Field(description="Of the check that decided it.")
    bundle: str = Field(description="The one that has the monitor.")
    reason: str | None
    at: datetime


class Run(View):
    id: str
    agent: str
    env: Env
    bundle: str
    version: int
    channel: str
    part_of: str | None = Field(description="The job or test run that it belongs to.")
    key_id: str
    key_name: str | None = Field(description="Null once the key is deleted.")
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
    asked: str | None = Field(description="The start of `input`. Null where no text is kept.")
    feedback: RunFeedback | None
    verdicts: list[RunVerdict]


class Share(View):
    agent: str
    model: str
    tokens_in: int
    tokens_out: int
    cost_usd: float | None


class RunDetail(Run):
    shares: list[Share] = Field(description="What each agent spent on each model.")
    steps: list[dict[str, Any]] = Field(default_factory=list)
    input: str | None = None
    output: str | None = None
    error: str | None = None
    conversation: dict[str, Any] | None = None


class RunFilter(Page):
    agent: str | None = None
    env: Env | None = None
    status: str | None = None
    user: str | None = None
    text: str | None = Field(None, max_length=1000, description="Words that were all said in it.")
    bundle: str | None = Field(None, description="Its hash, or the start of that.")
    version: int | None = Field(None, ge=1, lt=2**31)
    feedback: int | None = Field(None, ge=0, le=1, description="Its score.")
    monitor: str | None = Field(None, description="One that scored it.")
    verdict: VerdictStatus | None = Field(None, description="Of that monitor, or of any.")
    error: bool | None = Field(None, description="Whether its caller got an error.")
    since: UtcTime | None = Field(None, description="In UTC, unless it has an offset.")
    until: UtcTime | None = None
    before: str | None = Field(None, description="The id of the last run of the page before.")


_RUNS = sa.select(runs, run_texts.c.asked).outerjoin(run_texts, run_texts.c.id == runs.c.id)


@reads("view", after_metering=True)
def list_runs(tx: Tx, wanted: RunFilter) -> list[Run]:
    """Lists the runs that meet every filter, newest first."""
    query = _RUNS.where(_reached(tx, wanted.agent), *_conditions(tx, wanted))
    rows = tx.db.execute(wanted.of(query.order_by(runs.c.started_at.desc(), runs.c.id))).all()
    return [Run.model_validate(fields) for fields in _described(tx, rows)]


def _no_run() -> NotFound:
    return NotFound(
        "There is no run with this id. `greenroom runs ls` has them.", cause=Cause("no_run")
    )


@reads("view", after_metering=True)
def get_run(tx: Tx, id: str) -> RunDetail:
    rows = tx.db.execute(_RUNS.where(runs.c.id == id)).all()
    fields = next(_described(tx, rows), None)
    if fields is None or tx.caller.is_outside(fields["agent"]):
        raise _no_run()
    tx.caller.require_agents([fields["agent"]])
    if tx.caller.agents and deleted_among(tx.db, [rows[0].agent]):  # which its list may still name
        raise _no_run()
    trace = tx.db.scalar(sa.select(run_traces.c.trace).filter_by(id=id)) or {}
    own = run_shares.select().filter_by(id=id).order_by(*run_shares.primary_key)
    shares = _named(tx, tx.db.execute(own).all() or rows)
    return RunDetail.model_validate({**fields, **trace, "shares": shares})


def _reached(tx: Tx, name: str | None = None) -> sa.ColumnElement[bool]:
    return booked_to(runs.c.agent, ids_among(tx.db, tx.caller.reached(), name))


def _named(tx: Tx, rows: Sequence[sa.Row[Any]]) -> list[dict[str, Any]]:
    """Puts each agent's name in place of its id."""
    names = names_of(tx.db, {row.agent for row in rows})
    return [{**row._mapping, "agent": names[row.agent]} for row in rows]


def _described(tx: Tx, rows: Sequence[sa.Row[Any]]) -> Iterator[dict[str, Any]]:
    ids, names = [row.id for row in rows], key_names(tx.db, {row.key_id for row in rows})
    scores = tx.db.execute(run_feedback.select().where(run_feedback.c.id.in_(ids)))
    feedback, verdicts = {row.id: row for row in scores}, defaultdict(list)
    scored = run_verdicts.select().where(run_verdicts.c.id.in_(ids))
    for verdict in tx.db.execute(scored.order_by(*run_verdicts.primary_key)):
        verdicts[verdict.id].append(verdict)
    for run in _named(tx, rows):
        signals = {"feedback": feedback.get(run["id"]), "verdicts": verdicts[run["id"]]}
        yield {**run, **signals, "key_name": names.get(run["key_id"])}


def _conditions(tx: Tx, wanted: RunFilter) -> Iterator[sa.ColumnElement[bool]]:
    yield from wanted.model_copy(update={"agent": None, "bundle": None}).matching(runs)
    if wanted.text and wanted.text.strip():
        yield runs_matching(tx.db, wanted.text)
    if wanted.bundle:
        starting = bundles.c.hash.startswith(wanted.bundle.lower(), autoescape=True)
        hashes = tx.db.scalars(sa.select(bundles.c.hash).where(starting).distinct()).all()
        yield runs.c.bundle.in_(hashes or [wanted.bundle])  # A deleted agent's runs stay.
    if wanted.feedback is not None:
        yield sa.select(run_feedback).filter_by(id=runs.c.id, score=wanted.feedback).exists()
    if wanted.monitor or wanted.verdict:
        which = {"monitor": wanted.monitor, "status": wanted.verdict}
        given = {name: value for name, value in which.items() if value}
        yield sa.select(run_verdicts).filter_by(id=runs.c.id, **given).exists()
    if wanted.error is not None:
        yield runs.c.failed == (sa.true() if wanted.error else sa.false())
    if wanted.since:
        yield runs.c.started_at >= wanted.since
    if wanted.until:
        yield runs.c.started_at < wanted.until
    if wanted.before:
        last = sa.select(runs.c.started_at).filter_by(id=wanted.before)
        if (at := tx.db.scalar(last.where(_reached(tx)))) is None:
            raise Invalid.of(Problem("before", "names no run. Start again from the first page."))
        yield (runs.c.started_at <= at) & ((runs.c.started_at < at) | (runs.c.id > wanted.before))
