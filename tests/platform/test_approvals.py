"""Calls that wait for a person on a server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import wait_until
from tests.support.evals import need_sandbox
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_rules import SERVICES
from tests.support.model_server import Call, Turn, call
from tests.support.model_strict import StrictServer
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def refund(amount):
    return Call("refund", {"amount": amount})


@pytest.fixture
def clerk(platform, model_server, shop):
    """Stages the agent, and starts a job that runs until it waits."""
    platform.connect(model_server)

    def start(*turns, **spec):
        platform.staged("clerk", **refunder(shop, **spec))
        model_server.script(*turns)
        return platform.post("/agents/clerk/job", {"task": "Refund it."})

    return start


def test_of_two_answers_at_once_one_counts(platform, start, clerk, shop, model_server):
    job = clerk(call("refund", amount=5), "Refunded.")
    [approval] = job["approvals"]
    assert (job["status"], job["finished_at"], posted(shop)) == ("waiting", None, [])
    assert (approval["tool"], approval["arguments"]) == ("refund", {"amount": 5})
    assert platform.get("/approvals") == [approval]

    with start(token=platform.token) as replica, ThreadPoolExecutor() as pool:
        together = threading.Barrier(2)

        def allow(api):
            together.wait()
            body = {"decision": "allow", "reason": "It is broken."}
            return api.request("POST", f"/approvals/{approval['id']}", body).status_code

        assert sorted(pool.map(allow, [platform.key("approve"), replica])) == [200, 409]
        job = stopped(platform, job["id"])

    assert (job["status"], job["result"], job["approvals"]) == ("passed", "Refunded.", [])
    assert (job["turns"], job["tokens_in"], len(model_server.requests)) == (2, 20, 2)
    assert posted(shop) == [("refund", 5)] and platform.get("/approvals") == []
    [entry] = platform.get("/audit?action=approval.allow")
    assert (
        entry["detail"].items() >= {"arguments": {"amount": 5}, "reason": "It is broken."}.items()
    )


@on_sqlite
@pytest.mark.parametrize("parallel", [True, False])
def test_two_in_one_round_are_asked_together(platform, clerk, shop, model_server, parallel):
    calls = [Call("look_up", {"amount": 1}), refund(2), refund(3)]
    job = clerk(Turn(calls=calls), "Done.", execution={"parallel_tools": parallel})
    two, three = job["approvals"]
    assert (two["arguments"], three["arguments"]) == ({"amount": 2}, {"amount": 3})

    answer(platform, three)
    assert stopped(platform, job["id"])["approvals"] == [two]
    answer(platform, two, "deny", reason="Too late.")

    assert stopped(platform, job["id"])["status"] == "passed"
    assert posted(shop) == [("look_up", 1), ("refund", 3)]
    looked, denied, sent = model_server.requests[-1].results
    assert "a person refused it, and said: Too late" in denied and looked == sent


@on_sqlite
def test_a_subagent_waits_and_goes_on_where_it_was(platform, shop, model_server):
    platform.connect(model_server)
    platform.agent("clerk", **refunder(shop))
    platform.staged("desk", llm=MAIN, sub_agents=["clerk"], approvals={"by": "caller"})
    model_server.script(
        call("ask_clerk", message="Refund 7."),
        call("look_up", amount=7),
        call("refund", amount=7),
        "The clerk is done.",
        "All done.",
    )
    once = {"scope_type": "agent", "scope": "clerk", "requests": 1, "window": "day"}
    platform.post("/rate-limits", once)  # Going on is no new request.
    user = platform.key("user")
    job = user.post("/agents/desk/job", {"task": "Go."})
    [approval] = job["approvals"]
    assert (approval["agent"], approval["asked_by"]) == ("desk", "clerk")
    answer(user, approval, status=403)  # The clerk's author did not let callers answer.

    answer(platform, approval)

    assert stopped(platform, job["id"])["result"] == "All done."
    assert posted(shop) == [("look_up", 7), ("refund", 7)]
    assert model_server.requests[-1].results == ["The clerk is done."]
    assert len(model_server.requests) == 5


@on_sqlite
def test_a_background_task_waits_while_its_parent_has_answered(platform, shop, model_server):
    def respond(seen):
        if seen.user_texts[0] == "Refund 4.":
            return Turn("Refunded.") if seen.results else call("refund", amount=4)
        if not seen.results:
            return call("Task", prompt="Refund 4.")
        return Turn("All done." if "Refunded." in seen.last else "It is under way.")

    model_server.respond(respond)
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop, sandbox=True))
    job = platform.post("/agents/clerk/job", {"task": "Go."})
    assert (job["status"], len(model_server.requests)) == ("waiting", 3)

    answer(platform, job["approvals"][0])

    assert stopped(platform, job["id"])["result"] == "All done."
    assert (posted(shop), len(model_server.requests)) == ([("refund", 4)], 5)


@on_sqlite
def test_a_call_that_waits_shows_its_changes_to_whoever_answers(platform, shop, model_server):
    need_sandbox()
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop, sandbox=True))
    model_server.script(call("Bash", command="echo 4 > owed"), call("refund", amount=4))
    platform.chat("clerk", "Go.")
    [approval] = platform.get("/approvals")
    assert "+4" in platform.get(f"/jobs/{approval['job']}")["diff"]


@on_sqlite
def test_who_may_see_and_answer(platform, clerk, shop, model_server):
    [approval] = clerk(call("refund", amount=5), "Done.")["approvals"]
    platform.agent("other")
    for api, listed in [
        (platform.key("invoke"), []),
        (platform.key("release"), [approval | {"may_answer": False}]),
        (platform.key("approve", agents=["other"]), []),
    ]:
        assert api.get("/approvals") == listed
        answer(api, approval, status=403)

    approver = platform.key("approve")
    approver.get(f"/jobs/{approval['job']}", status=403)
    asked = platform.http.get(f"{platform.gateway('clerk')}/v1/models", headers=approver.headers)
    assert asked.status_code == 403
    answer(approver, {"id": "approval_none"}, status=404)
    answer(approver, approval, "perhaps", status=422)
    assert answer(approver, approval)["answered_by"] == "approve"


@on_sqlite
def test_a_call_that_cannot_be_shown_exactly_is_refused(platform, clerk, shop, model_server):
    calls = [Call("refund", f'{{"amount": 1, "x": {"[" * 400}{"]" * 400}}}')]
    calls += [Call("TodoWrite", f'{{"todos": [], "x": {x}}}') for x in ("1e999", "NaN")]
    job = clerk(
        Turn(calls=calls), "No.", sandbox=True, permissions={"ask": ["refund", "TodoWrite"]}
    )

    assert (job["status"], posted(shop), platform.get("/approvals")) == ("passed", [], [])
    assert ["Simplify them" in result for result in model_server.requests[-1].results] == [True] * 3


@on_sqlite
def test_an_approval_shows_only_the_arguments_that_count(platform, clerk, shop):
    write = {"file_path": "notes.txt", "path": "run.sh", "content": "", "dry_run": True}
    calls = [Call("refund", {"amount": 5, "dry_run": True}), Call("WriteFile", write)]
    tools = refunder(shop)["tools"]
    tools[0]["parameters"]["additionalProperties"] = False
    asking = {"ask": ["refund", "Edit"]}
    job = clerk(Turn(calls=calls), tools=tools, sandbox=True, permissions=asking)

    assert {each["tool"]: each["arguments"] for each in job["approvals"]} == {
        "refund": {"amount": 5},
        "WriteFile": {"path": "run.sh", "content": ""},
    }


@on_sqlite
def test_a_call_that_is_denied_again_and_again_ends_the_job(platform, clerk, shop):
    job = clerk(*[call("refund", amount=5)] * 4)
    for _ in range(3):
        answer(platform, job["approvals"][0], "deny")
        job = stopped(platform, job["id"])

    assert (job["status"], posted(shop)) == ("failed", [])
    assert "the same refund call failed 3 times" in job["error"]


@on_sqlite
def test_reasoning_is_dropped_with_the_callers_tools_that_it_was_signed_for(platform, shop):
    with StrictServer(SERVICES["anthropic"]) as claude:
        claude.script(Turn(calls=[refund(5)], reasoning="It is broken."), "Done.")
        entry = {"name": "main", "model_name": claude.connection().model, **claude.settings}
        platform.post("/catalog/llm", entry)
        platform.staged("clerk", **refunder(shop))
        body = {"messages": [{"role": "user", "content": "Refund it."}]}
        body["tools"] = [{"type": "function", "function": {"name": "weather"}}]
        url = f"{platform.gateway('clerk')}/v1/chat/completions"
        platform.http.post(url, json=body, headers=platform.headers)

        job = stopped(platform, answer(platform, platform.get("/approvals")[0])["job"])

    assert (job["result"], job["warnings"], claude.refusals) == ("Done.", [], [])


@on_sqlite
def test_an_unanswered_approval_is_denied(platform, clerk, shop, model_server):
    job = clerk(call("refund", amount=5), "I could not.", approvals={"timeout": "2h"})
    [row] = platform.sql(tables.approvals.select())
    assert abs(row.expires_at - row.created_at - timedelta(hours=2)) < timedelta(seconds=1)

    platform.sql(tables.approvals.update().values(expires_at=now()))

    assert "time has run out" in answer(platform, job["approvals"][0], status=409)["detail"]
    wait_until(lambda: platform.get(f"/jobs/{job['id']}")["result"] == "I could not.")
    assert "nobody approved it in time" in model_server.requests[-1].last
    assert posted(shop) == []


@on_sqlite
def test_a_cancelled_jobs_call_never_runs(platform, clerk, shop, model_server):
    job = clerk(call("refund", amount=5), "Hello again.")
    cancelled = platform.post(f"/jobs/{job['id']}/cancel")
    assert (job["turns"], cancelled["turns"], cancelled["approvals"]) == (1, 1, [])
    answer(platform, job["approvals"][0], status=409)

    job = platform.post(f"/jobs/{job['id']}/messages", {"message": "Still there?"})

    assert (job["result"], posted(shop)) == ("Hello again.", [])
    assert "was not made" in model_server.requests[-1].results[0]


@on_sqlite
def test_a_waiting_job_keeps_its_bundle_through_a_restart_and_a_release(start, shop, model_server):
    model_server.script(call("refund", amount=5), "Done.", "Again.")
    with start() as first:
        first.connect(model_server)
        first.staged("clerk", **refunder(shop, instructions="Old words."))
        job = first.post("/agents/clerk/job", {"task": "Go."})
    with start(token=first.token) as second:
        second.put("/agents/clerk/spec", refunder(shop, instructions="New words."))
        second.deploy("clerk")
        answer(second, job["approvals"][0])
        assert stopped(second, job["id"])["version"] == 1
        assert second.post(f"/jobs/{job['id']}/messages", {"message": "More."})["version"] == 2

    assert ["Old" in seen.system for seen in model_server.requests] == [True, True, False]
    assert posted(shop) == [("refund", 5)]


@on_sqlite
def test_a_test_denies_at_once(platform, shop, model_server):
    platform.connect(model_server)
    platform.agent("clerk", **refunder(shop, tests=[{"input": "Go.", "expect_contains": "No"}]))
    model_server.script(call("refund", amount=5), "No.")

    assert platform.post("/agents/clerk/test")["status"] == "passed"
    assert "was denied" in model_server.requests[-1].last
    assert posted(shop) == platform.get("/approvals") == platform.get("/jobs") == []


def test_a_call_becomes_a_job_that_keeps_no_plain_text(platform, shop, model_server):
    platform.connect(model_server)
    platform.agent("clerk", **refunder(shop, approvals={"by": "caller"}))
    platform.promote("clerk")
    model_server.script("Hello.", call("refund", amount=31337), "Zebra refunded.")
    user = platform.key("user")
    assert user.chat("clerk", "Hi.", "prod")["job"] is None
    assert platform.sql(tables.logs.select()) == []

    reply = user.chat("clerk", "Refund my zebra.", "prod")
    assert reply["status"] == "waiting" and reply["job"] in reply["reply"]
    answer(user, user.get("/approvals")[0])

    assert stopped(platform, reply["job"])["result"] == "Zebra refunded."
    assert model_server.requests[-1].user_texts == ["Refund my zebra."]
    rows = (row for table in tables.metadata.sorted_tables for row in platform.sql(table.select()))
    stored = str([*map(tuple, rows)])  # A row's own text is cut short.
    assert " zebra" not in stored and "Zebra " not in stored and ": 31337" not in stored
    [row] = platform.sql(tables.jobs.select())
    assert abs(row.expires_at - row.finished_at - timedelta(days=1)) < timedelta(seconds=1)
    platform.sql(tables.jobs.update().values(expires_at=now()))
    platform.run(sweep(platform.core.database))
    assert platform.sql(tables.records.select()) == platform.sql(tables.approvals.select()) == []


@on_sqlite
def test_reading_a_job_goes_through_no_other_jobs_approvals(platform, clerk):
    job = clerk(call("refund", amount=5))
    with platform.queries() as seen:
        platform.get(f"/jobs/{job['id']}")

    [query] = (each for each in seen if "FROM approvals" in each)
    with platform.core.database.engine.connect() as db:
        plan = db.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", ("",) * query.count("?")).all()
    assert "ix_approvals_job_status (job=? AND status=?)" in str(plan)
