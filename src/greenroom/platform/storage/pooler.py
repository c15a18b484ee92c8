"""PostgreSQL behind a pooler such as PgBouncer, which lends a session for one transaction.

Nothing may then outlive its transaction: no prepared statement, setting, lock or `LISTEN`.
"""

from typing import Any, Self

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects import plugins

# Through a pooler, this is not the process id that the connection was given as it opened.
SESSION_PID = "SELECT pg_backend_pid()"


def adapt(engine: sa.Engine, cursor: type[psycopg.Cursor[Any]] = psycopg.Cursor) -> None:
    """Turns off prepared statements on the connections that turn out to go through a pooler."""

    @sa.event.listens_for(engine, "connect", insert=True)
    def connected(raw: psycopg.Connection[Any], _: object) -> None:
        if raw.execute(SESSION_PID).fetchone() != (raw.info.backend_pid,):
            raw.prepare_threshold, raw.cursor_factory = None, cursor
        raw.rollback()


def for_migration(url: sa.URL) -> sa.URL:
    """Returns a URL that adapts the engine which DBOS makes from it to migrate its tables."""
    plugins.register("greenroom", __name__, _MigrationPlugin.__name__)
    return url.update_query_dict({"plugin": "greenroom"})


class _MigrationPlugin(sa.engine.CreateEnginePlugin):
    def update_url(self, url: sa.URL) -> sa.URL:
        return url

    def engine_created(self, engine: sa.Engine) -> None:
        adapt(engine, _MigrationCursor)


class _MigrationCursor(psycopg.Cursor[Any]):
    """Ends DBOS's lock and its setting with their transaction. `migrate_queues` has a lock."""

    def execute(self, query: Any, *args: Any, **options: Any) -> Self:
        query = query.replace("pg_try_advisory_lock(", "pg_try_advisory_xact_lock(")
        query = query.replace("SET idle_in_transaction", "SET LOCAL idle_in_transaction")
        return super().execute(query, *args, **options)
