"""Jobs over the API, on a real CLI."""

import threading
from dataclasses import replace

import pytest

from tests.support.command import wait_until
from tests.support.harnesses import shell, use_harnesses, use_tool
from tests.support.jobs import answer, posted, refunder
from tests.support.model_server import Turn
from tests.support.work import ended, events_of

CODEX = {"id": "codex", "connection": "main"}


@pytest.fixture
def codex(monkeypatch):
    use_harnesses(monkeypatch, "codex")


def stage_coder(platform, model_server):
    platform.connect(model_server, wire="responses", price_in_per_mtok=1000, price_out_per_mtok=0)
    platform.staged("coder", harness=CODEX, instructions="Be careful.")


def test_a_job_gives_its_result_diff_log_and_cost(codex, platform, model_server):
    stage_coder(platform, model_server)
    model_server.script(shell("codex", "echo two >a.txt"), "Done.")
    job = platform.post("/agents/coder/job", {"task": "Edit it.", "files": {"a.txt": "one\n"}})
    assert (job["status"], job["result"], job["files_changed"]) == ("passed", "Done.", ["a.txt"])
    assert "-one\n+two\n" in job["diff"] and "echo two" in job["logs"]
    [run] = platform.get("/runs")
    assert (run["channel"], run["tokens_in"]) == ("job", 20)
    assert (job["tokens_in"], job["cost_usd"]) == (20, pytest.approx(0.02))
    log, done = events_of(platform.request("GET", f"/jobs/{job['id']}/events"))
    assert (log["text"], done) == (job["logs"], job | {"type": "done"})

    outsider = platform.key("release", agents=["other"])
    assert (outsider.get("/jobs"), platform.get("/jobs?status=failed")) == ([], [])
    assert [each["id"] for each in platform.get("/jobs?agent=coder")] == [job["id"]]
    for method, path in (("GET", ""), ("GET", "/events"), ("POST", "/cancel")):
        outsider.call(method, f"/jobs/{job['id']}{path}", status=403)


def test_the_log_streams_and_a_cancelled_job_keeps_it(codex, platform, model_server):
    stage_coder(platform, model_server)
    model_server.script(shell("codex", "echo first"), Turn(hold=threading.Event()))
    job = platform.post("/agents/coder/job", {"task": "Go.", "wait": False})
    url = f"{platform.url}/api/jobs/{job['id']}/events"
    with platform.http.stream("GET", url, headers=platform.headers) as response:
        lines = response.iter_lines()
        next(line for line in lines if "echo first" in line)
        wait_until(lambda: len(model_server.requests) == 2)
        wait_until(lambda: platform.get(f"/jobs/{job['id']}")["tokens_in"])
        cancelled = platform.post(f"/jobs/{job['id']}/cancel")
        assert "event: done" in list(lines)
    assert (cancelled["status"], cancelled["tokens_in"]) == ("cancelled", 10)
    assert "echo first" in cancelled["logs"]
    wait_until(lambda: model_server.requests[1].abandoned)
    wait_until(lambda: [run["status"] for run in platform.get("/runs")] == ["cancelled"])


def test_a_harness_loses_a_connection_between_two_calls(codex, platform, model_server):
    stage_coder(platform, model_server)
    platform.key("user", team="sales")
    first = replace(shell("codex", "true"), hold=threading.Event())
    model_server.script(first, "Done.")
    job = platform.post("/agents/coder/job", {"task": "Go.", "wait": False})
    wait_until(lambda: model_server.requests)
    platform.connect(model_server, wire="responses", teams=["sales"])
    first.hold.set()
    job = ended(platform, job)
    assert job["status"] == "failed" and "is limited to teams" in job["error"]
    assert len(model_server.requests) == 1


def test_a_harness_goes_on_after_its_server_has_stopped(codex, start, model_server):
    model_server.script(shell("codex", "echo one >a.txt"), Turn(hold=threading.Event()), "Done.")
    with start(admin_token="a-long-admin-token") as first:
        stage_coder(first, model_server)
        job = first.post("/agents/coder/job", {"task": "Go.", "wait": False})
        wait_until(lambda: len(model_server.requests) == 2)
        wait_until(lambda: first.get(f"/jobs/{job['id']}")["tokens_in"])
    with start(admin_token="a-long-admin-token") as second:
        job = ended(second, job)
    assert (job["status"], job["result"], job["tokens_in"]) == ("passed", "Done.", 20)
    assert "goes on from its last step" in job["logs"] and job["files_changed"] == ["a.txt"]
    assert "echo one >a.txt" in model_server.requests[-1].last


@pytest.mark.parametrize("start", ["sqlite"], indirect=True)
def test_a_harness_waits_for_approval_and_takes_a_message(codex, platform, model_server, shop):
    hold = threading.Event()
    model_server.script(
        use_tool("codex", "refund", amount=5),
        replace(shell("codex", "echo one >a.txt"), hold=hold),
        "Done, politely.",
    )
    platform.connect(model_server, wire="responses")
    platform.staged("coder", **refunder(shop, harness=CODEX, llm={}))
    job = platform.post("/agents/coder/job", {"task": "Go."})
    assert (job["status"], posted(shop)) == ("waiting", [])

    answer(platform, job["approvals"][0])
    wait_until(lambda: len(model_server.requests) == 2)
    platform.post(f"/jobs/{job['id']}/messages", {"message": "Be polite.", "wait": False})
    hold.set()

    job = ended(platform, job)
    assert (job["result"], job["files_changed"]) == ("Done, politely.", ["a.txt"])
    assert posted(shop) == [("refund", 5)]
    _, approved, told = (seen.last for seen in model_server.requests)
    assert 'refund({"amount": 5})' in approved and "<tool>" in approved
    assert told.endswith("Be polite.") and "echo one >a.txt" in told


@pytest.mark.parametrize("start", ["sqlite"], indirect=True)
def test_a_harness_gets_no_new_turns_by_waiting(codex, platform, model_server, shop):
    model_server.script(use_tool("codex", "refund", amount=5))
    model_server.respond(lambda seen: shell("codex", "true"))
    platform.connect(model_server, wire="responses")
    platform.staged("coder", **refunder(shop, harness=CODEX, llm={}, execution={"max_turns": 2}))
    job = platform.post("/agents/coder/job", {"task": "Go."})

    answer(platform, job["approvals"][0])

    job = ended(platform, job)
    assert job["error"] == "the limit of 2 turns was reached"
    assert job["turns"] == len(model_server.requests) == 2


def test_editing_a_harness_agent_changes_nothing_in_production(codex, platform, model_server):
    def instructions_in_production():
        platform.post("/agents/coder/job", {"task": "Go.", "env": "prod"})
        return model_server.requests[-1].system

    model_server.respond(lambda seen: Turn("Done."))
    stage_coder(platform, model_server)
    platform.post("/agents/coder/ship")
    platform.patch("/agents/coder", {"instructions": "Be reckless."})
    platform.deploy("coder")
    platform.deploy("coder", "prod", status=409)
    assert "Be careful." in instructions_in_production()
    platform.post("/agents/coder/ship")
    assert "Be reckless." in instructions_in_production()


def test_a_job_that_cannot_start_is_refused_and_the_mock_is_labelled(platform):
    platform.staged("faq")
    platform.staged("coder", harness={"id": "codex"})
    for slug, order, status, words in [
        ("faq", {"files": {"a": ""}}, 422, "no workspace"),
        ("coder", {"env": "prod"}, 503, "not in production"),
        ("coder", {"task": " "}, 422, "empty"),
        ("coder", {"files": {"../a": ""}}, 422, "../a"),
        ("coder", {"timeout_s": 1}, 422, "from 5 to 86400"),
    ]:
        refused = platform.post(f"/agents/{slug}/job", {"task": "Go."} | order, status=status)
        assert words in refused["detail"]
    assert platform.get("/jobs") == []
    job = platform.post("/agents/coder/job", {"task": "Go."})
    assert (job["mock"], job["result"]) == (True, "[mock:coder] Go.")
