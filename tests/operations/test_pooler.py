"""PostgreSQL behind a real PgBouncer. tests/faults does the same under load."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from greenroom.errors import GreenroomError
from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.maintenance.startup import prepare
from greenroom.platform.storage import pooler
from greenroom.platform.storage.database import open_engine
from tests.support.databases import POLL_S
from tests.support.platform import PlatformServer
from tests.support.work import MAIN, Echo, echo_cases

SIZE = 2  # the least that a start needs
LEFT_IN_A_SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT statement FROM pg_cursors
    UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def left_in_the_pool(url):
    """Holds all sessions at once, so that it sees each."""
    with psycopg.connect(url) as one, psycopg.connect(url) as other:
        return [row for db in (one, other) for row in db.execute(LEFT_IN_A_SESSION)]


def on(url, data_dir, work, *args, **options):
    engine = open_engine(url)
    try:
        return work(Config(data_dir=data_dir, database_url=url), engine, *args, **options)
    finally:
        engine.dispose()


def test_two_replicas_work_through_two_sessions_and_leave_nothing_in_them(
    postgres, model_server, tmp_path, caplog
):
    Echo(model_server)
    data, file = tmp_path / "data", tmp_path / "backup.jsonl.gz"
    with postgres.pooled(postgres.new_database(), size=SIZE) as url:
        with ThreadPoolExecutor() as pool:  # They race to migrate.
            keys = [key for _, key, _ in pool.map(lambda _: on(url, data, prepare), range(2))]
        [key] = filter(None, keys)
        assert caplog.messages == []
        with (
            PlatformServer(data, token=key, database_url=url, poll_s=POLL_S) as worker,
            worker.replica(works=False, poll_s=POLL_S) as replica,
        ):
            replica.connect(model_server)
            replica.agent("a", llm=MAIN, tests=echo_cases("one", "two"))
            replica.post("/agents/a/ship")
            assert replica.post("/agents/a/job", {"task": "Go.", "env": "prod"})["result"] == "Go."
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda n: (worker, replica)[n % 2].agent(f"b{n}"), range(16)))
            saved = on(url, data, back_up, file, with_key=False)
        assert left_in_the_pool(url) == []

    with postgres.pooled(postgres.new_database(), size=SIZE) as url:
        assert on(url, data, restore, file).rows == saved.rows and saved.rows["agents"] == 17


def test_what_dbos_asks_of_its_session_ends_with_the_transaction(postgres, tmp_path, monkeypatch):
    """The pooler's cursor rewrites DBOS's SQL, so this fails if a later DBOS words it otherwise."""
    sent, execute = [], psycopg.Cursor.execute

    def noted(cursor, query, *args, **options):
        if isinstance(cursor, pooler._MigrationCursor):
            sent.append(query)
        return execute(cursor, query, *args, **options)

    monkeypatch.setattr(psycopg.Cursor, "execute", noted)
    with postgres.pooled(postgres.new_database(), size=SIZE) as url:
        on(url, tmp_path, prepare)
    assert any("pg_try_advisory_xact_lock(" in query for query in sent)
    assert any("SET LOCAL idle_in_transaction" in query for query in sent)
    of_a_session = re.compile(r"advisory_lock|^\s*(LISTEN|SET\s+(?!LOCAL))", re.IGNORECASE)
    assert list(filter(of_a_session.search, sent)) == []


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"size": SIZE, "pool_mode": "statement"}, "pool_mode = transaction"),
        ({"size": SIZE - 1, "query_wait_timeout": 3}, "Raise its pool size"),
    ],
)
def test_a_pool_that_cannot_work_is_refused_with_the_fix(postgres, tmp_path, settings, fix):
    with (
        postgres.pooled(postgres.new_database(), **settings) as url,
        pytest.raises(GreenroomError, match=fix),
    ):
        on(url, tmp_path, prepare)
