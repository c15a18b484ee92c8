"""Writes that wait in memory and go to the database together, so that no call waits for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import sqlalchemy as sa

from greenroom.platform.storage.database import OUTAGE, RETRY_S, Database

BATCH = 500

T = TypeVar("T")

log = logging.getLogger(__name__)


class Batches(Generic[T]):
    """Queues items until their sizes fill `room`, and drops any more."""

    def __init__(
        self,
        database: Database,
        write: Callable[[sa.Connection, Sequence[T]], None],
        noun: str,
        room: int,
    ) -> None:
        self._database, self._write, self._noun, self._room = database, write, noun, room
        self._waiting: deque[tuple[str, T, int]] = deque()
        self._due = asyncio.Event()
        self._flushing = asyncio.Lock()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def holds(self, id: str) -> bool:
        return any(each[0] == id for each in self._waiting)

    def add(self, id: str, item: T, size: int = 1) -> None:
        if size > self._room:
            log.error("The %s %s is not recorded: too many wait for the database.", self._noun, id)
            return
        self._waiting.append((id, item, size))
        self._room -= size
        self._due.set()

    async def flush(self) -> bool:
        """Writes all that is waiting, and says so. What the database does not take waits on."""
        # A transaction outlives a cancellation, so its batch would be written a second time.
        return await asyncio.shield(self._flush())

    async def keep_flushing(self, delay_s: float) -> None:
        """Writes each item within `delay_s`, with all that come meanwhile."""
        while await self._due.wait():
            await asyncio.sleep(delay_s)
            self._due.clear()
            while not await self.flush():
                await asyncio.sleep(RETRY_S)

    async def _flush(self) -> bool:
        async with self._flushing:
            left = len(self._waiting)
            while left:
                batch = [self._waiting[index] for index in range(min(left, BATCH))]
                try:
                    await self._store(batch)
                except OUTAGE as error:
                    log.warning("%d %ss are not recorded yet: %s", self.backlog, self._noun, error)
                    return False
                self._room += sum(self._waiting.popleft()[2] for _ in batch)
                left -= len(batch)
        return True

    async def _store(self, batch: list[tuple[str, T, int]]) -> None:
        try:
            await self._database.record(lambda db: self._write(db, [each[1] for each in batch]))
        except OUTAGE:
            raise
        except Exception:
            # One item that can never be stored must not hold up all the others.
            if len(batch) == 1:
                log.exception("The %s %s cannot be recorded.", self._noun, batch[0][0])
                return
            for each in batch:
                await self._store([each])
