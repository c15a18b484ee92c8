"""Test runs as rows: datasets' rates, pages, what changed, limits on cost, and going on."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from greenroom.agents.file_store import reference_to
from greenroom.agents.spec.dataset import write_rows
from greenroom.evals.results import CaseResult
from greenroom.platform.releases import test_runs
from greenroom.platform.storage import tables
from greenroom.platform.work.cases import RowLedger
from tests.support.command import wait_until
from tests.support.files import upload
from tests.support.model_server import Turn
from tests.support.work import MAIN, echo_cases, ended, events_of

MINIMAL = {"Prefer": "return=minimal"}


@pytest.fixture
def platform(platform, model_server):
    platform.connect(model_server, price_in_per_mtok=1000, price_out_per_mtok=2000)
    return platform


def dataset(platform, rows):
    content = write_rows(rows)
    upload(platform, content)
    return {"name": "rows", "file": reference_to(content), "min_pass_rate": 0.75}


def test_a_dataset_is_judged_by_its_rate_and_compared_with_production(
    platform, model_server, monkeypatch
):
    def run(wrong, **order):
        model_server.respond(lambda seen: Turn("?" if seen.last in wrong else seen.last))
        return platform.post("/agents/a/test", order, headers=MINIMAL)

    def listed(run, query):
        found = platform.get(f"/tests/{run['id']}/cases?{query}")
        return [(case["name"], case["status"], case["change"]) for case in found]

    platform.agent("a", llm=MAIN, tests=[dataset(platform, echo_cases(*"abcdefgh"))])
    first = run("ab")
    assert (first["status"], first["results"], first["cases"]) == ("passed", [], [])
    assert first["summary"] == "6 passed, 2 failed; rows has 75% and needs 75%"
    # Both fail again, which the dataset as a whole may.
    again = run("ab", failed=True)
    assert (again["status"], again["total"], again["full"]) == ("failed", 2, False)
    platform.deploy("a", "prod")
    platform.post("/agents/a/stop", {"env": "prod"})

    rows = [*echo_cases(*"abcdef"), {"name": "g", "input": "Other."}, *echo_cases("i")]
    platform.patch("/agents/a", {"tests": [dataset(platform, rows)]})
    second = run("bci")
    assert second["status"] == "failed" and second["since_production"]["removed"] == ["h"]
    assert set(second["since_production"]["counts"].values()) == {1}
    assert listed(second, "changed=true") == [
        ("a", "passed", "newly_passing"),
        ("c", "failed", "newly_failing"),
        ("g", "passed", "edited"),
        ("i", "failed", "new"),
    ]
    assert listed(second, "status=failed&limit=1&offset=1") == [("c", "failed", "newly_failing")]
    assert [case[0] for case in listed(second, "failures_first=true")] == list("cbiagdef")
    [case] = platform.get(f"/tests/{second['id']}/cases?name=c&trials=true")
    assert case["result"]["trials"][0]["answer"] == "?"
    platform.key("user", agents=["other"]).get(f"/tests/{second['id']}/cases", status=403)

    monkeypatch.setattr(test_runs, "PAGE", 3)
    _, *cases, done = events_of(platform.request("GET", f"/tests/{second['id']}/events"))
    assert sorted(case["name"] for case in cases) == [each["name"] for each in done["results"]]
    assert done["cases"] == list("abcdefgi")

    run("", keywords=["c"])
    assert [case[0] for case in listed(run("", failed=True), "")] == ["b", "i"]
    assert (
        "none to run again"
        in platform.post("/agents/a/test", {"failed": True}, status=422)["detail"]
    )
    assert "A later pass does not count" in platform.deploy("a", "prod", status=409)["detail"]


def test_a_refusal_names_no_row_that_its_dataset_may_fail(platform, model_server):
    model_server.respond(lambda seen: Turn("?" if seen.last in "az" else seen.last))
    platform.agent("a", llm=MAIN, tests=[dataset(platform, echo_cases(*"abcd")), *echo_cases("z")])
    assert platform.post("/agents/a/test")["summary"].startswith("3 passed, 2 failed")
    assert "failed its latest run: z." in platform.deploy("a", "prod", status=409)["detail"]


def test_a_limit_on_cost_stops_a_run_which_is_then_no_pass(platform, model_server, echo):
    platform.agent("a", llm=MAIN, tests=[{"name": "long", "input": "Hi", "repeat": 30}])
    refused = platform.post("/agents/a/ship", {"max_cost_usd": 0.01}, status=409)
    assert refused["detail"].startswith("The run stopped at its limit on cost")
    run = platform.get(f"/tests/{platform.get('/tests')[0]['id']}")
    assert (run["status"], run["summary"]) == ("cancelled", "1 not run")
    assert len(model_server.requests) <= 8
    spent = pytest.approx(0.02 * len(model_server.requests))
    assert (run["spent_usd"], run["cost_usd"]) == (spent, spent)


def test_a_new_worker_runs_only_the_trials_that_are_missing(start, model_server):
    hold, answers = threading.Event(), iter(["one", "two", "three"])
    model_server.respond(
        lambda seen: Turn(text) if (text := next(answers, "")) else Turn("late", hold=hold)
    )
    with start() as first:
        first.connect(model_server)
        first.agent("a", llm=MAIN, tests=[{"input": "Hi", "repeat": 5}])
        run = first.post("/agents/a/test?wait=false", status=202)
        wait_until(
            lambda: len(first.sql(tables.test_trials.select())) == 3 and model_server.requests[4:]
        )
    hold.set()
    with start(token=first.token) as second:
        [result] = ended(second, run)["results"]
    assert sorted(trial["answer"] for trial in result["trials"]) == [
        "late",
        "late",
        "one",
        "three",
        "two",
    ]
    assert len(model_server.requests) == 7


def test_a_trial_that_ended_unstored_as_its_run_was_cancelled_counts(
    platform, model_server, monkeypatch
):
    platform.agent("a", llm=MAIN, tests=[echo_cases("one")[0] | {"repeat": 2}])
    platform.promote("a")
    answers, tried = iter([Turn("No.")]), []
    model_server.respond(lambda seen: next(answers, Turn("", then="stall")))
    monkeypatch.setattr(RowLedger, "_added", lambda ledger, urgent: tried.append(urgent))
    run = platform.post("/agents/a/test?wait=false", status=202)
    wait_until(lambda: tried)
    assert platform.post(f"/tests/{run['id']}/cancel")["status"] == "cancelled"
    wait_until(lambda: platform.get(f"/tests/{run['id']}")["status"] == "failed")
    assert ": one." in platform.deploy("a", "prod", status=409)["detail"]
    restored = platform.deploy("a", "prod", bundle=run["bundle"])
    assert "restored although 'a' failed its latest run: one." in str(restored["warnings"])


@pytest.mark.parametrize("turns", range(4))
async def test_a_cancellation_that_comes_as_the_last_trial_ends_is_not_lost(turns):
    async def pass_turns(count):
        for _ in range(count):
            await asyncio.sleep(0)

    stuck = SimpleNamespace(platform=SimpleNamespace(meter=SimpleNamespace(flush=asyncio.Future)))
    ledger = RowLedger(stuck, 0)
    storing = asyncio.create_task(ledger.keep_storing())
    ledger.ended(0, CaseResult(name="a", status="passed"), None)
    await pass_turns(3)  # It now waits for its batch to fill.
    ledger.close()
    await pass_turns(turns)
    storing.cancel()
    await pass_turns(10)
    assert storing.cancelled()
