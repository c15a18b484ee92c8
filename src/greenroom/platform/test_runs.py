"""The stored runs of an agent's tests, which are the gate's evidence."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.agents.spec.kinds import Env
from greenroom.platform.errors import NotFound
from greenroom.platform.operations import Tx, reads
from greenroom.platform.shapes import Page, View
from greenroom.platform.storage.tables import test_runs

# Only `passed` and `failed` are verdicts. A run with a case in `error` has `failed`.
TestStatus = Literal["queued", "running", "passed", "failed", "cancelled"]


class TestRunSummary(View):
    id: str
    agent: str
    version: int
    bundle: str
    models: Env
    full: bool
    status: TestStatus
    summary: str
    created_by: str
    created_at: datetime
    finished_at: datetime | None


class TestRun(TestRunSummary):
    results: list[dict[str, Any]]  # each has at least `name` and `status`


class TestRunFilter(Page):
    agent: str | None = None
    bundle: str | None = None


SUMMARIES = sa.select(*(test_runs.c[name] for name in TestRunSummary.model_fields))


@reads("user")
def list_test_runs(tx: Tx, wanted: TestRunFilter) -> list[TestRunSummary]:
    query = SUMMARIES.where(tx.caller.visible(test_runs.c.agent), *wanted.matching(test_runs))
    rows = tx.db.execute(wanted.of(query.order_by(test_runs.c.number.desc())))
    return [TestRunSummary.model_validate(row) for row in rows]


@reads("user")
def get_test_run(tx: Tx, run_id: str) -> TestRun:
    row = tx.db.execute(test_runs.select().where(test_runs.c.id == run_id)).first()
    if row is None:
        raise NotFound("There is no test run with this id.")
    tx.caller.require_agents([row.agent])
    return TestRun.model_validate(row)


def latest_test_runs(db: sa.Connection, slugs: list[str]) -> dict[str, TestRunSummary]:
    latest = (
        sa.select(sa.func.max(test_runs.c.number))
        .where(test_runs.c.agent.in_(slugs))
        .group_by(test_runs.c.agent)
    )
    rows = db.execute(SUMMARIES.where(test_runs.c.number.in_(latest)))
    return {row.agent: TestRunSummary.model_validate(row) for row in rows}
