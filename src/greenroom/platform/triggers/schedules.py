"""Production's `cron` triggers. Each has a row with its next tick, which a backup brings back.

A tick that is due is work with an id such as `cron_SLUG/NAME.1800000000`. DBOS takes an id once,
however many workers offer it, and the tick's job is made in the transaction that moves the row on.
"""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from greenroom.agents.spec.cron import next_tick
from greenroom.agents.spec.triggers import Trigger
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Refusal
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.work_table import UNFINISHED, Row
from greenroom.platform.storage.tables import jobs, schedules
from greenroom.platform.triggers.deliveries import Arrival, Outcome, note
from greenroom.platform.triggers.starting import start, trigger_actor


def set_schedules(tx: Tx, slug: str, triggers: Sequence[Trigger]) -> None:
    """Makes an agent's schedules those of its triggers. An unchanged one keeps its next tick."""
    old = tx.db.execute(schedules.delete().filter_by(agent=slug).returning(schedules))
    kept = {(row.trigger, row.cron, row.timezone): row.due_at for row in old}
    for each in triggers:
        if each.cron:
            first = next_tick(each.cron, each.timezone, tx.platform.config.clock())
            row = {"trigger": each.name, "cron": each.cron, "timezone": each.timezone}
            due_at = kept.get((each.name, each.cron, each.timezone), first)
            tx.db.execute(schedules.insert(), {"agent": slug, "due_at": due_at, **row})


def due(db: sa.Connection, at: datetime) -> list[str]:
    """Lists the ids of the ticks whose time has come, oldest first."""
    query = schedules.select().where(schedules.c.due_at <= at).order_by(schedules.c.due_at)
    return [_work_id(row) for row in db.execute(query)]


def next_due(db: sa.Connection) -> datetime | None:
    first: datetime | None = db.scalar(sa.select(sa.func.min(schedules.c.due_at)))
    return first


async def tick(platform: Platform, work_id: str) -> None:
    """Starts a tick's job or records why not, unless another worker has done either."""
    actor = trigger_actor(platform, came := _arrival(work_id))
    if await platform.database.read(lambda db: _job_under_way(db, came)):
        return await skip(platform, work_id, "ignored", "Its last job has not ended.")
    try:
        await admit(actor, came.agent)
        await _fire(actor, work_id)
    except Refusal as refusal:
        await skip(platform, work_id, "refused", str(refusal))


async def skip(platform: Platform, work_id: str, outcome: Outcome, reason: str) -> None:
    def skip(db: sa.Connection) -> None:
        if _move_on(platform, db, work_id):
            note(db, _arrival(work_id), outcome, reason)

    await platform.database.change(skip)


@changes("user")
def _fire(tx: Tx, work_id: str) -> None:
    if _move_on(tx.platform, tx.db, work_id):
        start(tx, came := _arrival(work_id), {}, came.digest(work_id))


def _move_on(platform: Platform, db: sa.Connection, work_id: str) -> bool:
    """Sets the next tick, past all that were missed. Says whether this one was still to come."""
    came = _arrival(work_id)
    own = (schedules.c.agent == came.agent) & (schedules.c.trigger == came.trigger)
    row = db.execute(schedules.select().where(own)).first()
    if row is None or _work_id(row) != work_id:
        return False
    # This worker's clock may be behind that of the one which found the tick due.
    due_at = next_tick(row.cron, row.timezone, max(platform.config.clock(), row.due_at))
    db.execute(schedules.update().where(own).values(due_at=due_at))
    return True


def _job_under_way(db: sa.Connection, came: Arrival) -> bool:
    own = sa.select(jobs.c.id).filter_by(**came.place)
    return bool(db.scalar(own.where(jobs.c.status.in_([*UNFINISHED, "waiting"])).limit(1)))


def _work_id(row: Row) -> str:
    return f"cron_{row.agent}/{row.trigger}.{row.due_at.timestamp():.0f}"


def _arrival(work_id: str) -> Arrival:
    slug, _, name = work_id.removeprefix("cron_").rpartition(".")[0].partition("/")
    return Arrival(slug, "prod", name, "cron")
