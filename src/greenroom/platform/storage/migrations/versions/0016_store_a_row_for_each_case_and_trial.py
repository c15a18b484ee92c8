"""Store a row for each case and trial."""

from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Any

import sqlalchemy as sa
from alembic import op

from greenroom.agents.spec.behaviour import behaviours
from greenroom.agents.spec.bundle import Bundle
from greenroom.platform.storage import types

revision = "0016"
down_revision = "0015"

_STATUSES = ("passed", "failed", "error", "skipped")
_JSON = {"plan", "results", "report", "document", "result", "baseline"}


def _table(name: str, *columns: str) -> sa.TableClause:
    def kind(column: str) -> sa.types.TypeEngine[Any] | None:
        if (name, column) == ("test_trials", "baseline"):
            return sa.Boolean()
        return sa.JSON(none_as_null=True) if column in _JSON else None

    return sa.table(name, *(sa.column(column, kind(column)) for column in columns))


_PROGRESS = _table("work_progress", "work", "document")
_RUNS = _table(
    "test_runs",
    *("number", "id", "agent", "bundle", "status", "finished_at"),
    *("plan", "results", "report", "behaviour", "overrules"),
)


def upgrade() -> None:
    op.create_table(
        "test_cases",
        sa.Column("run", types.Text(), nullable=False),
        sa.Column("place", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("passed_before", sa.Boolean(), nullable=True),
        sa.Column("change", types.Text(), nullable=True),
        sa.Column("dataset", types.Text(), nullable=True),
        sa.Column("status", types.Text(), nullable=True),
        sa.Column("ended", sa.Integer(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("baseline", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run"], ["test_runs.id"], name=op.f("fk_test_cases_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "place", name=op.f("pk_test_cases")),
    )
    with op.batch_alter_table("test_cases", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_test_cases_run_ended"), ["run", "ended"], unique=False)
        batch_op.create_index(batch_op.f("ix_test_cases_run_name"), ["run", "name"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_test_cases_run_status"), ["run", "status"], unique=False
        )

    op.create_table(
        "test_trials",
        sa.Column("run", types.Text(), nullable=False),
        sa.Column("place", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("baseline", sa.Boolean(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("priced_usd", sa.Double(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"], ["test_runs.id"], name=op.f("fk_test_trials_run"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run", "place", "baseline", "number", name=op.f("pk_test_trials")),
    )
    with op.batch_alter_table("test_runs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("behaviour", types.Text(), nullable=True))
        batch_op.add_column(sa.Column("overrules", sa.BigInteger(), nullable=True))
    _move_results()
    _name_behaviours()
    with op.batch_alter_table("test_runs", schema=None) as batch_op:
        batch_op.drop_column("results")


def _move_results() -> None:
    """Gives each case and trial of the stored runs a row, one run at a time."""
    db = op.get_bind()
    for run_id in db.scalars(sa.select(_RUNS.c.id)).all():
        run = db.execute(_RUNS.select().filter_by(id=run_id)).one()
        findings = {result["name"]: (result, None) for result in run.results}
        for found in db.scalars(sa.select(_PROGRESS.c.document).filter_by(work=run_id)):
            findings[found["result"]["name"]] = found["result"], found["rival"]
        names = run.plan["cases"] if run.plan else list(findings)
        _insert_cases(db, run_id, names, findings)
        counts = Counter(result["status"] for result, _ in findings.values())
        totals = {"total": len(names), "counts": {status: counts[status] for status in _STATUSES}}
        failing = run.status == "failed" or counts["failed"] or counts["error"]
        db.execute(
            _RUNS.update()
            .filter_by(id=run_id)
            .values(
                plan=_plan(run.plan) if run.plan else sa.null(),
                report={"warnings": []} | (run.report or {}) | totals,
                overrules=_latest_pass(db, run) if failing else None,
            )
        )
    db.execute(_PROGRESS.delete().where(_PROGRESS.c.work.in_(sa.select(_RUNS.c.id))))


def _plan(old: dict[str, Any]) -> dict[str, Any]:
    return {"format": 2, "key_id": old["key_id"], "repeat": old["repeat"], "baseline": old["rival"]}


def _insert_cases(db: sa.Connection, run_id: str, names: list[str], findings: Any) -> None:
    cases, trials, ended = [], [], count(1)
    for place, name in enumerate(names):
        result, baseline = findings.get(name, (None, None))
        case = {"run": run_id, "place": place, "name": name, "dataset": ""}
        case |= {"status": result and result["status"], "ended": result and next(ended)}
        for column, side in (("result", result), ("baseline", baseline)):
            case[column] = side and {key: value for key, value in side.items() if key != "trials"}
            for number, trial in enumerate((side or {}).get("trials", ())):
                priced = sum(trial[usage]["cost_usd"] or 0 for usage in ("usage", "judge_usage"))
                row = {"run": run_id, "place": place, "baseline": column == "baseline"}
                trials.append(row | {"number": number, "priced_usd": priced, "document": trial})
        cases.append(case)
    for table, rows in (("test_cases", cases), ("test_trials", trials)):
        if rows:
            db.execute(_table(table, *rows[0]).insert(), rows)


def _latest_pass(db: sa.Connection, run: Any) -> int:
    """Until now, only the clock says which of two runs ended first."""
    passes = sa.select(sa.func.max(_RUNS.c.number)).filter_by(
        agent=run.agent, bundle=run.bundle, status="passed"
    )
    end = sa.select(_RUNS.c.finished_at).filter_by(id=run.id).correlate(None).scalar_subquery()
    return db.scalar(passes.where(_RUNS.c.finished_at < end)) or 0


def _name_behaviours() -> None:
    db, bundles = op.get_bind(), _table("bundles", "agent", "hash", "document")
    for agent, hash in db.execute(sa.select(_RUNS.c.agent, _RUNS.c.bundle).distinct()).all():
        stored = sa.select(bundles.c.document).filter_by(agent=agent, hash=hash)
        if document := db.scalar(stored):
            with suppress(ValueError):  # Its runs then count for its own hash alone, as they did.
                digest = behaviours(Bundle.from_document(document))[agent]
                runs = _RUNS.update().filter_by(agent=agent, bundle=hash)
                db.execute(runs.values(behaviour=digest))
