"""Look-ups kept in memory until anything changes, so that a warm call makes no query."""

import asyncio
import logging
from collections.abc import Hashable
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database, Work

T = TypeVar("T")
POLL_S = 0.5

log = logging.getLogger(__name__)


class Cache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries: dict[Hashable, asyncio.Task[Any]] = {}
        database.on_change = self.clear

    def clear(self) -> None:
        # A new dict: a load that began before the change finishes into the old one.
        self._entries = {}

    async def get(self, key: Hashable, load: Work[T]) -> T:
        """Callers that miss together share one load. One that raises is not remembered."""
        entries = self._entries
        task = entries.get(key)
        if task is None:
            task = entries[key] = asyncio.create_task(self._database.read(load))
            task.add_done_callback(lambda t: (t.cancelled() or t.exception()) and entries.pop(key))
        return cast(T, task.result() if task.done() else await asyncio.shield(task))

    async def follow_changes(self) -> None:
        """Notices what other processes change. With the database away, entries stay in use."""
        query = sa.select(tables.state.c.revision)
        seen, reachable = None, True
        while True:
            try:
                revision = await self._database.read(lambda connection: connection.scalar(query))
            except sa.exc.SQLAlchemyError as error:
                if reachable:
                    log.warning("The database does not answer; serving from memory: %s", error)
                reachable = False
            else:
                if revision != seen:
                    self.clear()
                seen, reachable = revision, True
            await asyncio.sleep(POLL_S)
