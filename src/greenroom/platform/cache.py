"""Look-ups kept in memory until anything changes, so that a warm call makes no query."""

import asyncio
import logging
import time
from collections.abc import Hashable
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from greenroom.platform.cipher import Cipher
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import Database, Work

T = TypeVar("T")
POLL_S = 0.5
SILENCE_S = 10.0  # after which a poll that hangs counts as failed

log = logging.getLogger(__name__)


class Cache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries: dict[Hashable, asyncio.Task[Any]] = {}
        self._reachable, self._heard_at = True, time.monotonic()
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

    @property
    def in_touch(self) -> bool:
        """Whether the database answers, so that what changes elsewhere arrives here."""
        return self._reachable and time.monotonic() - self._heard_at < SILENCE_S

    async def follow_changes(self, cipher: Cipher) -> None:
        """Notices what other processes change. With the database away, entries stay in use."""
        query = sa.select(tables.state.c.revision, tables.state.c.vault_fingerprint)
        seen = None
        while True:
            try:
                state = await self._database.read(lambda db: db.execute(query).one())
            except sa.exc.SQLAlchemyError as error:
                if self._reachable:
                    log.warning("The database does not answer; serving from memory: %s", error)
                self._reachable = False
            else:
                if not self._reachable:
                    log.warning("The database answers again.")
                if state != seen:
                    cipher.fingerprint = state.vault_fingerprint
                    self.clear()
                seen, self._reachable, self._heard_at = state, True, time.monotonic()
            await asyncio.sleep(POLL_S)
