"""A canary's life: how it starts, changes its share and ends, and what it keeps in use."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.canaries import (
    NEW,
    OLD,
    POLITE,
    in_production,
    ready,
    report,
    sides,
    users,
    with_canary,
)
from tests.support.command import wait_until
from tests.support.model_server import Turn
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


@pytest.fixture
def platform(platform, model_server):
    in_production(platform, model_server, monitors=[POLITE])
    return platform


def standing(platform):
    """Production's version, and the canary's with its share."""
    agent = platform.get("/agents/faq")
    canary = agent["canary"]
    return agent["prod"]["version"], canary and (canary["version"], canary["percent"])


def released(platform):
    return [each["version"] for each in platform.get("/agents/faq/releases")]


@on_sqlite
def test_a_canary_needs_what_a_promotion_needs(platform):
    platform.get("/agents/faq/canary", status=404)
    assert "nothing to compare" in platform.deploy("faq", "prod", canary=10, status=409)["detail"]
    platform.patch("/agents/faq", {"instructions": NEW})
    assert "has no test run" in platform.deploy("faq", "prod", canary=10, status=409)["detail"]
    platform.record_test_run("faq")
    platform.key("user").post("/agents/faq/deploy", {"canary": 10}, status=403)
    platform.key("release", agents=["other"]).post("/agents/faq/ship", {"canary": 10}, status=403)
    platform.deploy("faq", "stage", canary=10, status=422)
    for percent in (0, 100, -1, 2.5, True, "ten"):
        refused = platform.deploy("faq", "prod", canary=percent, status=422)
        assert [error["path"] for error in refused["errors"]] == ["canary"]
    assert standing(platform) == (1, None)

    deployed = platform.key("release").post("/agents/faq/deploy", {"canary": 10, "note": "Try."})

    assert (standing(platform), released(platform)) == ((1, (2, 10)), [1])
    assert deployed["warnings"] == ["This takes along edits by someone else: admin (faq v2)."]
    assert deployed["canary"]["bundle"] == deployed["bundle"] == deployed["gate"]["bundle"]
    [entry] = [each for each in platform.get("/audit") if each["action"] == "canary.deploy"]
    assert (entry["detail"]["percent"], entry["detail"]["note"]) == (10, "Try.")
    platform.key("user", agents=["other"]).get("/agents/faq/canary", status=403)


@on_sqlite
def test_with_no_production_it_is_refused_before_any_test_runs(platform):
    platform.agent("new", llm=MAIN)
    refused = platform.post("/agents/new/ship", {"canary": 10}, status=409)
    assert "Release it to everyone first" in refused["detail"]
    assert platform.get("/tests?agent=new") == []


@on_sqlite
def test_raising_the_share_keeps_the_evidence_and_moves_nobody_back(platform):
    first = with_canary(platform, percent=30)["canary"]["id"]
    before = sides(platform, users(40))

    raised = platform.deploy("faq", "prod", canary=60)
    after = sides(platform, users(40))

    assert {(before[user], after[user]) for user in before} == {(OLD, OLD), (OLD, NEW), (NEW, NEW)}
    counted = report(platform)
    assert counted["id"] == raised["canary"]["id"] == first
    assert counted["production"]["runs"] + counted["canary"]["runs"] == 80
    [warning] = platform.deploy("faq", "prod", canary=30)["warnings"]
    assert "some of its users go back" in warning
    assert sides(platform, users(40)) == before


@on_sqlite
def test_promotion_gives_everyone_the_canary_and_never_a_later_edit(platform):
    canary = with_canary(platform)["bundle"]
    ready(platform, "Newer words.")
    for fields in ({}, {"canary": 70}):
        refused = platform.deploy("faq", "prod", status=409, **fields)
        assert f"--bundle {canary[:12]}" in refused["detail"]

    promoted = platform.deploy("faq", "prod", bundle=canary[:12])

    assert (promoted["canary"], promoted["ended_canary"]["status"]) == (None, "promoted")
    assert (standing(platform), released(platform)) == ((2, None), [2, 1])
    assert set(sides(platform, users(8)).values()) == {NEW}


def test_a_rollback_ends_the_canary_alone_which_is_then_no_target(platform):
    ready(platform, f"{OLD} Again.")
    platform.deploy("faq", "prod")
    with_canary(platform, percent=99)

    back = platform.deploy("faq", "prod", bundle="previous")

    assert (back["version"], back["ended_canary"]["status"]) == (2, "rolled_back")
    assert (standing(platform), released(platform)) == ((2, None), [2, 1])
    assert set(sides(platform, users(4)).values()) == {OLD}
    assert platform.deploy("faq", "prod", bundle="previous")["version"] == 1
    [warning] = platform.deploy("faq", "prod", canary=5)["warnings"]
    assert "whose canary admin rolled back" in warning


@on_sqlite
def test_a_stop_and_another_release_each_end_a_canary(platform):
    with_canary(platform)
    platform.post("/agents/faq/stop", {"env": "stage"}, status=409)
    platform.patch("/agents/faq", {"instructions": "Third.", "monitors": []})
    second = platform.post("/agents/faq/ship", {"canary": 5})
    assert (second["ended_canary"]["status"], standing(platform)) == ("replaced", (1, (3, 5)))
    assert any("Production's `monitors` hold for both" in text for text in second["warnings"])

    platform.patch("/agents/faq", {"instructions": "Fourth."})
    assert platform.post("/agents/faq/ship")["ended_canary"]["status"] == "replaced"
    assert "has no `monitors`" in with_canary(platform)["warnings"][0]
    platform.post("/agents/faq/stop", {"env": "prod"})
    assert (platform.get("/agents/faq")["canary"], report(platform)["status"]) == (None, "stopped")
    platform.chat("faq", "Hi", "prod", status=503)


@on_sqlite
def test_a_canary_leaves_its_subagents_production_alone(platform):
    platform.agent("helper", llm=MAIN)
    old = platform.promote("helper")["bundle"]
    platform.patch("/agents/helper", {"instructions": "Help more."})
    platform.patch("/agents/faq", {"sub_agents": ["helper"]})

    shipped = platform.post("/agents/faq/ship", {"canary": 10})

    assert [run["agent"] for run in shipped["tests"]] == ["helper", "faq"]
    assert (shipped["sub_agents"], platform.get("/agents/helper")["prod"]["bundle"]) == ([], old)
    [warning] = platform.post("/agents/helper/stop", {"env": "prod"})["warnings"]
    assert "'faq' in production keeps its own copy" in warning


@on_sqlite
def test_a_ship_under_way_does_not_bring_back_a_canary_that_was_rolled_back(platform, model_server):
    with_canary(platform, tests=[{"name": "hi", "input": "Hi", "expect_contains": "Hi"}])
    model_server.script(Turn("Hi", hold=(held := threading.Event())))
    with ThreadPoolExecutor() as pool:
        shipping = pool.submit(platform.post, "/agents/faq/ship", {"canary": 80}, status=409)
        wait_until(lambda: model_server.requests)
        platform.deploy("faq", "prod", bundle="previous")
        held.set()
        assert "ended while the tests ran" in shipping.result()["detail"]
    assert standing(platform) == (1, None)


def test_what_only_the_canary_needs_is_in_use_until_it_ends(platform, model_server):
    platform.connect(model_server, "other", model_name="unheard-of")
    platform.put("/secrets", {"name": "hook", "value": "whsec_" + "A" * 32})
    notify = {"url": f"{model_server.root}/hook", "secret": "secret://hook"}
    with_canary(platform, llm={"connection": "other"}, notify=notify)
    platform.post("/agents/faq/rollback", {"version": 1})

    for path in ("/secrets/hook", "/catalog/llm/other"):
        assert "in use by faq (canary)" in platform.delete(path, status=409)["detail"]
    budget = {"scope_type": "agent", "scope": "faq", "window": "day", "amount_usd": 1}
    assert "other/unheard-of" in platform.post("/budgets", budget)["warnings"][0]

    platform.deploy("faq", "prod", bundle="previous")
    platform.delete("/secrets/hook")
    platform.delete("/catalog/llm/other")
