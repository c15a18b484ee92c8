"""Jobs of agents with no workspace: follow-ups, repeats, and what each key may do."""

import threading

import pytest

from greenroom.platform.runs import work_table
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import wait_until
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.remote_agents import RemoteAgent
from tests.support.work import MAIN, ended

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def send(api, job, message, *, status=200, **fields):
    return api.post(f"/jobs/{job['id']}/messages", {"message": message, **fields}, status=status)


def test_a_message_is_read_at_the_next_step_or_after_the_answer(platform, model_server, shop):
    first, last = threading.Event(), threading.Event()
    model_server.script(
        Turn(calls=[Call("look_up", {"amount": 1})], hold=first), Turn("One.", hold=last), "Two."
    )
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop))
    job = platform.post("/agents/clerk/job", {"task": "Go.", "wait": False})

    for asked, hold, message in [(1, first, "Hurry."), (2, last, "And more.")]:
        wait_until(lambda asked=asked: len(model_server.requests) == asked)
        send(platform, job, message, wait=False)
        hold.set()

    job = ended(platform, job)
    assert [seen.last for seen in model_server.requests] == ["Go.", "Hurry.", "And more."]
    assert (job["status"], job["result"], job["turns"], job["tokens_in"]) == (
        "passed",
        "Two.",
        3,
        30,
    )
    kinds = [entry["event"]["type"] for entry in platform.get(f"/jobs/{job['id']}/log")]
    assert kinds.index("tool_allowed") < kinds.index("tool_finished")
    assert platform.get(f"/jobs/{job['id']}/log?after=1000") == []


@on_sqlite
def test_a_failed_job_goes_on_and_is_charged_to_whoever_follows_it_up(platform, model_server):
    model_server.script(Turn(status=400), "Better.")
    platform.connect(model_server)
    platform.staged("faq", llm=MAIN)
    job = platform.post("/agents/faq/job", {"task": "Go."})
    assert job["status"] == "failed" and "scripted failure" in job["error"]
    assert "empty" in send(platform, job, " ", status=422)["detail"]

    user = platform.key("user")
    job = send(user, job, "Again.")

    assert (job["status"], job["result"], job["error"]) == ("passed", "Better.", "")
    assert model_server.requests[-1].user_texts == ["Go.", "Again."]
    assert platform.get("/runs")[0]["key_id"] == user.get("/me")["key_id"]
    platform.post("/agents/faq/stop", {"env": "stage"})
    send(platform, job, "More.", status=503)


@on_sqlite
def test_a_remote_agent_takes_a_job_and_a_follow_up(platform):
    with RemoteAgent() as remote:
        remote.script("One.", "Two.")
        platform.staged("far", remote={"url": remote.url})
        job = platform.post("/agents/far/job", {"task": "Go."})
        assert (job["result"], send(platform, job, "More.")["result"]) == ("One.", "Two.")
    said = [message["content"] for message in remote.requests[-1].body["messages"]]
    assert said == ["Go.", "One.", "More."]


@on_sqlite
def test_an_invoke_key_has_only_the_status_and_result_of_its_own(platform, model_server, shop):
    model_server.script(call("refund", amount=5), "Refunded.", "You are welcome.")
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop))
    caller, other = platform.key("invoke"), platform.key("invoke")
    messages = [{"role": "user", "content": "Refund it."}]
    caller.openai("clerk").chat.completions.create(model="clerk", messages=messages)
    [job] = platform.get("/jobs")
    path = f"/jobs/{job['id']}"
    assert caller.get(path) == {"id": job["id"], "status": "waiting", "result": ""}

    [approval] = platform.get("/approvals")
    answer(caller, approval, status=403)
    answer(platform, approval)
    stopped(platform, job["id"])

    assert caller.get(path)["result"] == "Refunded."
    assert send(caller, job, "Thanks.") == caller.get(path)
    assert caller.get(path)["result"] == "You are welcome."
    for refused in ("/jobs", f"{path}/log", f"{path}/events", "/jobs/job_none"):
        caller.get(refused, status=403)
    caller.post(f"{path}/cancel", status=403)
    other.get(path, status=403)
    send(other, job, "Me too.", status=403)


def test_an_idempotency_key_makes_one_job(platform):
    platform.staged("faq")

    def submit(api, task="Go.", status=200):
        headers = {"Idempotency-Key": "once"}
        return api.post("/agents/faq/job", {"task": task}, headers=headers, status=status)

    job = submit(platform)
    assert submit(platform) == job
    assert job["id"] in submit(platform, "Something else.", 422)["detail"]
    assert submit(platform.key("user"))["id"] != job["id"]
    assert len(platform.get("/jobs")) == 2


@on_sqlite
def test_waiting_counts_toward_no_limit(platform, model_server, shop, monkeypatch):
    monkeypatch.setattr(work_table, "MAX_UNFINISHED", 1)
    model_server.respond(lambda seen: Turn("Done.") if seen.results else call("refund", amount=5))
    platform.connect(model_server)
    platform.staged("clerk", **refunder(shop))
    order = {"task": "Go.", "timeout_s": 60}
    fresh, spent = (platform.post("/agents/clerk/job", order) for _ in range(2))
    long_ago = now().replace(year=2020)
    platform.sql(tables.jobs.update().values(created_at=long_ago, started_at=long_ago))
    platform.sql(tables.jobs.update().filter_by(id=spent["id"]).values(report={"run_s": 60}))
    model_server.respond(lambda seen: Turn("Done.", delay_s=0.3))

    for job, status in [(fresh, "passed"), (spent, "timeout")]:
        answer(platform, job["approvals"][0])
        job = stopped(platform, job["id"])
        assert (job["status"], job["duration_s"] < 60) == (status, True)
    assert posted(shop)[0] == ("refund", 5)


def test_the_jobs_of_the_first_release_go_on(start):
    """One of each state, with its row and its progress as 0.1.0 wrote them."""
    usage = {"input_tokens": 7, "output_tokens": 1, "cache_read_tokens": 0}
    usage |= {"cache_write_tokens": 0, "cost_usd": 0.5}
    report = {"format": 1, "status": "passed", "result": "Old.", "error": "", "diff": "+x"}
    report |= {"files_changed": ["x"], "logs": "Said.", "turns": 1, "tokens_in": 7}
    report |= {"tokens_out": 1, "cost_usd": 0.5, "duration_s": 2.0, "warnings": ["Hm."]}
    with start(works=False) as old:
        deployed = old.staged("coder", harness={"id": "codex"})
        plan = {"format": 1, "key_id": "key_old", "task": "Go.", "files": {}, "timeout_s": None}
        row = {"agent": "coder", "env": "stage", "version": 1, "bundle": deployed["bundle"]}
        row |= {"mock": True, "task": "Go.", "plan": plan, "created_by": "old", "created_at": now()}
        for status in ("queued", "running", "passed"):
            extra = {"report": report, "finished_at": now()} if status == "passed" else {}
            extra |= {"started_at": now()} if status != "queued" else {}
            old.sql(tables.jobs.insert().values(id=f"job_{status}", status=status, **row, **extra))
        piece = {"text": "Said.", "usage": usage, "result": None}
        old.sql(
            tables.progress.insert().values(
                work="job_running", part=0, agent="coder", document=piece
            )
        )

    with start(token=old.token) as new:
        queued, running, passed = (
            ended(new, {"id": f"job_{status}"}) for status in ("queued", "running", "passed")
        )
        assert "Start a new one" in send(new, passed, "More.", status=409)["detail"]

    assert queued["result"] == running["result"] == "[mock:coder] Go."
    assert running["logs"].startswith("Said.") and running["cost_usd"] == 0.5
    assert {key: passed.get(key, 1) for key in report} == report
