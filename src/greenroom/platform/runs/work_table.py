"""The rows of test runs and jobs: the one record of what is queued, what it has done and its end.

Each write first locks the row and finds it unfinished. So work ends once, whoever tries.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from greenroom.platform.core.operations import Tx
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Busy, Conflict, NotFound
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.storage.queues import enqueue
from greenroom.platform.storage.tables import progress, test_runs
from greenroom.platform.storage.types import now

UNFINISHED = ("queued", "running")
MAX_UNFINISHED = 1000  # of each kind
OUTAGE_S = 120  # for how long whoever waits for work goes on looking while the database is away

T = TypeVar("T")
Row = sa.Row[*tuple[Any, ...]]
WorkEvent = tuple[str, dict[str, Any]]  # an event's name and its JSON


class WorkTable:
    """Queues, finds and ends the work of one kind: test runs or jobs."""

    def __init__(self, table: sa.Table, noun: str) -> None:
        self.table = table
        self.noun = noun
        self._unfinished = table.c.status.in_(UNFINISHED)

    def add(self, tx: Tx, status: str = "queued", **columns: Any) -> None:
        opening = {"status": status, "created_by": tx.caller.name, "created_at": tx.now}
        if status == "queued":
            self.require_room(tx.db)
            if not columns.get("held"):
                enqueue(tx.db, columns["id"])
        tx.db.execute(self.table.insert().values(opening | columns))

    def require_room(self, db: sa.Connection) -> None:
        if len(self.unfinished(db)) >= MAX_UNFINISHED:
            raise Busy(f"{MAX_UNFINISHED:,} {self.noun}s are waiting. Try again later.", 30)

    def unfinished(self, db: sa.Connection) -> list[str]:
        """Lists the ids of the work that is queued or running, oldest first."""
        query = sa.select(self.table.c.id).where(self._unfinished).order_by(self.table.c.number)
        return list(db.scalars(query))

    def find(self, tx: Tx, work_id: str, *columns: str) -> Row:
        """Loads the named columns, or all, for a caller who reaches the work's agent."""
        wanted = [self.table.c[name] for name in {"agent", *columns}] if columns else [self.table]
        row = tx.db.execute(sa.select(*wanted).where(self.table.c.id == work_id)).first()
        if row is None or tx.caller.is_outside(row.agent):
            raise self._not_found()
        tx.caller.require_agents([row.agent])
        return row

    def _not_found(self) -> NotFound:
        return NotFound(f"There is no {self.noun} with this id.")

    def cancellable(self, tx: Tx, work_id: str) -> Row:
        status = self.find(tx, work_id, "status").status
        if (row := self.lock(tx.db, work_id)) is None:
            raise Conflict(f"This {self.noun} has ended: its status is {status}.")
        return row

    def lock(self, db: sa.Connection, work_id: str) -> Row | None:
        """Locks and returns the row, or None when it has ended or gone with its agent."""
        query = self.table.select().where(self._is(work_id), self._unfinished)
        return db.execute(query.with_for_update()).first()

    def begin(self, db: sa.Connection, work_id: str) -> Row | None:
        """Marks the work as running, and locks it."""
        queued = self.table.update().filter_by(status="queued").where(self._is(work_id))
        db.execute(queued.values(status="running", started_at=now()))
        return self.lock(db, work_id)

    def end(self, db: sa.Connection, row: Row, **columns: Any) -> None:
        """Ends the work of a row that `lock` gave, and deletes its progress."""
        db.execute(self.table.update().filter_by(id=row.id).values(finished_at=now(), **columns))
        db.execute(progress.delete().filter_by(work=row.id))

    def _is(self, work_id: str) -> sa.ColumnElement[bool]:
        return self.table.c.id == work_id


TESTS = WorkTable(test_runs, "test run")


def parts(
    db: sa.Connection, work_id: str, *wanted: sa.ColumnElement[bool]
) -> dict[int, dict[str, Any]]:
    query = progress.select().filter_by(work=work_id).where(*wanted).order_by(progress.c.part)
    return {row.part: row.document for row in db.execute(query)}


async def poll_again(platform: Platform, look: Callable[[], Awaitable[T]]) -> T:
    """Pauses and looks again. Work outlasts a restart of the database, and so does this."""

    async def in_turn() -> T:
        async with platform.polls:
            return await look()

    await platform.database.until_change(platform.config.poll_s)
    return await outlasting_outages(in_turn, OUTAGE_S)


def seconds_running(row: Row) -> float:
    return max(0.0, round((now() - row.started_at).total_seconds(), 3)) if row.started_at else 0.0
