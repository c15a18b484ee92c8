"""Transactions on SQLite or PostgreSQL, run in threads so that the event loop never waits."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from greenroom.errors import ConfigError
from greenroom.platform.storage import tables

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

# What a transaction raises when the same one may succeed later.
AWAY = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)

_READERS = 4
_WAIT_S = 30


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
        self.on_change: Callable[[], None] = lambda: None
        # Writers take turns anyway. In lanes of their own, they never keep a reader waiting.
        self._lanes = {
            lane: ThreadPoolExecutor(threads, f"database-{lane}")
            for lane, threads in (("read", _READERS), ("change", 1), ("record", 1))
        }

    async def read(self, work: Work[T]) -> T:
        """Runs `work` on one snapshot."""
        return await self._run("read", work)

    async def change(self, work: Work[T]) -> T:
        """Runs `work` while no other process or thread changes anything.

        What it reads still holds when it commits, so a check and its write need no other lock.
        """
        return await self._run("change", work)

    async def record(self, work: Work[T]) -> T:
        """For frequent writes that nothing caches and no check depends on, such as usage."""
        return await self._run("record", work)

    async def aclose(self) -> None:
        for lane in self._lanes.values():
            await asyncio.to_thread(lane.shutdown)
        await asyncio.to_thread(self.engine.dispose)

    async def _run(self, lane: Literal["read", "change", "record"], work: Work[T]) -> T:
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

        return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], transaction)


_NEXT_REVISION = tables.state.update().values(revision=tables.state.c.revision + 1)


def lock_for_change(connection: sa.Connection) -> None:
    """Keeps other changes out until the commit, which has every process drop its cache."""
    connection.execute(_NEXT_REVISION)


def begin(connection: sa.Connection, *, writing: bool) -> None:
    if connection.dialect.name == "sqlite":
        # A reader that turns writer fails at once on a busy file; IMMEDIATE waits its turn.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
    else:
        level = "READ COMMITTED" if writing else "REPEATABLE READ"
        connection.execution_options(isolation_level=level)


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Inserts whole rows in one statement, replacing those with the same primary key."""
    if not rows:
        return
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    replaced = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    statement = insert.on_conflict_do_update(index_elements=table.primary_key, set_=replaced)
    connection.execute(statement, rows)


def insert_new(connection: sa.Connection, table: sa.Table, row: dict[str, Any]) -> None:
    """Does nothing where a unique constraint says that the row is already there."""
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    connection.execute(insert.on_conflict_do_nothing(), row)


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    # Hidden parameters keep prompts and sealed values out of errors and logs.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": _READERS + 2}
    if url.get_backend_name() in ("postgres", "postgresql"):
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10},
            **options,
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ConfigError(
            "GREENROOM_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
        )
    engine = sa.create_engine(
        url.set(drivername="sqlite"),
        connect_args={"timeout": _WAIT_S, "isolation_level": None},
        **options,
    )
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
    return engine
