"""What a canary's watcher counts, and how it rolls a worse one back."""

import json
from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.releases import canary_tally, canary_watch
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import open_engine
from greenroom.platform.storage.types import now
from tests.support.canaries import (
    BROKEN,
    NEW,
    OLD,
    POLITE,
    RUDE,
    answer_to,
    in_production,
    rate,
    report,
    says_its_instructions,
    sides,
    users,
    with_canary,
)
from tests.support.command import wait_until
from tests.support.model_server import Turn
from tests.support.platform import PlatformServer

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)
SECRET = "whsec_" + "A" * 32


@pytest.fixture(autouse=True)
def eager_watcher(monkeypatch):
    monkeypatch.setattr(canary_watch, "INTERVAL_S", 0.05)


def rows(platform, table):
    return platform.sql(table.select())


def scored(platform, name):
    signal = report(platform)[name]
    return signal["production"]["runs"] + signal["canary"]["runs"]


def test_a_worse_canary_rolls_itself_back_and_says_why(platform, model_server, shop):
    platform.put("/secrets", {"name": "hook", "value": SECRET})
    notify = {"url": f"{shop.url}/hook", "secret": "secret://hook"}
    in_production(platform, model_server, monitors=[POLITE], notify=notify)
    with_canary(platform, RUDE, monitors=[])  # A canary cannot drop the monitor that it fails.

    sides(platform, users(60))
    wait_until(lambda: shop.bodies)

    ended = report(platform)
    assert platform.get("/agents/faq")["canary"] is None
    assert set(sides(platform, users(8)).values()) == {OLD}
    assert [ended[key] for key in ("status", "verdict", "ended_by")] == [
        "rolled_back",
        "worse",
        "greenroom",
    ]
    assert [each["verdict"] for each in ended["signals"]] == [
        "inconclusive",
        "worse",
        "inconclusive",
    ]
    assert (ended["polite"]["canary"]["rate"], ended["polite"]["production"]["rate"]) == (0, 1)
    assert ended["reason"].startswith("Monitor polite: 0.0% (0.0% to ")
    why = ended["polite"]["failed_runs"]
    assert {platform.get(f"/runs/{id}")["version"] for id in why} == {2}
    [entry] = [each for each in platform.get("/audit") if each["action"] == "canary.rolled_back"]
    assert (entry["detail"]["runs"], entry["detail"]["reason"]) == (why, ended["reason"])
    [request], [body] = shop.requests, shop.bodies
    told = Webhook(SECRET).verify(body, dict(request.headers))
    assert (told["type"], told["data"]["runs"], told["data"]["version"]) == (
        "canary.rolled_back",
        why,
        2,
    )
    wait_until(lambda: report(platform)["outbox"][0]["status"] == "sent")

    platform.delete("/agents/faq")
    for table in (tables.canaries, tables.canary_runs, tables.canary_subjects, tables.outbox):
        assert rows(platform, table) == []


@on_sqlite
def test_errors_alone_roll_it_back_also_after_a_crash_of_the_process_that_saw_them(
    start, model_server, monkeypatch
):
    async def dies(actor, canary):
        seen.append(canary)

    with monkeypatch.context() as patch, start() as first:
        seen = []
        patch.setattr(canary_watch, "_roll_back", dies)
        in_production(first, model_server)
        with_canary(first, BROKEN)
        for user in users(60):
            first.request("POST", "/agents/faq/chat", {"message": "Hi", "user": user})
        wait_until(lambda: seen)

    with start(token=first.token) as second:
        wait_until(lambda: second.get("/agents/faq")["canary"] is None)
        assert report(second)["errors"]["verdict"] == "worse"


def test_feedback_counts_as_it_last_stood_and_a_heavy_user_once(
    platform, model_server, monkeypatch
):
    monkeypatch.setattr(canary_tally, "BATCH", 7)
    in_production(platform, model_server)
    with_canary(platform)
    where = sides(platform, users(24))
    heavy, light, *_ = (user for user, said in where.items() if said == NEW)
    rate(platform, answer_to(platform, min(where, key=lambda u: where[u] != OLD)).id, 1)
    rate(platform, liked := answer_to(platform, light).id, 0)
    assert report(platform)["feedback"]["failed_runs"] == [liked]

    rate(platform, liked, 1)
    for run in (disliked := [answer_to(platform, heavy).id for _ in range(20)]):
        rate(platform, run, 0)

    found = report(platform)
    assert (found["status"], found["feedback"]["failed_runs"]) == ("running", disliked[:1])
    assert found["feedback"]["canary"] == {
        "rate": 0.5,
        "interval": [0.0945, 0.9055],
        "users": 2,
        "runs": 21,
        "failures": 20,
    }
    assert found["production"]["runs"] + found["canary"]["runs"] == 24 + 22
    own = [rows(platform, each) for each in (tables.canary_runs, tables.canary_subjects)]
    assert len(own[1]) == 24
    assert "user-" not in repr([own, rows(platform, tables.canaries)])


@on_sqlite
def test_a_judge_that_is_down_rolls_nothing_back(platform, model_server):
    """It is down only for the canary's answers, which as failures would be damning."""

    def respond(seen):
        if "Is it kind?" not in (asked := json.dumps(seen.body)):
            return says_its_instructions(seen)
        verdict = json.dumps({"reason": "Kind.", "pass": True})
        return Turn(status=400, error="down") if NEW in asked else Turn(verdict)

    in_production(platform, model_server, monitors=[{"name": "kind", "judge": "Is it kind?"}])
    model_server.respond(respond)
    with_canary(platform)

    said = list(sides(platform, users(40)).values())
    wait_until(lambda: len(rows(platform, tables.run_verdicts)) == 40)

    found = report(platform)
    assert (found["status"], found["verdict"]) == ("running", "inconclusive")
    judged = found["kind"]
    assert (judged["canary"]["rate"], judged["production"]["runs"]) == (None, said.count(OLD))
    assert found["production"]["cost_per_run_usd"] == pytest.approx(
        found["canary"]["cost_per_run_usd"]
    )


@on_sqlite
def test_a_better_canary_waits_for_a_person_and_an_unknown_price_is_not_zero(
    platform, model_server
):
    in_production(platform, model_server, instructions=RUDE, monitors=[POLITE])
    platform.connect(model_server, "other", model_name="unheard-of")
    with_canary(platform, llm={"connection": "other"})

    sides(platform, users(60))
    wait_until(lambda: scored(platform, "polite") == 60)

    found = report(platform)
    assert (found["status"], found["verdict"]) == ("running", "better")
    old, new = found["production"], found["canary"]
    assert (new["cost_per_run_usd"], new["unpriced_runs"]) == (None, new["runs"])
    assert old["cost_per_run_usd"] > 0
    assert 0 < old["p50_ms"] <= old["p95_ms"]


@pytest.mark.parametrize("start", ["postgresql"], indirect=True)
def test_a_backup_holds_the_lots_and_the_tally_and_retention_keeps_the_report(
    platform, model_server, tmp_path
):
    in_production(platform, model_server)
    with_canary(platform)
    before, found = sides(platform, users(10)), report(platform)
    back_up(platform.config, platform.core.database.engine, tmp_path / "copy", with_key=True)
    config = Config(data_dir=tmp_path / "restored")
    config.data_dir.mkdir()
    restore(config, engine := open_engine(config.database), tmp_path / "copy")
    engine.dispose()
    with PlatformServer(config.data_dir, token=platform.token) as restored:
        assert (report(restored), sides(restored, users(10))) == (found, before)
        assert report(restored)["errors"]["canary"]["users"] == list(before.values()).count(NEW)

    platform.deploy("faq", "prod")
    platform.sql(tables.canaries.update().values(ended_at=now() - timedelta(days=2)))
    platform.run(sweep(platform.core.database))
    assert rows(platform, tables.canary_subjects) == rows(platform, tables.canary_runs) == []
    assert report(platform)["signals"] == found["signals"]
