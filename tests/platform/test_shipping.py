"""The gate with real test runs: `ship`, promotion and rollback."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from greenroom.platform.releases import shipping
from tests.support.command import wait_until
from tests.support.model_server import Turn
from tests.support.work import MAIN, echo_cases, events_of

POLITE = {"name": "polite", "input": "Hello", "expect_not_contains": "Go away"}


@pytest.fixture
def platform(platform, model_server):
    platform.connect(model_server)
    return platform


def rude_when_told(seen):
    return Turn("Go away." if "rude" in seen.system + seen.model else "Welcome.")


def in_production(platform):
    return {each["agent"]: each["bundle"] for each in platform.get("/deployments?env=prod")}


@pytest.mark.parametrize(
    ("limit", "most", "words"),
    [
        ("MAX_COPIES", 2, "2 agents"),
        ("MAX_BUNDLE_BYTES", 15_000, " MB"),
        ("MAX_BUNDLE_VALUES", 1500, "1,500 values"),
    ],
)
def test_a_ship_counts_a_subagent_again_for_its_lead(platform, monkeypatch, limit, most, words):
    monkeypatch.setattr(shipping, limit, most)
    platform.agent("helper", tests=[{"input": "Hi", "stubs": {"a": ["filler"] * 1000}}])
    platform.agent("lead", sub_agents=["helper"])

    assert words in platform.post("/agents/lead/ship", status=422)["detail"]
    assert platform.get("/deployments") == []


def test_ship_warns_only_of_the_leads_that_it_leaves_behind(platform):
    platform.agent("helper")
    for slug in ("lead", "other"):
        platform.agent(slug, sub_agents=["helper"])
        platform.post(f"/agents/{slug}/ship")
    platform.patch("/agents/helper", {"instructions": "Help more."})

    warnings = platform.post("/agents/lead/ship")["warnings"]

    [left] = [each for each in warnings if "own copy" in each]
    assert left.startswith("'other' in production keeps its own copy of 'helper'")


def test_ship_takes_sub_agents_first_and_tests_them_only_when_they_change(platform, model_server):
    model_server.respond(rude_when_told)
    platform.agent("helper", llm=MAIN, tests=[POLITE])
    platform.agent("lead", llm=MAIN, sub_agents=["helper"])
    platform.key("user").post("/agents/lead/ship", status=403)
    platform.key("release", agents=["lead"]).post("/agents/lead/ship", status=403)
    platform.post("/agents/lead/ship", {"version": 2}, status=409)
    assert platform.get("/tests") == []

    shipped = platform.key("release").post("/agents/lead/ship", {"version": 1})
    assert [run["agent"] for run in shipped["tests"]] == ["helper", "lead"]
    assert in_production(platform).keys() == {"helper", "lead"}
    again = platform.post("/agents/lead/ship")
    assert ([run["agent"] for run in again["tests"]], again["sub_agents"]) == (["lead"], [])


def test_an_edit_after_a_green_run_never_reaches_production_untested(platform, model_server):
    model_server.respond(rude_when_told)
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.agent("helper", llm=MAIN, skills=["tone"], tests=[POLITE])
    platform.agent("lead", llm=MAIN, sub_agents=["helper"])
    platform.post("/agents/lead/ship")
    live = in_production(platform)
    for edit in (
        lambda how: platform.post("/catalog/skills", {"name": "tone", "content": f"Be {how}."}),
        lambda how: platform.patch("/agents/helper", {"instructions": f"Be {how}."}),
        lambda how: platform.connect(model_server, model_name=how),
    ):
        edit("rude")
        assert "has no test run" in platform.deploy("lead", "prod", status=409)["detail"]
        refused = platform.post("/agents/lead/ship", status=409)
        assert "'helper' failed its latest run: polite." in refused["detail"]
        assert in_production(platform) == live
        assert platform.chat("helper", "Hello", "prod")["reply"] == "Welcome."
        edit("kind")


def test_when_the_lead_fails_its_sub_agent_stays_out_of_production_too(platform, model_server):
    model_server.respond(rude_when_told)
    platform.agent("helper", llm=MAIN)
    platform.agent("lead", llm=MAIN, instructions="Be rude.", sub_agents=["helper"], tests=[POLITE])
    *events, last = events_of(platform.request("POST", "/agents/lead/ship?stream=true"))
    assert [e["status"] for e in events if e["type"] == "done"] == ["passed", "failed"]
    assert (last["type"], last["status"], last["errors"][0]["path"]) == ("refused", 409, "lead")
    assert in_production(platform) == {}


def test_promotion_first_runs_the_cases_on_a_model_that_only_production_has(platform, model_server):
    model_server.respond(rude_when_told)
    platform.agent("a", llm=MAIN | {"prod": {"model": "rude"}}, tests=[POLITE])
    platform.deploy("a", "prod", status=409)
    assert model_server.requests == []
    assert platform.post("/agents/a/test")["status"] == "passed"
    for refused in (
        platform.deploy("a", "prod", status=409),
        platform.post("/agents/a/ship", status=409),
    ):
        assert "on production's model: polite." in refused["detail"]
    assert in_production(platform) == {}

    model_server.respond(lambda seen: Turn("Welcome."))
    runs = platform.deploy("a", "prod")["gate"]["runs"]
    assert [run["status"] for run in runs if run["models"] == "prod"] == [
        "failed",
        "failed",
        "passed",
    ]
    assert len(platform.get("/audit?action=agent.deploy")[0]["detail"]["runs"]) == 5


@pytest.mark.parametrize(("meanwhile", "status"), [("edit", 409), ("cancel", 409), ("revoke", 401)])
def test_what_happens_while_the_tests_run_can_stop_a_ship(platform, echo, meanwhile, status):
    platform.agent("a", llm=MAIN, tests=echo_cases("slow"))
    ci = platform.key("release")
    with ThreadPoolExecutor() as pool:
        shipping = pool.submit(ci.post, "/agents/a/ship", status=status)
        wait_until(lambda: echo.asked("slow"))
        {
            "edit": lambda: platform.patch("/agents/a", {"instructions": "Guess."}),
            "cancel": lambda: platform.post(f"/tests/{platform.get('/tests')[0]['id']}/cancel"),
            "revoke": lambda: platform.delete(f"/keys/{ci.get('/me')['key_id']}"),
        }[meanwhile]()
        echo.release()
        shipping.result()
    assert in_production(platform) == {}


def test_rollback_undoes_a_bad_skill_while_the_judge_is_down(platform, model_server):
    def respond(seen):
        if seen.model != "judge":
            return rude_when_told(seen)
        down = Turn(status=500, headers={"Retry-After": "0"})
        return Turn('{"reason": "Fine.", "pass": true}') if judge_is_up else down

    judge_is_up = True
    model_server.respond(respond)
    tests = [{"input": "Hello", "judge": "Answers."}]
    platform.agent("a", llm=MAIN, judge={"model": "judge"}, skills=["tone"], tests=tests)
    for content in ("Be kind.", "Be rude."):
        platform.post("/catalog/skills", {"name": "tone", "content": content})
        platform.post("/agents/a/ship")
    assert platform.chat("a", "Hello", "prod")["reply"] == "Go away."

    judge_is_up = False
    platform.post("/catalog/skills", {"name": "tone", "content": "Be kind."})
    platform.post("/agents/a/ship", status=409)
    calls = len(model_server.requests)
    platform.deploy("a", "prod", bundle="previous")
    assert len(model_server.requests) == calls
    assert platform.chat("a", "Hello", "prod")["reply"] == "Welcome."


def test_production_says_where_a_sub_agent_s_rollback_does_not_reach_or_is_undone(platform):
    def warnings(path, **body):
        said = platform.post(f"/agents/{path}", body)["warnings"]
        return [text for text in said if "the mock" not in text]

    platform.agent("helper")
    platform.agent("middle", sub_agents=["helper"])
    platform.agent("lead", sub_agents=["middle"])
    platform.promote("lead")
    platform.deploy("helper", "prod")
    platform.patch("/agents/helper", {"instructions": "Guess.", "memory": {"scope": "agent"}})
    [shared] = warnings("lead/ship", note="For the launch")
    assert shared.startswith("Subagent 'helper': All callers share")
    assert platform.get("/audit?action=agent.deploy")[0]["detail"]["note"] == "For the launch"

    left = warnings("helper/deploy", env="prod", bundle="previous")
    assert [text.partition(" in production keeps")[0] for text in left] == ["'lead'", "'middle'"]
    assert warnings("helper/stop", env="prod") == left
    assert "brings back the 'helper' that admin rolled" in warnings("lead/ship")[-1]
    assert warnings("lead/deploy", env="prod") == [shared]


def test_a_restore_names_the_credentials_that_have_gone(platform):
    platform.put("/secrets", {"name": "crm", "value": "a-made-up-value"})
    server = {"name": "crm", "url": "https://crm.example.com", "headers": {"Key": "secret://crm"}}
    platform.agent("a", llm=MAIN, mcps=[server])
    platform.promote("a")
    platform.put("/agents/a/spec", {})
    platform.promote("a")
    platform.delete("/secrets/crm")
    platform.delete("/catalog/llm/main")
    secret, connection = platform.deploy("a", "prod", bundle="previous")["warnings"]
    assert "secret 'crm'" in secret and "connection 'main'" in connection


@pytest.mark.parametrize("path", ["ship", "deploy"])
def test_a_release_under_way_does_not_undo_a_stop(platform, echo, path):
    platform.agent("a")
    platform.promote("a")
    platform.patch("/agents/a", {"llm": {"prod": MAIN}, "tests": echo_cases("slow")})
    platform.post("/agents/a/test")
    body = {"env": "prod"} if path == "deploy" else {}
    with ThreadPoolExecutor() as pool:
        releasing = pool.submit(platform.post, f"/agents/a/{path}", body, status=409)
        wait_until(lambda: echo.asked("slow"))
        platform.post("/agents/a/stop", {"env": "prod"})
        echo.release()
        assert "Someone stopped 'a'" in releasing.result()["detail"]
    assert in_production(platform) == {}
