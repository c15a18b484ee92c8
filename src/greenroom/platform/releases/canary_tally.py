"""Adds each run's signals to its canary's tally, so that a look costs only what is new."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import sqlalchemy as sa
from pydantic import BaseModel, TypeAdapter

from greenroom.agents.spec.bundle import Bundle
from greenroom.evals.canary import Scores, Signal, Verdict, overall
from greenroom.platform.metering.latency import bucket_of
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import (
    canaries,
    canary_runs,
    canary_subjects,
    run_feedback,
    run_verdicts,
    runs,
)

BATCH = 500  # runs in one transaction
EXAMPLES = 10  # of each signal's failures

# A signal's key is one of the first two, or the third and a monitor's name.
ERRORS, FEEDBACK, MONITOR = "errors", "feedback", "monitor:"

_Passed = dict[str, bool]  # what each signal says of one run
_SUBJECTS = TypeAdapter(dict[str, dict[str, Scores]])


class _Run(NamedTuple):
    id: str
    subject: str
    on_canary: bool
    percent: int
    cost_usd: float | None
    counted: _Passed | None  # what the tally has of it
    duration_ms: int
    subject_scores: Any  # as stored
    passed: _Passed


@dataclass(slots=True)
class Spent:
    """Holds what one side's runs have taken."""

    runs: int = 0
    cost_usd: float = 0.0  # of those with a price
    unpriced_runs: int = 0
    durations: dict[int, int] = field(default_factory=dict)  # a histogram

    def add(self, run: _Run) -> None:
        self.runs += 1
        self.cost_usd += run.cost_usd or 0
        self.unpriced_runs += run.cost_usd is None
        bucket = bucket_of(run.duration_ms)
        self.durations[bucket] = self.durations.get(bucket, 0) + 1


class CanaryTally(BaseModel):
    signals: dict[str, Signal]
    examples: dict[str, list[str]] = {}  # the latest runs on the canary that were a first failure
    production: Spent
    canary: Spent
    format: Literal[1] = 1

    @classmethod
    def of(cls, production: Bundle) -> Self:
        monitors = (MONITOR + each.name for each in production.spec.monitors)
        signals = {key: Signal() for key in (ERRORS, *monitors, FEEDBACK)}
        return cls(signals=signals, production=Spent(), canary=Spent())

    @property
    def verdict(self) -> Verdict:
        return overall(list(self.signals.values()))

    def count(self, run: _Run, subject: dict[str, Scores]) -> None:
        """Counts what has changed since the run was last counted."""
        if run.counted is None:
            (self.canary if run.on_canary else self.production).add(run)
        for key, signal in self.signals.items():
            was, now = (run.counted or {}).get(key), run.passed.get(key)
            if was == now:
                continue
            scores, examples = subject.setdefault(key, Scores()), self.examples.setdefault(key, [])
            if was is not None:
                signal.retract(scores, run.on_canary, was)
                examples[:] = [id for id in examples if id != run.id]
            if now is not None:
                signal.count(scores, run.on_canary, run.percent, now)
                if run.on_canary and not now and scores.failures[True] == 1:
                    examples[:] = [run.id, *examples][:EXAMPLES]


def standing(db: sa.Connection, canary: str) -> tuple[Verdict | None, bool]:
    """Returns a canary's verdict, or None if it has ended, and whether runs are due."""
    row = db.execute(_running(canary).add_columns(_due(canary).exists())).first()
    return (CanaryTally.model_validate(row[0]).verdict, row[1]) if row else (None, False)


def count_due_runs(db: sa.Connection, canary: str) -> tuple[Verdict | None, bool]:
    """Counts a batch, and returns the `standing` after it.

    The canary's row is locked, so that replicas take turns and no run counts twice.
    """
    if (stored := db.scalar(_running(canary).with_for_update(key_share=True))) is None:
        return None, False
    tally = CanaryTally.model_validate(stored)
    # A run that is getting a verdict at this moment stays due.
    ids = db.scalars(_due(canary).limit(BATCH).with_for_update(skip_locked=True)).all()
    if not ids:
        return tally.verdict, False
    due = _read(db, ids)
    subjects = _SUBJECTS.validate_python({run.subject: run.subject_scores or {} for run in due})
    for run in due:
        tally.count(run, subjects[run.subject])
    counted = canary_runs.update().filter_by(id=sa.bindparam("run")).values(due=False)
    db.execute(counted, [{"run": run.id, "counted": run.passed} for run in due])
    scores = _SUBJECTS.dump_python(subjects, mode="json").items()
    upsert(db, canary_subjects, [{"canary": canary, "subject": k, "scores": v} for k, v in scores])
    db.execute(canaries.update().filter_by(id=canary).values(tally=tally.model_dump(mode="json")))
    return tally.verdict, len(due) == BATCH


def _running(canary: str) -> sa.Select[Any]:
    return sa.select(canaries.c.tally).filter_by(id=canary, status="running")


def _due(canary: str) -> sa.Select[str]:
    return sa.select(canary_runs.c.id).filter_by(canary=canary, due=True)


def _read(db: sa.Connection, ids: Sequence[str]) -> list[_Run]:
    """Reads runs in the order of their starts. The query has a row for each of their verdicts."""
    own, subject = canary_runs.c, canary_subjects.c
    query = (
        sa.select(*own["id", "subject", "on_canary", "percent", "cost_usd", "counted"])
        .add_columns(runs.c.duration_ms, subject.scores)
        .add_columns(runs.c.failed, run_feedback.c.score, *run_verdicts.c["monitor", "status"])
        .join_from(canary_runs, runs)
        .outerjoin(
            canary_subjects, (subject.canary == own.canary) & (subject.subject == own.subject)
        )
        .outerjoin(run_feedback, run_feedback.c.id == own.id)
        .outerjoin(run_verdicts, run_verdicts.c.id == own.id)
        .where(own.id.in_(ids))
        .order_by(runs.c.started_at)
    )
    found: dict[str, _Run] = {}
    for *facts, failed, score, monitor, status in db.execute(query):
        run = found.setdefault(facts[0], _Run._make([*facts, {ERRORS: not failed}]))
        if score is not None:
            run.passed[FEEDBACK] = bool(score)
        if status in ("passed", "failed"):  # A judge that is down says nothing of either side.
            run.passed[MONITOR + monitor] = status == "passed"
    return list(found.values())
