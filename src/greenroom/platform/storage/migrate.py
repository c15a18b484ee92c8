"""Brings a database up to this release's tables, once, however many processes start together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from greenroom.errors import ConfigError, GreenroomError
from greenroom.platform.storage.database import begin

_ADVISORY_LOCK = int.from_bytes(b"greenrm")
_FROZEN_S = 120


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_folder()).replace("%", "%%"))
    return config


def _folder() -> Path:
    return Path(__file__).with_name("migrations")


@contextmanager
def migrated(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Migrates the tables, and yields a transaction that no other starting process shares."""
    with migrating(engine) as connection:
        upgrade(connection)
        yield connection


@contextmanager
def migrating(engine: sa.Engine) -> Iterator[sa.Connection]:
    if engine.dialect.name == "sqlite":
        _prepare_file(engine)
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            # SQLite alters a table by copying it, and dropping the original would cascade to its
            # children. Detached, the connection never goes back to the pool in this state.
            connection.detach()
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        # Another's migration may take any time, and a restore reads its file between statements.
        begin(connection, writing=True, wait_s=0, frozen_s=_FROZEN_S)
        if engine.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        yield connection
        connection.commit()


def _prepare_file(engine: sa.Engine) -> None:
    path = str(engine.url.database)
    # SQLite does not wait for a busy file when it changes the journal mode.
    with FileLock(f"{path}.lock"):
        if not os.path.exists(path):
            Path(path).touch(mode=0o600)
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def upgrade(connection: sa.Connection, to: str = "head") -> None:
    if (before := revision_of(connection)) == known_revisions()[0]:
        return
    command.upgrade(alembic_config(connection), to)
    if revision_of(connection) != before and (table := table_with_orphans(connection)):
        raise GreenroomError(
            f"After the upgrade, {table} would refer to rows that do not exist, so the database "
            "was left as it was. Go on with the earlier release, and report this."
        )


def table_with_orphans(connection: sa.Connection) -> str | None:
    """Names a table with a dangling reference, as `migrating` turns SQLite's checks off."""
    if connection.dialect.name != "sqlite":
        return None
    return connection.exec_driver_sql("PRAGMA foreign_key_check").scalar()


def known_revisions() -> tuple[str, ...]:
    """Lists this release's revisions, the latest first."""
    return _revisions_in(_folder())


@cache
def _revisions_in(folder: Path) -> tuple[str, ...]:
    return tuple(script.revision for script in ScriptDirectory(folder).walk_revisions())


def require_current(connection: sa.Connection) -> None:
    if revision_of(connection) != known_revisions()[0]:
        raise ConfigError(
            "The database is of an earlier release. Start `greenroom serve` to upgrade it first."
        )


def revision_of(connection: sa.Connection) -> str | None:
    """Returns the database's revision. Refuses a database of a later release."""
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known_revisions():
        raise ConfigError(
            f"The database is at revision {current}, which this release does not know. "
            "Upgrade Greenroom, or use another database."
        )
    return current
