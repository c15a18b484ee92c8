"""SIGTERM while the database is away."""

from contextlib import closing

import psycopg
import pytest

from tests.faults.cluster import HANG_S, eventually
from tests.support.postgres import Postgres
from tests.support.replicas import replica
from tests.support.work import Echo, ended, halfway

pytestmark = [pytest.mark.faults, pytest.mark.timeout(600)]


def crash_under_a_query_of_dbos(postgres, url):
    """DBOS would try it again for ever, on a thread that the process waits for."""
    waiting = "SELECT 1 FROM pg_locks WHERE waitstart < now() - interval '3 s'"  # several surveys
    with closing(psycopg.connect(url)) as db, psycopg.connect(url, autocommit=True) as watcher:
        db.execute("LOCK TABLE dbos.workflow_status")
        eventually(lambda: watcher.execute(waiting).fetchone())
        watcher.close()
        postgres.stop(immediate=True)


def test_a_server_with_work_stops_without_its_database(greenroom, model_server):
    echo = Echo(model_server)
    with Postgres() as postgres:
        env = {"GREENROOM_DATABASE_URL": postgres.new_database(), "GREENROOM_LEASE": "6"}
        with replica(greenroom, "--grace", 0, **env) as first:
            first.connect(model_server)
            run = halfway(first, echo)
            crash_under_a_query_of_dbos(postgres, env["GREENROOM_DATABASE_URL"])
            first.process.terminate()
            assert first.process.wait(HANG_S) == 0
            assert "Traceback" not in first.stderr, first.stderr
        postgres.start()
        echo.release()
        with replica(greenroom, **env) as second:
            assert ended(second, run)["status"] == "passed"
