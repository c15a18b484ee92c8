"""Look-ups kept in memory until they may have changed, so that a warm call makes no query."""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from greenroom.platform.storage import tables
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.database import Database, Transaction, upsert

T = TypeVar("T")
POLL_S = 0.5
SILENCE_S = 10.0  # after which a poll that hangs counts as failed

_Entries = dict[Hashable, asyncio.Task[Any]]
_LAST_OUTDATED = sa.select(sa.func.max(tables.outdated.c.number))

log = logging.getLogger(__name__)


def invalidate(db: sa.Connection, name: str) -> None:
    """Makes every process drop what it loaded under this name, once this change commits."""
    last = db.scalar(_LAST_OUTDATED) or 0
    upsert(db, tables.outdated, [{"name": name, "number": last + 1}])


class Cache:
    """Keeps what was loaded from the database, and drops it when any process changes that."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries: _Entries = {}
        self._kept: _Entries = {}
        self._made: dict[type, Any] = {}
        self._caught_up = 0  # the last number in `outdated` that `_kept` has been told of
        self._revision = 0  # the database's, when the entries were last dropped for it
        self._reachable, self._heard_at = True, time.monotonic()
        database.on_change = self.clear

    def clear(self) -> None:
        # A new dict: a load that began before the change finishes into the old one.
        self._entries, self._made = {}, {}

    def catch_up(self, revision: int) -> None:
        """Drops the entries ahead of the next poll, for a caller who has read a later revision."""
        if revision > self._revision:
            self._revision = revision
            self.clear()

    def until_change(self, kind: type[T]) -> T:
        """Returns the one instance of a class, whose caller fills it. Any change drops it."""
        made = self._made
        return cast(T, made[kind] if kind in made else made.setdefault(kind, kind()))

    async def get(self, key: Hashable, load: Transaction[T]) -> T:
        """Returns the cached result of `load`, which lasts until anything changes."""
        return await self._look_up(self._entries, key, load)

    async def keep(self, name: str, load: Transaction[T]) -> T:
        """Returns the cached result of a costly `load`, which lasts until `invalidate(name)`."""
        invalidated = await self.get("outdated", self._read_outdated)
        if invalidated and invalidated[-1].number > self._caught_up:
            self._caught_up = invalidated[-1].number
            for row in invalidated:
                self._kept.pop(row.name, None)
        return await self._look_up(self._kept, name, load)

    def _read_outdated(self, db: sa.Connection) -> Sequence[Any]:
        number = tables.outdated.c.number
        query = tables.outdated.select().where(number > self._caught_up).order_by(number)
        return db.execute(query).all()

    async def _look_up(self, entries: _Entries, key: Hashable, load: Transaction[T]) -> T:
        """Callers that miss together share one load. One that raises is not remembered."""
        task = entries.get(key)
        if task is None:
            task = entries[key] = asyncio.create_task(self._database.read(load))
            task.add_done_callback(
                lambda t: (t.cancelled() or t.exception()) and entries.pop(key, None)
            )
        return cast(T, task.result() if task.done() else await asyncio.shield(task))

    @property
    def database_answers(self) -> bool:
        """Says whether the database answers, so that changes made elsewhere arrive here."""
        return self._reachable and time.monotonic() - self._heard_at < SILENCE_S

    async def follow_changes(self, cipher: Cipher) -> None:
        """Polls for what other processes change. In an outage, entries stay in use."""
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
                if (
                    seen
                    and state != seen
                    and (state.revision < seen.revision or not self._reachable)
                ):
                    # It may have come back from a backup, and then uses numbers a second time.
                    self._kept, self._caught_up = {}, 0
                if state != seen:
                    cipher.fingerprint, self._revision = state.vault_fingerprint, state.revision
                    self.clear()
                seen, self._reachable, self._heard_at = state, True, time.monotonic()
            await asyncio.sleep(POLL_S)
