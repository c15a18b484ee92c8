"""The stored runs of an agent's tests, which are the gate's evidence."""

from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field, model_validator

from greenroom.agents.spec.kinds import Env
from greenroom.evals.results import (
    CHANGES,
    LOST,
    STATUSES,
    CaseChange,
    CaseResult,
    Comparison,
    DatasetRate,
    SinceProduction,
    Status,
)
from greenroom.models.usage import Usage
from greenroom.platform.core.operations import Actor, Tx, reads
from greenroom.platform.core.shapes import Page, View
from greenroom.platform.releases.case_rows import (
    PAGE,
    Document,
    cases_in,
    counts_by,
    ended_cases,
    results_of,
)
from greenroom.platform.runs.work_table import OUTAGE_S, TESTS, UNFINISHED, WorkEvent, poll_again
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.storage.tables import test_cases, test_runs

# Only `passed` and `failed` are verdicts. A case in `error` counts as one that failed.
TestStatus = Literal["queued", "running", "passed", "failed", "cancelled"]

VERSIONS = 10
GRID_CASES = 50


class TestRunSummary(View):
    id: str
    agent: str
    version: int
    bundle: str
    models: Env
    full: bool
    mock: bool = Field(
        description="The agent had no model, so cases that check its answer were skipped."
    )
    status: TestStatus
    outcome: TestStatus | Literal["skipped"] = Field(
        description="What to tell a person: `status`, or `skipped` when every case was skipped."
    )
    summary: str
    created_by: str
    created_at: datetime
    finished_at: datetime | None

    @model_validator(mode="before")
    @classmethod
    def _with_outcome(cls, given: Any) -> Any:
        fields = dict(given._mapping if isinstance(given, sa.Row) else given)
        counts = (fields.get("report") or {}).get("counts", {})
        statuses = {status for status, count in counts.items() if count}
        skipped = fields["status"] == "passed" and statuses == {"skipped"}
        return {"outcome": "skipped" if skipped else fields["status"]} | fields

    @property
    def ended(self) -> bool:
        return self.status not in UNFINISHED


class TestRun(TestRunSummary):
    cases: list[str] = Field(default=[], description="The names of all that it runs.")
    results: list[dict[str, Any]] = Field(default=[], description="Of the cases that have ended.")
    total: int = Field(default=0, description="How many cases it runs.")
    counts: dict[Status, int] = Field(default={})
    datasets: list[DatasetRate] = Field(default=[])
    since_production: SinceProduction | None = None
    stopped: str = Field(default="", description="Says that its limit on cost ended it.")
    spent_usd: float = Field(default=0.0, description="What counts against that limit.")
    warnings: list[str] = Field(default=[])
    usage: Usage = Usage()
    cost_usd: float | None = 0.0
    duration_s: float = 0.0
    comparisons: list[Comparison] = Field(default=[])


class TestRunFilter(Page):
    agent: str | None = None
    bundle: str | None = None


class CaseFilter(Page):
    status: list[Status] = Field(default=[], max_length=len(STATUSES))
    changed: bool | None = Field(default=None, description="Since production's last bundle.")
    name: str | None = None
    failures_first: bool = Field(default=False, description="Then those that changed.")
    trials: bool = Field(default=False, description="Gives each result its trials.")


class TestCase(View):
    place: int
    name: str
    change: CaseChange | None
    status: Status | None = Field(description="Null, like `result`, until it has a verdict.")
    result: CaseResult | None


SUMMARIES = sa.select(
    *(column for column in test_runs.c if column.name in TestRunSummary.model_fields),
    # A report can be large, and only a run on the mock has cases that were skipped.
    sa.case((test_runs.c.mock, test_runs.c.report)).label("report"),
)


@reads("view")
def list_test_runs(tx: Tx, wanted: TestRunFilter) -> list[TestRunSummary]:
    query = SUMMARIES.where(tx.caller.visible(test_runs.c.agent), *wanted.matching(test_runs))
    rows = tx.db.execute(wanted.of(query.order_by(test_runs.c.number.desc())))
    return [TestRunSummary.model_validate(row) for row in rows]


@reads("view")
def get_test_run(tx: Tx, id: str, whole: bool = True) -> TestRun:
    """Returns a run. With `Prefer: return=minimal`, its `cases` and `results` are left empty."""
    row = TESTS.find(tx, id)
    run = TestRun.model_validate({**(row.report or {}), **row._mapping})
    if not run.ended:
        count_cases(tx.db, run)
    if whole:
        run.cases = _names(tx, id)
        run.results = [each for rows in ended_cases(tx.db, id) for each in results_of(tx.db, rows)]
    return run


def count_cases(db: sa.Connection, run: TestRun) -> None:
    """Fills in how the cases have fared so far."""
    statuses, changes, by_dataset = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    counts = counts_by(db, run.id, "dataset", "status", "change")
    for (dataset, status, change), count in counts.items():
        statuses[status] += count
        changes[change] += count
        by_dataset[dataset, status] += count
    run.counts = {status: statuses[status] for status in STATUSES}
    for each in run.datasets:
        each.passed = by_dataset[each.name, "passed"]
        each.failed = sum(by_dataset[each.name, status] for status in LOST)
    if since := run.since_production:
        removed = since.counts["removed"]
        since.counts = {**{change: changes[change] for change in CHANGES}, "removed": removed}


def _names(tx: Tx, run_id: str) -> list[str]:
    return list(tx.db.scalars(cases_in(run_id, "name")))


@reads("view")
def list_test_cases(tx: Tx, id: str, wanted: CaseFilter) -> list[TestCase]:
    """Lists a run's cases, a page at a time."""
    TESTS.find(tx, id, "id")
    query, cases = cases_in(id), test_cases.c
    if wanted.status:
        query = query.where(cases.status.in_(wanted.status))
    if wanted.changed is not None:
        query = query.where(cases.change.is_not(None) if wanted.changed else cases.change.is_(None))
    if wanted.name is not None:
        query = query.where(cases.name == wanted.name)
    if wanted.failures_first:
        rank = sa.case(
            (cases.change == "newly_failing", 0),
            (cases.status.in_(LOST), 1),
            (cases.change.is_not(None), 2),
            else_=3,
        )
        query = query.order_by(None).order_by(rank, cases.place)
    rows = tx.db.execute(wanted.of(query)).all()
    results = iter(results_of(tx.db, [row for row in rows if row.status], trials=wanted.trials))
    return [
        TestCase.model_validate({**row._mapping, "result": next(results) if row.status else None})
        for row in rows
    ]


async def follow_test_run(
    actor: Actor, run_id: str, *, whole: bool = True, cases: bool = True
) -> AsyncGenerator[WorkEvent]:
    """Streams from the start: `run` at first and once dequeued, `case` for each, and `done`."""
    told, after = "", 0
    status, results = await _news(actor, run_id, after, cases)
    while True:
        if not told or (status != told and status in UNFINISHED):
            yield "run", await _opening(actor, run_id, cases)
        for result in results.values():
            yield "case", result
        after = max(results, default=after)
        told, look = status, partial(_news, actor, run_id, after, cases)
        if len(results) == PAGE:
            status, results = await outlasting_outages(look, OUTAGE_S)
        elif status in UNFINISHED:
            status, results = await poll_again(actor.platform, look)
        else:
            yield "done", (await get_test_run(actor, run_id, whole)).model_dump(mode="json")
            return


@reads("view")
def _opening(tx: Tx, run_id: str, named: bool) -> Document:
    run = get_test_run.within(tx, run_id, whole=False)
    run.cases = _names(tx, run_id) if named else []
    return run.model_dump(mode="json")


@reads("view")
def _news(tx: Tx, run_id: str, after: int, cases: bool) -> tuple[str, dict[int, Document]]:
    """Returns the run's status, and a page of the results that came `after` some, by number."""
    status, ended = TESTS.find(tx, run_id, "status").status, test_cases.c.ended
    later = cases_in(run_id).where(ended > after).order_by(None).order_by(ended).limit(PAGE)
    rows = tx.db.execute(later).all() if cases else []
    return status, dict(zip((row.ended for row in rows), results_of(tx.db, rows), strict=True))


def latest_test_runs(db: sa.Connection, slugs: list[str]) -> dict[str, TestRunSummary]:
    latest = (
        sa.select(sa.func.max(test_runs.c.number))
        .where(test_runs.c.agent.in_(slugs))
        .group_by(test_runs.c.agent)
    )
    rows = db.execute(SUMMARIES.where(test_runs.c.number.in_(latest)))
    return {row.agent: TestRunSummary.model_validate(row) for row in rows}


@dataclass(frozen=True)
class CaseHistory:
    runs: list[TestRunSummary]  # each version's latest full run on stage's models, newest first
    cases: dict[str, list[Status | None]]  # its status in each of those, if it had one


@reads("view")
def case_history(tx: Tx, slug: str, names: Sequence[str] = ()) -> CaseHistory:
    """Shows how the named cases fared, version by version, and others while there is room."""
    tx.caller.require_agents([slug])
    latest = (
        sa.select(sa.func.max(test_runs.c.number))
        .filter_by(agent=slug, models="stage", full=True)
        .where(test_runs.c.status.in_(["passed", "failed"]))
        .group_by(test_runs.c.version)
        .order_by(test_runs.c.version.desc())
        .limit(VERSIONS)
    )
    query = SUMMARIES.where(test_runs.c.number.in_(latest)).order_by(test_runs.c.version.desc())
    runs, cases = [TestRunSummary.model_validate(row) for row in tx.db.execute(query)], test_cases.c
    theirs = sa.select(cases.name, cases.run, cases.status).where(
        cases.run.in_([r.id for r in runs])
    )
    first = tx.db.scalars(theirs.where(cases.place < GRID_CASES).order_by(cases.place, cases.name))
    shown = list(dict.fromkeys([*names, *first]))[:GRID_CASES]
    rows = tx.db.execute(theirs.where(cases.name.in_(shown)))
    found = {(row.name, row.run): row.status for row in rows}
    grid = {name: [found.get((name, run.id)) for run in runs] for name in shown}
    return CaseHistory(runs, {name: cells for name, cells in grid.items() if any(cells)})
