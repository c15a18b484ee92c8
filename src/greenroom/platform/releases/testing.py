"""Asks for a test run, and cancels one. A worker runs the cases."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.agents.spec.advice import live_tool_warnings
from greenroom.agents.spec.behaviour import behaviours
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import NUMERIC
from greenroom.agents.spec.kinds import Env
from greenroom.evals.results import LOST
from greenroom.evals.selection import MOST_REPEATS, Selection
from greenroom.evals.suite import none_chosen
from greenroom.evals.tally import rates_of
from greenroom.platform.core.operations import Actor, Tx, changes
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Conflict, Invalid
from greenroom.platform.registry.bundles import freeze_current, require_rights_over
from greenroom.platform.releases import case_rows
from greenroom.platform.releases.case_rows import cases_in
from greenroom.platform.releases.deployments import deploy_bundle
from greenroom.platform.releases.since_production import (
    last_released,
    since_production,
    stored_cases,
)
from greenroom.platform.releases.test_runs import (
    TestRun,
    follow_test_run,
    get_test_run,
)
from greenroom.platform.releases.verdicts import TestPlan, conclude_test
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.work_table import TESTS
from greenroom.platform.storage.tables import test_cases, test_runs

MaxCost = Annotated[float, Field(gt=0, le=1_000_000), NUMERIC]


class TestOrder(Input):
    keywords: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    """Only the cases that have one of these in their name. It is no pass for the gate."""
    failed: bool = False
    """Only the cases that failed when they last ran. It is no pass for the gate."""
    repeat: Annotated[int, Field(ge=1, le=MOST_REPEATS), NUMERIC] | None = None
    """Runs each case this often. It is no pass for the gate."""
    models: Env = "stage"
    """Whose model, connection and harness run the cases. The tools are always stage's."""
    against: Literal["prod"] | None = None
    """Also runs production's bundle on these cases, and compares."""
    max_cost_usd: MaxCost | None = None
    """Starts no more trials once this much is spent."""


async def start_test(actor: Actor, slug: str, order: TestOrder, whole: bool = True) -> TestRun:
    """Deploys the current version to stage, and tests it. The run is evidence for that bundle."""
    actor = actor.needing("user")
    await admit(actor, slug)
    return await _stage_and_queue(actor, slug, order, whole)


@changes("user")
def _stage_and_queue(tx: Tx, slug: str, order: TestOrder, whole: bool) -> TestRun:
    bundle, version = freeze_current(tx, slug)
    staged = deploy_bundle(tx, bundle, version, "stage")
    run_id = queue_test.within(tx, bundle, version, order, staged.warnings)
    return get_test_run.within(tx, run_id, whole)


async def run_test(actor: Actor, slug: str, order: TestOrder, whole: bool = True) -> TestRun:
    """Starts a test run, and waits for its verdict. The run goes on if its caller leaves."""
    run = await start_test(actor, slug, order, whole=False)
    async for _ in follow_test_run(actor, run.id, whole=False, cases=False):
        pass
    return await get_test_run(actor, run.id, whole)


@changes("user")
def queue_test(
    tx: Tx, bundle: Bundle, version: int, order: TestOrder, warnings: Sequence[str] = ()
) -> str:
    """Queues a test run of a bundle that is stored, and returns its id."""
    require_rights_over(tx, bundle)
    every = stored_cases(tx, bundle)
    cases = _chosen(tx, bundle, order) if order.keywords or order.failed else every
    baselines = [_in_production(tx, bundle.slug)] if order.against else []
    live_tools = [
        text for each in (bundle, *baselines) for text in live_tool_warnings(each, bundle, cases)
    ]
    since, compared = since_production(tx, bundle, order.models, every.names)
    plan = TestPlan(
        key_id=tx.caller.key_id,
        repeat=order.repeat,
        baseline=baselines[0].hash if baselines else None,
        max_cost_usd=order.max_cost_usd,
        may_fail={name: quota.may_fail for name, quota in every.quotas.items()},
    )
    run_id = f"test_{secrets.token_hex(12)}"
    TESTS.add(
        tx,
        id=run_id,
        agent=bundle.slug,
        version=version,
        bundle=bundle.hash,
        behaviour=behaviours(bundle)[bundle.slug],
        models=order.models,
        full=not (order.keywords or order.failed or order.repeat),
        mock=bundle.is_mock(order.models),
        plan=plan.document(),
        summary="",
        report={
            "total": len(cases),
            "datasets": [each.document() for each in rates_of(bundle.slug, cases)],
            "since_production": since and since.document(),
            "warnings": list(dict.fromkeys([*warnings, *live_tools])),
        },
    )
    blank = {"run": run_id, "change": None, "passed_before": None}
    for start in range(0, len(cases), case_rows.PAGE):
        page = enumerate(cases[start : start + case_rows.PAGE].names, start)
        rows = [blank | {"place": n, "name": name} | compared.get(name, {}) for n, name in page]
        tx.db.execute(test_cases.insert(), rows)
    tx.audit("test.start", bundle.slug, run=run_id, bundle=bundle.hash, models=order.models)
    return run_id


def _chosen(tx: Tx, bundle: Bundle, order: TestOrder) -> Selection:
    cases = stored_cases(tx, bundle, order.keywords)
    if order.failed:
        cases = cases.only(_last_failed(tx.db, bundle.slug, order.models))
    if not cases:
        why = none_chosen(order.keywords, failed=order.failed)
        raise Invalid(why, [Problem("failed" if order.failed else "keywords", why)])
    return cases


def _last_failed(db: sa.Connection, slug: str, models: Env) -> set[str]:
    """Goes back through the runs until one that gave every case a verdict."""
    runs = sa.select(test_runs.c.id, test_runs.c.full).filter_by(agent=slug, models=models)
    latest: dict[str, str] = {}
    for run in db.execute(runs.order_by(test_runs.c.number.desc())).all():
        statuses = dict(db.execute(cases_in(run.id, "name", "status")).all())
        latest = {name: status for name, status in statuses.items() if status} | latest
        if run.full and all(statuses.values()):
            break
    return {name for name, status in latest.items() if status in LOST}


def _in_production(tx: Tx, slug: str) -> Bundle:
    if (released := last_released(tx.db, slug)) is None:
        raise Conflict(f"'{slug}' is not in production, so there is nothing to compare it with.")
    require_rights_over(tx, released[0])
    return released[0]


@changes("user", after_metering=True)
def cancel_test(tx: Tx, id: str, whole: bool = True) -> TestRun:
    """Cancels a run. Every trial that has ended counts, so the run may have failed by then."""
    row = TESTS.cancellable(tx, id)
    conclude_test(tx.db, row, cancelled=True)
    tx.audit("test.cancel", row.agent, run=id)
    return get_test_run.within(tx, id, whole)
