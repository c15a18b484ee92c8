"""Writes run records in batches, so that no call waits for the database."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from greenroom.platform.metering.canary_runs import Placement, add_runs
from greenroom.platform.metering.limiter import Limiter
from greenroom.platform.storage import tables
from greenroom.platform.storage.batches import Batches
from greenroom.platform.storage.database import Database, upsert

INTERVAL_S = 1.0
MAX_WAITING = 50_000


@dataclass(slots=True)
class RunRecord:
    run: dict[str, Any]  # a row of `runs`
    trace: dict[str, Any]
    shares: list[dict[str, Any]]  # rows of `run_shares`
    placement: Placement | None = None  # set once a run on either side of a canary has ended


class Meter:
    """Queues the records of runs in memory, and writes them once a second."""

    def __init__(self, database: Database, limiter: Limiter) -> None:
        self._limiter = limiter
        self._records = Batches(database, _write, "run", MAX_WAITING)
        self._flushing = asyncio.Lock()

    @property
    def backlog(self) -> int:
        return self._records.backlog

    def add(self, record: RunRecord) -> None:
        self._records.add(record.run["id"], record)

    async def flush(self) -> None:
        """Writes all that is waiting. What the database does not take waits for the next time."""
        async with self._flushing:
            await self._limiter.flush()
            await self._records.flush()

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            await self.flush()


def _write(db: sa.Connection, batch: Sequence[RunRecord]) -> None:
    # Upserts, because a commit whose answer was lost is tried again.
    upsert(db, tables.runs, [record.run for record in batch])
    upsert(db, tables.run_traces, [{"id": r.run["id"], "trace": r.trace} for r in batch])
    upsert(db, tables.run_shares, [share for record in batch for share in record.shares])
    add_runs(db, {r.run["id"]: r.placement for r in batch if r.placement})
