"""Stores the signals of a run's quality, its verdicts and its feedback, and counts them by day."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from greenroom.platform.metering.canary_runs import recount
from greenroom.platform.storage.agent_ids import slug_of
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import (
    agents,
    run_feedback,
    run_texts,
    run_traces,
    run_verdicts,
    runs,
    signal_totals,
)

FEEDBACK = ""  # stands in `signal_totals` where a monitor's name does, which is never empty
STATUSES = ("passed", "failed", "error")

_PLACE = ("agent", "env", "day", "version")
_SIGNALS = (run_verdicts, run_feedback)
_AT_ONCE = 1000

Row = dict[str, Any]


def store_verdicts(db: sa.Connection, verdicts: Sequence[Row]) -> None:
    """Writes rows of `run_verdicts`. Those of a run or an agent that is gone are left out."""
    if verdicts:
        with _counted(db, {row["id"] for row in verdicts}) as found:
            kept = [row for row in verdicts if row["id"] in found]
            upsert(db, run_verdicts, _cleared(db, kept, "reason", unless_in=run_texts))


def store_feedback(db: sa.Connection, feedback: Row) -> Row:
    """Writes a row of `run_feedback` in place of any earlier one, and returns it as stored."""
    with _counted(db, [feedback["id"]]) as found:
        # A comment is written for the team, so it is kept also where the run's text is not.
        [row] = _cleared(db, [feedback], "comment", unless_in=run_traces)
        upsert(db, run_feedback, [row] if found else [])
    return row


def erase_signals(db: sa.Connection, of_runs: sa.Select[Any]) -> int:
    """Deletes the verdicts and the feedback of some runs, and returns how many had feedback."""
    having = (sa.select(table.c.id).where(table.c.id.in_(of_runs)) for table in _SIGNALS)
    ids, erased = db.scalars(sa.union(*having)).all(), 0
    for start in range(0, len(ids), _AT_ONCE):
        with _counted(db, some := ids[start : start + _AT_ONCE]):
            db.execute(run_verdicts.delete().where(run_verdicts.c.id.in_(some)))
            erased += db.execute(run_feedback.delete().where(run_feedback.c.id.in_(some))).rowcount
    return erased


def drop_signals(db: sa.Connection, of_runs: Collection[str]) -> None:
    """Deletes the signals of a deleted agent's runs. Its totals go too, so none is adjusted."""
    for table in _SIGNALS:
        db.execute(table.delete().where(table.c.id.in_(of_runs)))


def _cleared(db: sa.Connection, rows: Sequence[Row], text: str, unless_in: sa.Table) -> list[Row]:
    """Clears a column for each run that a table lacks, as after its user was erased."""
    ids = {row["id"] for row in rows if row[text]}
    kept = set(db.scalars(sa.select(unless_in.c.id).where(unless_in.c.id.in_(ids)))) if ids else ()
    return [row if row["id"] in kept else row | {text: None} for row in rows]


@contextmanager
def _counted(db: sa.Connection, ids: Collection[str]) -> Iterator[set[str]]:
    """Goes around a write to these runs' signals, and moves the totals by what it changed.

    So a write that is repeated counts nothing twice. It yields the ids of the runs that exist.
    """
    existing = sa.select(runs.c.id).join(agents, agents.c.id == runs.c.agent)
    locked = existing.where(runs.c.id.in_(ids)).order_by(runs.c.id)
    found = set(db.scalars(locked.with_for_update(of=runs, key_share=True)))
    before = _signals(db, found)
    yield found
    change = _signals(db, found)
    change.subtract(before)
    _add(db, change)
    recount(db, found)


def _signals(db: sa.Connection, ids: Collection[str]) -> Counter[tuple[Any, ...]]:
    """Counts these runs' signals by their row in the totals, and then by their status."""
    place = [runs.c[name] for name in _PLACE]
    liked = sa.case((run_feedback.c.score == 1, "passed"), else_="failed")
    queries = (
        sa.select(*place, run_verdicts.c.monitor, run_verdicts.c.status).join(run_verdicts),
        sa.select(*place, sa.literal(FEEDBACK), liked).join(run_feedback),
    )
    rows = (row for query in queries for row in db.execute(query.where(runs.c.id.in_(ids))))
    return Counter((slug_of(agent_id), *rest) for agent_id, *rest in rows)


def _add(db: sa.Connection, change: Counter[tuple[Any, ...]]) -> None:
    counts: dict[tuple[Any, ...], Row] = defaultdict(lambda: dict.fromkeys(STATUSES, 0))
    for (*key, status), count in sorted(change.items()):  # the order in which rows are locked
        if count:
            counts[tuple(key)][status] = count
    rows = [dict(zip((*_PLACE, "monitor"), key, strict=True)) | counts[key] for key in counts]
    if rows:
        insert = (sqlite if db.dialect.name == "sqlite" else postgresql).insert(signal_totals)
        sums = {name: signal_totals.c[name] + insert.excluded[name] for name in STATUSES}
        adding = insert.on_conflict_do_update(index_elements=signal_totals.primary_key, set_=sums)
        db.execute(adding, [row | {"day_ends": _end_of(row["day"])} for row in rows])


def _end_of(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(days=1)
