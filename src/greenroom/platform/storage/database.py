"""Transactions on SQLite or PostgreSQL, run in threads so that the event loop never waits."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from greenroom.errors import ConfigError
from greenroom.platform.storage import tables

T = TypeVar("T")
Transaction = Callable[[sa.Connection], T]

# What a transaction raises when the same one may succeed later.
OUTAGE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)

# PostgreSQL ends a transaction whose process is silent for this long, which frees its locks.
FROZEN_S = 20
RETRY_S = 1.0  # between attempts in an outage
_WAIT_S = 30  # for a turn in a lane, and for a lock
_THREADS = {"read": 4, "change": 1, "record": 1, "lease": 1}

# Without these, a connection to a vanished machine takes minutes to fail. The URL's own win.
_NETWORK = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_LIMITS = sa.text(
    "SELECT set_config('lock_timeout', :wait, true),"
    " set_config('idle_in_transaction_session_timeout', :frozen, true)"
)
_CHANNEL, _THIS_PROCESS = "greenroom", secrets.token_hex(8)

log = logging.getLogger(__name__)


class Database:
    """Runs each transaction in one of four lanes: `read`, `change`, `record` or `lease`."""

    def __init__(self, url: str) -> None:
        self.engine = open_engine(url)
        self.on_change: Callable[[], None] = lambda: None
        self.failures = 0  # transactions that have raised one of `OUTAGE`
        self._changed = asyncio.Event()
        # Writers take turns anyway. In lanes of their own, they never keep a reader waiting.
        self._lanes = {
            lane: ThreadPoolExecutor(threads, f"database-{lane}")
            for lane, threads in _THREADS.items()
        }

    async def read(self, work: Transaction[T]) -> T:
        """Runs `work` on one snapshot."""
        return await self._run("read", work)

    async def change(self, work: Transaction[T]) -> T:
        """Runs `work` while no other process or thread changes anything.

        What it reads still holds when it commits, so a check and its write need no other lock.
        """
        result = await self._run("change", work)
        self._end_pauses()
        return result

    async def until_change(self, most_s: float) -> None:
        """Pauses between two polls, but only until this process makes or hears of a change."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(most_s):
                await self._changed.wait()

    async def keep_listening(self) -> None:
        """Takes what other processes `announce` like changes of this one. Polls find the rest."""
        if self.engine.dialect.name != "postgresql":
            return
        import psycopg

        from greenroom.platform.storage.pooler import SESSION_PID

        _, given = self.engine.dialect.create_connect_args(self.engine.url)
        options: dict[str, Any] = {**_NETWORK, **given, "autocommit": True}
        while True:
            with contextlib.suppress(psycopg.Error):
                connection = await psycopg.AsyncConnection.connect(**options)
                try:
                    session = await connection.execute(SESSION_PID)
                    if await session.fetchone() != (connection.info.backend_pid,):
                        return  # A pooler would pass the notices to whoever has the session next.
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    async for notice in connection.notifies():
                        if notice.payload != _THIS_PROCESS:
                            self.on_change()
                            self._end_pauses()
                finally:
                    await connection.close()
            await asyncio.sleep(RETRY_S)

    async def record(self, work: Transaction[T]) -> T:
        """Runs a frequent write, such as usage, that nothing caches and no check depends on."""
        return await self._run("record", work)

    async def lease(self, work: Transaction[T]) -> T:
        """Runs a write to a worker's lease, which must not wait behind one that is held up."""
        return await self._run("lease", work)

    async def aclose(self) -> None:
        for lane in self._lanes.values():
            await asyncio.to_thread(lane.shutdown)
        await asyncio.to_thread(self.engine.dispose)

    def _end_pauses(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _run(self, lane: str, work: Transaction[T]) -> T:
        def transaction() -> T:
            with self.engine.connect() as connection:
                begin(connection, writing=lane != "read")
                if lane == "change":
                    lock_for_change(connection)
                result = work(connection)
                connection.commit()
            if lane == "change":
                self.on_change()  # here, because whoever awaits this may have been cancelled
            return result

        try:
            return await _in_turn(self._lanes[lane], transaction)
        except OUTAGE:
            self.failures += 1
            raise


async def outlasting_outages(attempt: Callable[[], Awaitable[T]], most_s: float = math.inf) -> T:
    """Repeats an attempt until the database is back."""
    deadline = time.monotonic() + most_s
    while True:
        try:
            return await attempt()
        except OUTAGE as error:
            if time.monotonic() > deadline:
                raise
            log.warning("Waiting for the database: %s", error)
            await asyncio.sleep(RETRY_S)


async def _in_turn(lane: ThreadPoolExecutor, transaction: Callable[[], T]) -> T:
    """Gives up on one that has not begun in time, so that callers do not pile up in an outage."""
    queued = lane.submit(transaction)
    result = asyncio.wrap_future(queued)
    try:
        await asyncio.wait([result], timeout=_WAIT_S)
        if queued.cancel():
            raise sa.exc.TimeoutError(f"Earlier transactions have not ended in {_WAIT_S} s.")
        return await result
    finally:
        result.cancel()


_NEXT_REVISION = tables.state.update().values(revision=tables.state.c.revision + 1)


def lock_for_change(connection: sa.Connection) -> None:
    """Keeps other changes out until the commit, which has every process drop its cache."""
    connection.execute(_NEXT_REVISION)


def wait_for_changes(connection: sa.Connection) -> None:
    """Takes a turn among the changes, as `lock_for_change` does, but drops no cache."""
    connection.execute(tables.state.select().with_for_update())


def announce(connection: sa.Connection) -> None:
    """Notifies the listening processes when this transaction commits. SQLite cannot do that."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, _THIS_PROCESS)))


def begin(
    connection: sa.Connection, *, writing: bool, wait_s: int = _WAIT_S, frozen_s: int = FROZEN_S
) -> None:
    """Begins a transaction. The two limits are for a writer on PostgreSQL, and 0 is none."""
    if connection.dialect.name == "sqlite":
        # A reader that turns writer fails at once on a busy file; IMMEDIATE waits its turn.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
    else:
        level = "READ COMMITTED" if writing else "REPEATABLE READ"
        connection.execution_options(isolation_level=level)
        if writing:  # For this transaction alone, so that it also holds behind a pooler.
            connection.execute(_LIMITS, {"wait": f"{wait_s}s", "frozen": f"{frozen_s}s"})


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Inserts whole rows in one statement, replacing those with the same primary key."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table), rows)


@lru_cache
def _upsert(dialect: str, table: sa.Table) -> sa.Insert:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    replaced = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    key = table.primary_key
    statement: sa.Insert = insert.on_conflict_do_update(index_elements=key, set_=replaced)
    return statement


def insert_new(
    connection: sa.Connection, table: sa.Table, rows: dict[str, Any] | Sequence[dict[str, Any]]
) -> None:
    """Inserts each row, unless a unique constraint says that it is already there."""
    connection.execute(_insert_new(connection.dialect.name, table), rows).close()


@lru_cache
def _insert_new(dialect: str, table: sa.Table) -> sa.Insert:
    """Builds an insert that skips the rows that exist.

    RETURNING makes SQLAlchemy send several rows as one statement, which FTS5 indexes together.
    """
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    statement: sa.Insert = insert.on_conflict_do_nothing()
    return statement.returning(sa.null()).execution_options(insertmanyvalues_page_size=16)


def _lost_as_outage(context: sa.engine.ExceptionContext) -> Exception | None:
    """Turns a lost connection into one of `OUTAGE`.

    The driver has other classes for some lost connections, such as one ended at `FROZEN_S`.
    """
    if context.is_disconnect and not context.is_pre_ping and context.sqlalchemy_exception:
        cause = context.original_exception
        return sa.exc.OperationalError(context.statement, None, cause, connection_invalidated=True)
    return None


def open_engine(text: str | sa.URL) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    # Hidden parameters keep prompts and sealed values out of errors and logs.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": sum(_THREADS.values())}
    if url.get_backend_name() in ("postgres", "postgresql"):
        from greenroom.platform.storage import pooler

        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={name: value for name, value in _NETWORK.items() if name not in url.query},
            **options,
        )
        sa.event.listen(engine, "handle_error", _lost_as_outage)
        pooler.adapt(engine)
        return engine
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ConfigError(
            "GREENROOM_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
        )
    engine = sa.create_engine(
        url.set(drivername="sqlite"),
        # The level is for DBOS, which leaves it to the driver to begin a transaction.
        connect_args={"timeout": _WAIT_S, "isolation_level": "IMMEDIATE"},
        **options,
    )
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
    return engine
