"""The rows of a test run: one for each case, from when it is queued, and one for each trial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from greenroom.evals.results import LOST, CaseResult, Trial
from greenroom.evals.schedule import TrialKey
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import test_cases, test_runs, test_trials

PAGE = 200  # cases that are in memory at once
Document = dict[str, Any]

_cases = test_cases.c
_DECIDE = (
    test_cases.update()
    .where(_cases.run == sa.bindparam("of_run"), _cases.place == sa.bindparam("at_place"))
    .values(
        change=sa.func.coalesce(
            _cases.change,
            sa.case(
                (
                    _cases.passed_before != sa.bindparam("passes", type_=sa.Boolean),
                    sa.bindparam("turned", type_=sa.Text),
                )
            ),
        )
    )
)


@dataclass(frozen=True)
class Verdict:
    """A case's result. It is stored as soon as its other trials cannot change it."""

    result: CaseResult
    baseline: CaseResult | None = None
    ended: int | None = None  # how many of the run's cases had ended with this one


@dataclass
class Batch:
    """Findings that are stored in one transaction. To store them twice changes nothing."""

    trials: dict[TrialKey, Trial] = field(default_factory=dict)
    verdicts: dict[int, Verdict] = field(default_factory=dict)  # by place

    def __len__(self) -> int:
        return max(len(self.trials), len(self.verdicts))

    def __or__(self, later: "Batch") -> "Batch":
        return Batch(self.trials | later.trials, self.verdicts | later.verdicts)

    @property
    def has_loss(self) -> bool:
        return any(verdict.result.status in LOST for verdict in self.verdicts.values())

    def store(self, db: sa.Connection, run_id: str) -> None:
        trials = [
            {"run": run_id, **key._asdict(), "document": trial.document()}
            | {"priced_usd": trial.priced_usd}
            for key, trial in self.trials.items()
        ]
        upsert(db, test_trials, trials)
        if self.verdicts:
            db.execute(_DECIDE, [_columns(run_id, *each) for each in self.verdicts.items()])


def _columns(run_id: str, place: int, verdict: Verdict) -> Document:
    result, baseline = verdict.result, verdict.baseline
    return {
        "of_run": run_id,
        "at_place": place,
        "passes": None if result.status == "skipped" else result.passed,
        "turned": "newly_passing" if result.passed else "newly_failing",
        "dataset": result.dataset,
        "status": result.status,
        "ended": verdict.ended,
        "result": result.model_dump(mode="json", exclude={"trials"}),
        "baseline": baseline and baseline.model_dump(mode="json", exclude={"trials"}),
    }


def cases_in(run_id: str, *columns: str) -> sa.Select[*tuple[Any, ...]]:
    """Selects the named columns of a run's cases, or all, in the run's order."""
    wanted = [_cases[name] for name in columns] or list(_cases)
    return sa.select(*wanted).where(_cases.run == run_id).order_by(_cases.place)


def ended_cases(db: sa.Connection, run_id: str) -> Iterator[Sequence[Row]]:
    """Yields the rows of the cases that have ended, a page at a time."""
    query, after = cases_in(run_id).where(_cases.ended.is_not(None)).limit(PAGE), -1
    while rows := db.execute(query.where(_cases.place > after)).all():
        yield rows
        after = rows[-1].place


def results_of(
    db: sa.Connection, rows: Sequence[Row], *, trials: bool = True, baseline: bool = False
) -> list[Document]:
    """Returns the results of some cases of one run, or their baselines'."""
    found: dict[int, list[Document]] = defaultdict(list)
    if rows and trials:
        query = sa.select(test_trials.c.place, test_trials.c.document).order_by("place", "number")
        query = query.filter_by(run=rows[0].run, baseline=baseline)
        for each in db.execute(query.where(test_trials.c.place.in_([row.place for row in rows]))):
            found[each.place].append(each.document)
    return [
        (row.baseline if baseline else row.result | {"change": row.change})
        | {"trials": found[row.place]}
        for row in rows
    ]


def open_trials(db: sa.Connection, run_id: str) -> Iterator[tuple[TrialKey, Trial]]:
    """Yields the stored trials of the cases that have not ended."""
    unended = sa.select(_cases.place).where(_cases.run == run_id, _cases.ended.is_(None))
    query = test_trials.select().filter_by(run=run_id).where(test_trials.c.place.in_(unended))
    for row in db.execute(query):
        yield TrialKey(row.place, row.baseline, row.number), Trial.model_validate(row.document)


def undecided_trials(db: sa.Connection, run_id: str) -> Iterator[Trial]:
    """Yields the stored trials of the cases that have no verdict, without their baselines'."""
    undecided = sa.select(_cases.place).where(_cases.run == run_id, _cases.status.is_(None))
    query = sa.select(test_trials.c.document).filter_by(run=run_id, baseline=False)
    return map(Trial.model_validate, db.scalars(query.where(test_trials.c.place.in_(undecided))))


def last_ended(db: sa.Connection, run_id: str) -> int:
    return db.scalar(sa.select(sa.func.max(_cases.ended)).where(_cases.run == run_id)) or 0


def spent_by(db: sa.Connection, run_id: str) -> float:
    spent = sa.select(sa.func.sum(test_trials.c.priced_usd)).where(test_trials.c.run == run_id)
    return db.scalar(spent) or 0.0


def lost_names(db: sa.Connection, run_id: str) -> list[str]:
    return list(db.scalars(cases_in(run_id, "name").where(_cases.status.in_(LOST))))


def decisive_losses(db: sa.Connection, run_id: str) -> list[str]:
    """Names the lost cases, without those that their dataset's `min_pass_rate` allows."""
    plan = db.scalar(sa.select(test_runs.c.plan).where(test_runs.c.id == run_id)) or {}
    may_fail, lost = plan.get("may_fail", {}), losses_by_dataset(db, run_id)
    rows = db.execute(cases_in(run_id, "name", "dataset").where(_cases.status.in_(LOST)))
    return [name for name, dataset in rows if lost.get(dataset, 1) > may_fail.get(dataset, 0)]


def counts_by(db: sa.Connection, run_id: str, *columns: str) -> dict[tuple[Any, ...], int]:
    """Counts a run's cases by their values in these columns."""
    groups = [_cases[name] for name in columns]
    query = sa.select(*groups, sa.func.count()).where(_cases.run == run_id).group_by(*groups)
    return {tuple(row[:-1]): row[-1] for row in db.execute(query)}


def losses_by_dataset(db: sa.Connection, run_id: str) -> dict[str, int]:
    lost = sa.select(_cases.dataset, sa.func.count()).group_by(_cases.dataset)
    return dict(db.execute(lost.where(_cases.run == run_id, _cases.status.in_(LOST))).all())
