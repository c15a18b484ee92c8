"""Asks for a test run, cancels one, and draws its verdict. A worker runs the cases."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import ConfigDict, Field

from greenroom.agents.spec.advice import live_tool_warnings
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import NUMERIC
from greenroom.agents.spec.kinds import Env
from greenroom.evals.comparison import Pairing
from greenroom.evals.results import CaseResult, Record, Report
from greenroom.evals.selection import MOST_REPEATS, cases_of
from greenroom.evals.tally import Tally
from greenroom.platform.core.operations import Actor, Tx, changes
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Conflict, Invalid
from greenroom.platform.registry.bundles import (
    freeze_current,
    production_bundle,
    require_rights_over,
)
from greenroom.platform.releases.deployments import deploy_bundle
from greenroom.platform.releases.test_runs import TestRun, follow_test_run, get_test_run
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.work_table import TESTS, Row, parts, seconds_running


class TestOrder(Input):
    keywords: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    """Only the cases that have one of these in their name. The gate ignores such a run."""
    repeat: Annotated[int, Field(ge=1, le=MOST_REPEATS), NUMERIC] | None = None
    """Runs each case this often. The gate ignores such a run."""
    models: Env = "stage"
    """Whose model, connection and harness run the cases. The tools are always stage's."""
    against: Literal["prod"] | None = None
    """Also runs production's bundle on these cases, and compares."""


class _Stored(Record):
    """An alias is the name under which 0.1.0 stored a field."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class TestPlan(_Stored):
    format: Literal[1] = 1
    key_id: str
    cases: list[str]
    keywords: list[str]
    repeat: int | None
    # A bundle's hash.
    baseline: str | None = Field(validation_alias="rival", serialization_alias="rival")


class CaseProgress(_Stored):
    result: CaseResult
    baseline: CaseResult | None = Field(validation_alias="rival", serialization_alias="rival")


async def start_test(actor: Actor, slug: str, order: TestOrder) -> TestRun:
    """Deploys the current version to stage, and tests it. The run is evidence for that bundle."""
    actor.caller.require("user")
    await admit(actor, slug)
    return await _stage_and_queue(actor, slug, order)


@changes("user")
def _stage_and_queue(tx: Tx, slug: str, order: TestOrder) -> TestRun:
    bundle, version = freeze_current(tx, slug)
    staged = deploy_bundle(tx, bundle, version, "stage")
    return queue_test.within(tx, bundle, version, order, staged.warnings)


async def run_test(actor: Actor, slug: str, order: TestOrder) -> TestRun:
    """Starts a test run, and waits for its verdict. The run goes on if its caller leaves."""
    run = await start_test(actor, slug, order)
    async for _ in follow_test_run(actor, run.id):
        pass
    return await get_test_run(actor, run.id)


@changes("user")
def queue_test(
    tx: Tx, bundle: Bundle, version: int, order: TestOrder, warnings: Sequence[str] = ()
) -> TestRun:
    """Queues a test run of a bundle that is stored."""
    require_rights_over(tx.caller, bundle)
    cases = cases_of(bundle.spec, order.keywords, order.repeat)
    if not cases:
        raise Invalid(f"No case has {' or '.join(map(repr, order.keywords))} in its name.")
    baselines = [_in_production(tx, bundle.slug)] if order.against else []
    live_tools = [
        text for each in (bundle, *baselines) for text in live_tool_warnings(each, bundle)
    ]
    plan = TestPlan(
        key_id=tx.caller.key_id,
        cases=[case.name for case in cases],
        keywords=list(order.keywords),
        repeat=order.repeat,
        baseline=baselines[0].hash if baselines else None,
    )
    run_id = f"test_{secrets.token_hex(12)}"
    TESTS.add(
        tx,
        id=run_id,
        agent=bundle.slug,
        version=version,
        bundle=bundle.hash,
        models=order.models,
        full=not order.keywords and order.repeat is None,
        mock=bundle.is_mock(order.models),
        plan=plan.document(),
        summary="",
        results=[],
        report={"warnings": list(dict.fromkeys([*warnings, *live_tools]))},
    )
    tx.audit("test.start", bundle.slug, run=run_id, bundle=bundle.hash, models=order.models)
    return get_test_run.within(tx, run_id)


@changes("user")
def cancel_test(tx: Tx, id: str) -> TestRun:
    """Cancels a run, and keeps the cases that have ended. If one did not pass, it has failed."""
    row = TESTS.cancellable(tx, id)
    conclude_test(tx.db, row, cancelled=True)
    tx.audit("test.cancel", row.agent, run=id)
    return get_test_run.within(tx, id)


def conclude_test(db: sa.Connection, row: Row, *, cancelled: bool = False, fault: str = "") -> None:
    plan = TestPlan.model_validate(row.plan)
    found = {
        part: CaseProgress.model_validate(stored) for part, stored in parts(db, row.id).items()
    }
    results = []
    for part, name in enumerate(plan.cases):
        if part in found:
            results.append(found[part].result)
        elif not cancelled:
            detail = f"It did not finish. {fault}".strip()
            results.append(CaseResult(agent=row.agent, name=name, status="error", detail=detail))
    baselines = [finding.baseline for finding in found.values() if finding.baseline]
    tally, pairing = Tally(), Pairing(row.agent, "prod")
    for place, result in enumerate(results):
        tally.add(result)
        if len(baselines) == len(plan.cases):
            pairing.add(place, result, baselines[place])
    totals = tally.summary(
        warnings=row.report["warnings"],
        duration_s=seconds_running(row),
        comparisons=[pairing.comparison()] if len(baselines) == len(plan.cases) else [],
    )
    report = Report(**dict(totals), results=results)
    summary = [report.summary, "cancelled" if cancelled else "", "on the mock" if row.mock else ""]
    document = report.document()
    TESTS.end(
        db,
        row,
        # Cancelling must not be a way to keep a failure from the gate.
        status="cancelled" if cancelled and report.status == "passed" else report.status,
        summary=", ".join(filter(None, summary)),
        results=document.pop("results"),
        report=document,
    )


def _in_production(tx: Tx, slug: str) -> Bundle:
    if (bundle := production_bundle(tx.db, slug)) is None:
        raise Conflict(f"'{slug}' is not in production, so there is nothing to compare it with.")
    require_rights_over(tx.caller, bundle)
    return bundle
