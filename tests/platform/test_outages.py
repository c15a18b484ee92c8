"""A database that is slow, locked or away. tests/faults does the same to whole processes."""

import asyncio
import threading

import pytest
import sqlalchemy as sa

from greenroom.platform.registry import credentials
from greenroom.platform.releases import deployments
from greenroom.platform.storage import database
from greenroom.platform.storage.tables import leases, state
from greenroom.platform.work.leases import RENEWALS, Lease
from greenroom.runtime.served.runner import Runner
from tests.support.command import wait_until
from tests.support.work import MAIN, echo_cases

on_postgres = pytest.mark.parametrize("start", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def fail_once(monkeypatch, module, name):
    real = getattr(module, name)

    def away(*args, **options):
        monkeypatch.setattr(module, name, real)
        raise sa.exc.OperationalError("SELECT", None, OSError("away"))

    monkeypatch.setattr(module, name, away)


@on_sqlite
def test_a_change_that_gets_no_turn_is_refused_and_never_made(platform, monkeypatch):
    began, freed = threading.Event(), threading.Event()

    async def occupy():
        return asyncio.create_task(
            platform.core.database.change(lambda db: began.set() or freed.wait())
        )

    platform.run(occupy())
    began.wait()
    with monkeypatch.context() as patch:
        patch.setattr(database, "_WAIT_S", 0.1)
        refused = platform.request("POST", "/agents", {"name": "late"})
    freed.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    platform.agent("next")
    assert [agent["slug"] for agent in platform.get("/agents")] == ["next"]


@on_postgres
def test_a_silent_transaction_loses_the_change_lock_and_learns_it_as_an_outage(platform):
    with platform.core.database.engine.connect() as frozen:
        database.begin(frozen, writing=True, frozen_s=1)
        with pytest.raises(database.OUTAGE):
            database.lock_for_change(frozen)
            platform.agent("a")
            frozen.execute(state.select())


@on_postgres
def test_a_lease_that_a_frozen_worker_has_locked_holds_up_no_other(platform):
    def beats():
        return dict(platform.sql(sa.select(leases.c.worker, leases.c.beat)))

    async def keep():
        lease = Lease(platform.core.database, "live", 0.1)
        await lease.take()
        return asyncio.create_task(lease.keep())

    platform.run(Lease(platform.core.database, "frozen", 0.1).take())
    with platform.core.database.engine.connect() as frozen:
        frozen.execute(leases.select().with_for_update())
        platform.run(keep())
        seen = set()
        wait_until(lambda: seen.add(beats()["live"]) or len(seen) > 2 * RENEWALS)
    wait_until(lambda: "frozen" not in beats())


@on_sqlite
def test_an_outage_after_the_commit_does_not_deny_a_deploy(platform, monkeypatch):
    platform.agent("a")
    fail_once(monkeypatch, deployments, "load_bundle")
    assert platform.deploy("a")["version"] == 1


@on_sqlite
def test_an_outage_is_no_verdict_on_a_case_or_a_job(platform, model_server, echo, monkeypatch):
    platform.connect(model_server)
    platform.agent("a", llm=MAIN, tests=echo_cases("quick"))
    fail_once(monkeypatch, credentials, "open_keys")
    assert platform.post("/agents/a/test")["status"] == "passed"

    platform.staged("coder", harness={"id": "codex"})
    fail_once(monkeypatch, Runner, "run")
    assert platform.post("/agents/coder/job", {"task": "Go."})["status"] == "passed"
