"""Deletes the steps, text and signals of a deleted agent's runs. Their figures stay.

The deletion itself clears the latest runs, so that it stays quick. Retention clears the rest.
"""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from greenroom.platform.metering.signals import drop_signals
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.tables import deleted_agents, run_traces, runs
from greenroom.platform.storage.text_search import forget_deleted
from greenroom.platform.storage.types import now

AT_ONCE = 5000  # runs in one transaction
_SETTLED = timedelta(minutes=1)  # after which no batch that missed the deletion can still commit

Row = sa.Row[Any]


def clear_latest_runs(db: sa.Connection, agent_ids: Iterable[str]) -> None:
    left, cleared = AT_ONCE, 0
    for agent_id in agent_ids:
        some = db.execute(_newest_first(agent_id).limit(left)).all()
        left, cleared = left - len(some), cleared + _clear(some, db)
    if cleared:
        forget_deleted(db)


async def sweep_deleted_runs(database: Database) -> int:
    """Clears all that is left, and returns how many runs still had a trace."""
    due = sa.select(deleted_agents.c.id).filter_by(swept=False)
    due = due.where(deleted_agents.c.deleted_at < now() - _SETTLED)
    cleared = 0
    for agent_id in await database.read(lambda db: db.scalars(due).all()):
        some = await database.read(partial(_page, agent_id, None))
        while some:
            cleared += await database.record(partial(_clear, some))
            some = await database.read(partial(_page, agent_id, some[-1]))
        await database.record(partial(_mark_swept, agent_id))
    if cleared:
        await database.record(forget_deleted)
    return cleared


def _newest_first(agent_id: str) -> sa.Select[Any]:
    query = sa.select(runs.c.id, runs.c.started_at).filter_by(agent=agent_id)
    return query.order_by(runs.c.started_at.desc(), runs.c.id)


def _page(agent_id: str, after: Row | None, db: sa.Connection) -> Sequence[Row]:
    query, at = _newest_first(agent_id).limit(AT_ONCE), runs.c.started_at
    if after:
        query = query.where(
            at <= after.started_at, (at < after.started_at) | (runs.c.id > after.id)
        )
    return db.execute(query).all()


def _clear(some: Sequence[Row], db: sa.Connection) -> int:
    if not (ids := [run.id for run in some]):
        return 0
    drop_signals(db, ids)
    return db.execute(run_traces.delete().where(run_traces.c.id.in_(ids))).rowcount


def _mark_swept(agent_id: str, db: sa.Connection) -> None:
    db.execute(deleted_agents.update().filter_by(id=agent_id).values(swept=True))
