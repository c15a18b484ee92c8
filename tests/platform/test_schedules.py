"""`cron` triggers, on a clock that the test moves."""

import pytest

from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import open_engine
from greenroom.platform.work import worker
from tests.support.command import wait_until
from tests.support.databases import POLL_S
from tests.support.jobs import stopped
from tests.support.platform import PlatformServer
from tests.support.triggers import Clock, listed, outcomes, shipped
from tests.support.work import MAIN

NIGHTLY = {"name": "nightly", "task": "Sweep.", "cron": "30 2 * * *", "timezone": "Europe/Berlin"}


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(worker, "REPAIR_S", 0.05)


def next_at(api):
    return listed(api)["next_at"][:16]


def tick(api, clock, time):
    """Moves the clock to or past a tick, and returns the time of the next one."""
    before = next_at(api)
    clock.set(f"{time}Z")
    wait_until(lambda: next_at(api) != before)
    return next_at(api)


def test_a_time_that_does_not_exist_or_occurs_twice_fires_once(start):
    with start(clock=(clock := Clock("2027-03-27T12:00Z"))) as api:
        shipped(api, NIGHTLY)
        api.deploy("bot")
        # There is no 02:30 that night, so it fires at 03:00, as the clocks go forward.
        assert next_at(api) == "2027-03-28T01:00"
        for time, following in (
            ("2027-03-28T01:00", "2027-03-29T00:30"),
            ("2027-10-30T12:00", "2027-10-31T00:30"),  # once for all that it has missed
            ("2027-10-31T00:30", "2027-11-01T01:30"),  # and not at the second 02:30, 01:30 in UTC
        ):
            assert tick(api, clock, time) == following
            assert stopped(api, listed(api)["deliveries"][0]["job"])["status"] == "passed"
        assert [(job["env"], job["task"]) for job in api.get("/jobs")] == [("prod", "Sweep.")] * 3
        assert listed(api, env="stage")["next_at"] is None


@pytest.mark.parametrize("start", ["sqlite"], indirect=True)
def test_it_skips_and_follows_production_and_comes_back_from_a_backup(
    start, model_server, echo, tmp_path
):
    hourly = {"name": "hourly", "task": "slow", "cron": "@hourly"}
    with start(clock=(clock := Clock("2027-01-01T00:10Z"))) as api:
        api.connect(model_server)
        shipped(api, hourly, llm=MAIN)
        tick(api, clock, "2027-01-01T01:00")
        tick(api, clock, "2027-01-01T02:00")
        echo.release()
        stopped(api, api.get("/jobs")[0]["id"])
        limit = {"scope_type": "agent", "scope": "bot", "window": "day", "requests": 1}
        limit = api.post("/rate-limits", limit)
        api.chat("bot", "Hello", "prod")
        tick(api, clock, "2027-01-01T03:00")
        assert outcomes(api) == ["taken", "ignored", "refused"]
        api.delete(f"/rate-limits/{limit['id']}")

        api.put("/agents/bot/spec", {"llm": MAIN, "triggers": [hourly | {"cron": "@monthly"}]})
        assert next_at(api) == "2027-01-01T04:00"
        api.promote("bot")
        assert next_at(api) == "2027-02-01T00:00"
        api.post("/agents/bot/stop", {"env": "prod"})
        assert api.sql(tables.schedules.select()) == []
        api.deploy("bot", "prod", bundle=api.get("/agents/bot/releases")[-1]["bundle"])
        assert next_at(api) == "2027-01-01T04:00"
        back_up(api.config, api.core.database.engine, tmp_path / "backup", with_key=True)
    config = Config(data_dir=tmp_path / "restored")
    restore(config, engine := open_engine(config.database), tmp_path / "backup")
    engine.dispose()

    with PlatformServer(config.data_dir, token=api.token, clock=clock, poll_s=POLL_S) as restored:
        assert tick(restored, clock, "2027-01-09T12:20") == "2027-01-09T13:00"
        assert outcomes(restored) == ["taken", "ignored", "refused", "taken"]
