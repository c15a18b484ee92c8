"""Stores what a test run finds, and draws its verdict from the rows."""

from dataclasses import asdict
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.evals.comparison import Pairing
from greenroom.evals.results import CaseResult, Record, Summary
from greenroom.evals.tally import Tally
from greenroom.models.usage import Usage
from greenroom.platform.releases import case_rows
from greenroom.platform.releases.case_rows import Batch, Verdict, cases_in, results_of
from greenroom.platform.releases.evidence import latest_pass
from greenroom.platform.releases.test_runs import TestRun, count_cases
from greenroom.platform.runs.work_table import TESTS, UNFINISHED, Row, seconds_running
from greenroom.platform.storage.tables import runs, test_cases, test_runs


class TestPlan(Record):
    """What a worker is to do with the cases that have a row."""

    format: Literal[2] = 2
    key_id: str
    repeat: int | None
    baseline: str | None  # a bundle's hash
    max_cost_usd: float | None = None
    may_fail: dict[str, int] = Field(default={})  # of each whole dataset, whatever this run takes


def store_findings(db: sa.Connection, row: Row, batch: Batch) -> None:
    """Stores a batch of results. A failure shuts the gate at once, before the run has ended."""
    batch.store(db, row.id)
    if row.overrules is None and batch.has_loss and _shuts_the_gate(db, row):
        db.execute(test_runs.update().filter_by(id=row.id).values(overrules=0))


def store_last_findings(db: sa.Connection, run_id: str, batch: Batch) -> None:
    """Stores what a worker had in hand as it was stopped. A loss reopens a cancelled run."""
    row = db.execute(test_runs.select().filter_by(id=run_id).with_for_update()).first()
    if row and row.status in UNFINISHED:
        store_findings(db, row, batch)
    elif row and batch.has_loss:
        unnumbered = {place: Verdict(each.result) for place, each in batch.verdicts.items()}
        Batch(batch.trials, unnumbered).store(db, run_id)
        conclude_test(db, row, cancelled=True)
    elif row:
        report = row.report | _spent_so_far(db, row, Usage(**row.report.get("usage", {})))
        db.execute(test_runs.update().filter_by(id=row.id).values(report=report))


def note_cost_limit(db: sa.Connection, row: Row, stopped: str, warning: str) -> None:
    report = row.report | {"stopped": stopped, "warnings": [*row.report["warnings"], warning]}
    db.execute(test_runs.update().filter_by(id=row.id).values(report=report))


def conclude_test(db: sa.Connection, row: Row, *, cancelled: bool = False, fault: str = "") -> None:
    run = TestRun.model_validate({**row.report, **row._mapping})
    cut_short = cancelled or bool(run.stopped)
    tally = Tally()
    tally.add_undecided(case_rows.undecided_trials(db, row.id))
    unfinished = _end_open_cases(db, row, None if cut_short else fault)
    totals = _summed_up(db, row, run, tally, compares=not (cut_short or unfinished))
    count_cases(db, run)
    # Cancelling must not be a way to keep a failure from the gate.
    status = "cancelled" if cut_short and not tally.failed else totals.status
    counts = _shuts_the_gate(db, row) or (row.full and status == "failed")
    notes = {"cancelled": cancelled, "on the mock": row.mock}
    TESTS.end(
        db,
        row,
        status=status,
        summary=", ".join(filter(None, [totals.summary, *(n for n in notes if notes[n])])),
        overrules=latest_pass(db, row) if counts else None,
        report=totals.document()
        | run.model_dump(mode="json", include={"since_production"})
        | {"spent_usd": case_rows.spent_by(db, row.id)}
        | (_spent_so_far(db, row, totals.usage) if cancelled else {}),
    )


def _spent_so_far(db: sa.Connection, row: Row, stored: Usage) -> dict[str, Any]:
    """Counts a cancelled run's cost from the record of runs, which has unfinished trials too."""
    trials = db.execute(runs.select().filter_by(part_of=row.id)).all()
    own = (each for each in trials if each.bundle == row.bundle)  # and not its baseline's
    used = sum((Usage(t.tokens_in, t.tokens_out, cost_usd=t.cost_usd) for t in own), Usage())
    cached = Usage(0, 0, stored.cache_read_tokens, stored.cache_write_tokens)
    used = used + cached if used.total_tokens > stored.total_tokens else stored
    spent = max(sum(each.cost_usd or 0 for each in trials), case_rows.spent_by(db, row.id))
    return {"usage": asdict(used), "cost_usd": used.cost_usd, "spent_usd": spent}


def _end_open_cases(db: sa.Connection, row: Row, fault: str | None) -> bool:
    """Ends those that have a verdict and, unless `fault` is None, makes errors of the rest."""
    batch, ended = Batch(), case_rows.last_ended(db, row.id)
    left = cases_in(row.id, "place", "name", "result").where(test_cases.c.ended.is_(None))
    if fault is None:
        left = left.where(test_cases.c.status.is_not(None))
    detail = f"It did not finish. {fault}".strip()
    for number, case in enumerate(db.execute(left).all(), ended + 1):
        error = {"agent": row.agent, "name": case.name, "status": "error", "detail": detail}
        result = CaseResult.model_validate(case.result or error)
        batch.verdicts[case.place] = Verdict(result, ended=number)
    batch.store(db, row.id)
    return bool(batch)


def _summed_up(
    db: sa.Connection, row: Row, run: TestRun, tally: Tally, *, compares: bool
) -> Summary:
    tally.expect(row.agent, run.total, run.datasets)
    pairing = Pairing(row.agent, "prod") if compares and row.plan["baseline"] else None
    for rows in case_rows.ended_cases(db, row.id):
        results = list(map(CaseResult.model_validate, results_of(db, rows, trials=bool(pairing))))
        for result in results:
            tally.add(result)
        if not all(case.baseline for case in rows):  # A worker died as its limit on cost ended it.
            pairing = None
        if pairing:
            baselines = map(CaseResult.model_validate, results_of(db, rows, baseline=True))
            for case, result, baseline in zip(rows, results, baselines, strict=True):
                pairing.add(case.place, result, baseline)
    return tally.summary(
        warnings=run.warnings,
        duration_s=seconds_running(row),
        comparisons=[pairing.comparison()] if pairing else [],
        stopped=run.stopped,
    )


def _shuts_the_gate(db: sa.Connection, row: Row) -> bool:
    """Says whether a full run with these results would fail, whatever its other cases did."""
    may_fail = TestPlan.model_validate(row.plan).may_fail
    lost = case_rows.losses_by_dataset(db, row.id)
    return any(count > may_fail.get(dataset, 0) for dataset, count in lost.items())
