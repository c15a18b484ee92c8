"""Test runs on the server: the queue, events, cancelling and the record of what they cost."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from greenroom.platform.runs import work_table
from greenroom.platform.work import cases
from tests.support.command import wait_until
from tests.support.evals import verdict
from tests.support.model_server import Turn
from tests.support.work import MAIN, echo_cases, ended, events_of, halfway


@pytest.fixture
def platform(platform, model_server):
    platform.connect(model_server, price_in_per_mtok=1000, price_out_per_mtok=2000)
    return platform


def test_a_run_stages_its_version_is_evidence_for_it_and_is_metered(platform, model_server):
    platform.agent("a", llm=MAIN, tests=[{"input": "Hi", "judge": "Is polite."}])
    platform.patch("/agents/a", {"judge": {"model": "wise"}})
    model_server.script("Hello\0.", verdict(True))
    user = platform.key("user")
    run = user.post("/agents/a/test")
    assert (run["status"], run["summary"], run["version"]) == ("passed", "1 passed", 2)
    assert run["cost_usd"] == pytest.approx(0.04)
    agent = platform.get("/agents/a")
    assert (agent["stage"]["bundle"], agent["last_test"]["id"]) == (run["bundle"], run["id"])
    [spent] = platform.get("/runs")
    assert (spent["channel"], spent["model"], spent["tokens_in"]) == ("test", "main/scripted", 20)
    assert spent["key_id"] == user.get("/me")["key_id"]
    assert platform.get("/audit?action=test.start")[0]["detail"]["run"] == run["id"]
    platform.deploy("a", "prod")

    outsider = platform.key("release", agents=["other"])
    outsider.get(f"/tests/{run['id']}/events", status=403)
    outsider.post(f"/tests/{run['id']}/cancel", status=403)


def test_a_run_of_some_cases_or_of_other_repeats_is_no_evidence(platform, echo):
    platform.agent("a", llm=MAIN, tests=echo_cases("one", "two"))
    for order, trials in (({"keywords": ["ONE"]}, [1]), ({"repeat": 2}, [2, 2])):
        run = platform.post("/agents/a/test", order)
        assert (run["status"], run["full"]) == ("passed", False)
        assert [len(result["trials"]) for result in run["results"]] == trials
    platform.deploy("a", "prod", status=409)
    assert (
        "No case has" in platform.post("/agents/a/test", {"keywords": ["x"]}, status=422)["detail"]
    )


def test_the_mock_is_labelled_all_the_way_to_production(platform):
    platform.agent("a", tests=echo_cases("one"))
    shipped = platform.post("/agents/a/ship")
    assert shipped["tests"][0]["summary"] == "1 skipped, on the mock"
    assert shipped["mock"] and shipped["tests"][0]["mock"] and shipped["gate"]["mock"]
    listed, whole = platform.get("/tests")[0], platform.get(f"/tests/{shipped['tests'][0]['id']}")
    for run in (listed, whole, *shipped["tests"], *shipped["gate"]["runs"]):
        assert (run["status"], run["outcome"]) == ("passed", "skipped")

    platform.agent("b", tests=[*echo_cases("one"), {"name": "answers", "input": "Hello"}])
    assert platform.post("/agents/b/ship")["gate"]["runs"][0]["outcome"] == "passed"


def test_events_come_as_cases_end_and_are_replayed_afterwards(platform, echo):
    run = halfway(platform, echo)
    url = f"{platform.url}/api/tests/{run['id']}/events"
    with platform.http.stream("GET", url, headers=platform.headers) as response:
        names = (line[7:] for line in response.iter_lines() if line.startswith("event: "))
        assert [next(names), next(names)] == ["run", "case"]
        echo.release()
        assert list(names) == ["case", "done"]
    replay = events_of(platform.request("GET", f"/tests/{run['id']}/events"))
    assert [event.get("name", event["type"]) for event in replay] == [
        "run",
        "quick",
        "slow",
        "done",
    ]


def test_cancelling_keeps_what_has_ended_and_stops_the_rest(platform, echo):
    run = halfway(platform, echo)
    cancelled = platform.post(f"/tests/{run['id']}/cancel")
    assert (cancelled["status"], cancelled["summary"]) == ("cancelled", "1 passed, cancelled")
    wait_until(lambda: echo.asked("slow")[0].abandoned)
    platform.post(f"/tests/{run['id']}/cancel", status=409)
    platform.deploy("a", "prod", status=409)
    later = platform.get(f"/tests/{run['id']}")  # Only the call that was cut short may add to it.
    assert later == cancelled | {name: later[name] for name in ("usage", "cost_usd", "spent_usd")}


def test_cancelling_does_not_hide_a_failure(platform, model_server, echo):
    platform.agent("a", llm=MAIN, tests=echo_cases("quick", "slow"))
    platform.record_test_run("a")
    model_server.respond(lambda seen: Turn("No.", then="stall" if seen.last == "slow" else None))
    run = platform.post("/agents/a/test?wait=false", status=202)
    wait_until(lambda: platform.get(f"/tests/{run['id']}")["results"])
    assert platform.post(f"/tests/{run['id']}/cancel")["status"] == "failed"
    assert ": quick." in platform.deploy("a", "prod", status=409)["detail"]


def test_deleting_the_agent_stops_its_run(platform, echo):
    halfway(platform, echo)
    platform.delete("/agents/a")
    wait_until(lambda: echo.asked("slow")[0].abandoned)


def test_runs_wait_their_turn_in_a_bounded_queue(start, model_server, echo, monkeypatch):
    monkeypatch.setattr(work_table, "MAX_UNFINISHED", 3)
    with start(work_at_once=1) as platform:
        platform.connect(model_server)
        first = halfway(platform, echo)
        platform.agent("b", llm=MAIN, tests=echo_cases("other"))
        dropped, last = (platform.post("/agents/b/test?wait=false", status=202) for _ in range(2))
        platform.post("/agents/b/test", status=429)
        assert platform.post(f"/tests/{dropped['id']}/cancel")["status"] == "cancelled"
        # Another queue, so its end shows that the worker has had time to take the run.
        platform.staged("h", harness={"id": "codex"})
        platform.post("/agents/h/job", {"task": "Go."})
        assert platform.get(f"/tests/{last['id']}")["status"] == "queued"
        echo.release()
        assert [ended(platform, run)["status"] for run in (first, last)] == ["passed", "passed"]
        assert len(echo.asked("other")) == 1


def test_a_fault_of_the_worker_fails_the_run(platform, monkeypatch):
    monkeypatch.setattr(cases, "run_trials", None)
    platform.agent("a")
    [result] = platform.post("/agents/a/test")["results"]
    assert result["status"] == "error" and "The worker's log has the cause" in result["detail"]


def test_against_production_runs_its_bundle_on_the_new_cases(platform, model_server):
    model_server.respond(lambda seen: Turn("No." if "Refuse" in seen.system else seen.last))
    platform.agent("a", llm=MAIN)
    platform.post("/agents/a/test", {"against": "prod"}, status=409)
    platform.promote("a")
    platform.patch("/agents/a", {"instructions": "Refuse.", "tests": echo_cases("one")})
    [compared] = platform.post("/agents/a/test", {"against": "prod", "repeat": 6})["comparisons"]
    assert (compared["verdict"], compared["losses"], compared["against"]) == ("worse", 6, "prod")
    assert len(platform.get("/runs")) == 12


def test_a_run_keeps_the_bundle_that_it_began_with(platform, echo):
    with ThreadPoolExecutor() as pool:
        platform.agent("a", llm=MAIN, tests=echo_cases("slow"))
        running = pool.submit(platform.post, "/agents/a/test")
        wait_until(lambda: echo.asked("slow"))
        platform.patch("/agents/a", {"instructions": "Guess."})
        echo.release()
        assert (running.result()["status"], running.result()["version"]) == ("passed", 1)
    assert "no test run" in platform.deploy("a", "prod", status=409)["detail"]
