"""Workers as real processes, which are killed, frozen and stopped."""

import asyncio
import json
import signal
import subprocess
import sys

import psutil
import pytest
import sqlalchemy as sa
from dbos import DBOSClient

from greenroom.platform.releases import testing
from greenroom.platform.storage.queues import MAX_RECOVERIES
from greenroom.platform.storage.tables import leases
from greenroom.platform.work.cases import Cases
from tests.support.command import wait_until
from tests.support.harnesses import use_harnesses
from tests.support.model_server import Turn
from tests.support.platform import Api
from tests.support.quick import starts
from tests.support.replicas import ADMIN_TOKEN, replica
from tests.support.work import MAIN, echo_cases, ended, halfway

FOREVER = 3600


@pytest.fixture
def platform(start, model_server):
    with start(works=False) as server:
        server.connect(model_server)
        yield server


@pytest.fixture
def spawn(platform, greenroom):
    """Starts a command on the platform's database, and waits for its first line."""
    processes = []

    def spawn(*args, lease):
        config = platform.config
        flags = ("--data-dir", config.data_dir, "--lease", lease)
        env = {"GREENROOM_DATABASE_URL": config.database_url}
        processes.append(process := greenroom.start(*args, *flags, env=env))
        process.greeting = process.stdout.readline()
        assert process.greeting, process.stderr.read()
        return process

    yield spawn
    for process in processes:
        process.kill()
        assert "Traceback" not in (log := process.communicate()[1]), log


def beats(platform):
    return dict(platform.sql(sa.select(leases.c.worker, leases.c.beat)))


def assert_resumed(platform, echo, run):
    """Only the case that was cut short has run again."""
    wait_until(lambda: len(echo.asked("slow")) == 2)
    echo.release()
    assert ended(platform, run)["summary"] == "2 passed"
    assert (len(echo.asked("quick")), len(echo.asked("slow"))) == (1, 2)
    assert len(platform.get("/tests")) == 1
    assert len(platform.get("/runs?status=done")) == 2


def test_a_dead_workers_run_is_finished_by_another(platform, spawn, echo):
    first = spawn("worker", lease=3)
    run = halfway(platform, echo)
    first.kill()
    spawn("worker", lease=3)
    assert_resumed(platform, echo, run)


def test_a_live_workers_run_is_taken_only_once_it_falls_silent(platform, spawn, echo):
    first = spawn("worker", lease=5)
    run = halfway(platform, echo)
    [holder] = beats(platform)
    spawn("worker", lease=5)
    wait_until(lambda: len(beats(platform)) == 2)
    renewals = set()
    wait_until(lambda: renewals.add(beats(platform)[holder]) or len(renewals) > 8)  # over a lease
    assert len(echo.asked("slow")) == 1

    # Inside a transaction of its own, so that the worker is not frozen with a lock in its hands.
    platform.run(platform.core.database.change(lambda db: freeze(db, first)))
    wait_until(lambda: len(echo.asked("slow")) == 2)
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: echo.asked("slow")[0].abandoned)
    assert_resumed(platform, echo, run)


def test_a_worker_that_has_lost_its_lease_stores_no_result(platform, echo):
    async def begin():
        return asyncio.create_task(Cases.perform(platform.core, run["id"], "lapsed"))

    platform.agent("a", llm=MAIN, tests=echo_cases("quick"))
    run = platform.post("/agents/a/test?wait=false", status=202)
    step = platform.run(begin())
    wait_until(lambda: platform.get("/runs?status=done"))
    platform.run(platform.core.database.record(lambda db: None))  # after the step's own write
    assert platform.get(f"/tests/{run['id']}")["results"] == [] and not step.done()


def freeze(db, process):
    db.execute(leases.select().with_for_update())
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def test_a_worker_that_is_stopped_hands_its_run_over_with_no_wait(platform, spawn, echo):
    first = spawn("worker", "--grace", 0, lease=FOREVER)
    run = halfway(platform, echo)
    assert not [c for c in psutil.Process(first.pid).net_connections() if c.status == "LISTEN"]
    spawn("worker", lease=FOREVER)
    wait_until(lambda: len(beats(platform)) == 2)
    first.terminate()
    assert first.wait() == 0
    assert_resumed(platform, echo, run)


@pytest.mark.parametrize("start", ["sqlite"], indirect=True)
def test_a_server_on_sqlite_resumes_its_own_runs_after_kill_9(platform, spawn, echo):
    def serve():
        process = spawn("serve", "--port", 0, "--json", lease=FOREVER)
        return process, Api(json.loads(process.greeting)["url"], platform.token, platform.http)

    first, api = serve()
    run = halfway(api, echo)
    first.kill()
    first.wait()
    assert_resumed(serve()[1], echo, run)


def test_a_workers_run_timeout_ends_a_job_that_sets_none(
    platform, spawn, model_server, monkeypatch
):
    use_harnesses(monkeypatch, "codex")
    platform.connect(model_server, wire="responses")
    platform.staged("coder", harness={"id": "codex", **MAIN})
    model_server.respond(lambda seen: Turn("Wait.", then="stall"))
    spawn("worker", "--run-timeout", 1, lease=FOREVER)
    job = platform.post("/agents/coder/job", {"task": "Wait.", "env": "stage"})
    assert "time limit of 1 s" in json.dumps(ended(platform, job))


def test_workers_share_a_queue_and_run_each_case_once(platform, spawn, echo):
    runs = []
    for number in range(3):
        platform.agent(f"a{number}", llm=MAIN, tests=echo_cases(f"slow {number}"))
        runs.append(platform.post(f"/agents/a{number}/test?wait=false", status=202))
    for _ in range(2):
        spawn("worker", "--work-at-once", 1, lease=FOREVER)
    wait_until(lambda: sum(len(echo.asked(f"slow {n}")) for n in range(3)) == 2)
    assert len(beats(platform)) == 2
    echo.release()
    assert {ended(platform, run)["status"] for run in runs} == {"passed"}
    assert [len(echo.asked(f"slow {n}")) for n in range(3)] == [1] * 3


def dbos_of(platform):
    engine = platform.core.database.engine
    return DBOSClient(system_database_engine=engine, application_name="greenroom")


def test_a_run_is_queued_with_its_row_or_not_at_all(platform, monkeypatch):
    platform.agent("a")
    run = platform.post("/agents/a/test?wait=false", status=202)
    monkeypatch.setattr(testing, "get_test_run", None)  # its last step, after the queueing
    platform.post("/agents/a/test?wait=false", status=500)
    queued = [(each.workflow_id, each.status) for each in dbos_of(platform).list_workflows()]
    assert queued == [(run["id"], "ENQUEUED")]


def test_what_the_first_release_queued_is_finished_and_forgotten(platform, start):
    """It wrote only the row, and a worker later added a workflow under these names."""
    platform.agent("a")
    runs = [platform.post("/agents/a/test?wait=false", status=202) for _ in range(2)]
    dbos, ids = dbos_of(platform), [run["id"] for run in runs]
    dbos.delete_workflows(ids)
    names = {"workflow_name": "work", "queue_name": "test", "app_version": "1"}
    dbos.enqueue(names | {"workflow_id": ids[0]}, ids[0])
    with start(token=platform.token):
        assert [ended(platform, run)["status"] for run in runs] == ["passed", "passed"]
        wait_until(lambda: not dbos.list_workflows())


def test_runs_that_were_cancelled_as_they_waited_take_no_turn(platform, start, echo):
    with start(token=platform.token, work_at_once=1):
        first = halfway(platform, echo)
        cancelled, kept = (platform.post("/agents/a/test?wait=false", status=202) for _ in range(2))
        platform.post(f"/tests/{cancelled['id']}/cancel")
        dbos, left = dbos_of(platform), {first["id"], kept["id"]}
        wait_until(lambda: {each.workflow_id for each in dbos.list_workflows()} == left)
        echo.release()
        assert ended(platform, kept)["status"] == "passed"


def test_a_run_that_is_forgotten_as_it_is_taken_frees_its_place(platform, start, echo, caplog):
    with start(token=platform.token, work_at_once=1):
        run = halfway(platform, echo)
        dbos_of(platform).delete_workflows([run["id"]])
        platform.post(f"/tests/{run['id']}/cancel")
        echo.release()
        assert platform.post("/agents/a/test")["status"] == "passed"
    assert "Traceback" not in caplog.text


def test_a_run_that_keeps_killing_its_workers_fails(platform, start):
    platform.agent("a")
    run = platform.post("/agents/a/test?wait=false", status=202)
    table = "dbos.workflow_status" if platform.config.database_url else "workflow_status"
    crashed = sa.text(f"UPDATE {table} SET recovery_attempts = {MAX_RECOVERIES + 1}")
    platform.run(platform.core.database.record(lambda db: db.execute(crashed)))
    with start(token=platform.token):
        [result] = ended(platform, run)["results"]
    assert result["status"] == "error" and "stopped more than 10 times" in result["detail"]


WATCHED = """
import asyncio, pathlib, sys, threading
from greenroom.platform.agents import editing
from greenroom.platform.releases import testing
from greenroom.platform.config import Config
from greenroom.platform.wiring import open_platform, working
from greenroom.platform.identity.keys import authenticate
from greenroom.platform.work import worker

def no_network(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments)
        raise OSError("This test allows no network.")

def dbos_runs():
    return any(thread.name.startswith("queue-") for thread in threading.enumerate())

async def main():
    async with open_platform(Config(data_dir=pathlib.Path("data"))) as platform, working(platform):
        actor = await authenticate(platform, platform.new_admin_key)
        await editing.create_agent(actor, {"name": "a"})
        print(dbos_runs())
        for _ in range(2):
            print((await testing.run_test(actor, "a", testing.TestOrder())).status)
            while dbos_runs():
                await asyncio.sleep(0.05)

worker.LINGER_S = 0  # and still no shift ends while it has work
sys.addaudithook(no_network)
asyncio.run(main())
"""


def test_dbos_runs_only_while_there_is_work_and_uses_no_network(tmp_path, monkeypatch):
    starts("a worker")
    monkeypatch.setenv("DBOS__CLOUD", "true")
    ran = subprocess.run([sys.executable, "-c", WATCHED], cwd=tmp_path, capture_output=True)
    assert ran.stdout.split() == [b"False", b"passed", b"passed"], ran.stderr.decode()


@pytest.mark.parametrize("start", ["postgresql"], indirect=True)
def test_a_worker_hears_of_new_work_without_a_poll(start, greenroom):
    listening = sa.text(
        "SELECT pid FROM pg_stat_activity"
        " WHERE query LIKE 'LISTEN %' AND state = 'idle' AND datname = current_database()"
    )

    def read(query):  # A change would wake the worker.
        return worker.run(worker.core.database.read(lambda db: db.execute(query).all()))

    with start(poll_s=FOREVER, admin_token=ADMIN_TOKEN) as worker:
        env = {"GREENROOM_DATABASE_URL": worker.config.database_url}
        with replica(greenroom, "--no-worker", "--data-dir", worker.config.data_dir, **env) as api:
            api.staged("faq")
            [lost] = wait_until(lambda: read(listening))
            read(sa.select(sa.func.pg_terminate_backend(lost.pid)))
            wait_until(lambda: set(read(listening)) - {lost})

            job = api.post("/agents/faq/job", {"task": "Hi.", "wait": False})

            assert ended(api, job)["status"] == "passed"
