"""Every way in meets the same limits."""

import pytest

from tests.platform.budgets.conftest import DOLLAR, ask, budget, rate, spent, statuses
from tests.support.harnesses import shell, use_harnesses
from tests.support.model_server import Turn
from tests.support.remote_agents import RemoteAgent, event, run, text

pytestmark = pytest.mark.parametrize("start", ["sqlite"], indirect=True)

SAID = {"id": "m1", "role": "user", "content": "Hello"}
A2A_MESSAGE = {"kind": "message", "messageId": "m1", "role": "user"}
A2A_PARAMS = {"message": A2A_MESSAGE | {"parts": [{"kind": "text", "text": "Hello"}]}}


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


REQUESTS = [
    ("/gw-stage/faq/v1/chat/completions", {"model": "faq", "messages": [SAID]}),
    ("/gw-stage/faq/v1/chat/completions", {"model": "faq", "messages": [SAID], "stream": True}),
    (
        "/gw-stage/faq/agui",
        {"threadId": "t", "runId": "r", "messages": [SAID], "tools": [], "context": []},
    ),
    ("/gw-stage/faq/a2a", rpc("message/send", A2A_PARAMS)),
    ("/gw-stage/faq/a2a", rpc("message/stream", A2A_PARAMS)),
    ("/gw-stage/faq/mcp", rpc("tools/call", {"name": "faq", "arguments": {"message": "Hello"}})),
    ("/api/agents/faq/chat", {"message": "Hello", "env": "stage"}),
    ("/api/agents/faq/test", {}),
    ("/api/agents/faq/ship?stream=true", {}),
    ("/api/agents/faq/job", {"task": "Go"}),
]


@pytest.mark.parametrize(("limit", "wait"), [(budget, "3600"), (rate, "60")])
def test_each_answers_429_with_the_time_to_wait(one, model_server, limit, wait):
    limit(one, 1)
    ask(one)
    headers = one.headers | {"Accept": "application/json, text/event-stream"}
    for path, body in REQUESTS:
        refused = one.http.post(one.url + path, json=body, headers=headers)
        assert (refused.status_code, refused.headers.get("retry-after")) == (429, wait), path
        assert "of the company" in refused.text
    assert len(model_server.requests) == 1


def test_a_job_that_would_never_end_stops_and_keeps_its_work(one, model_server, monkeypatch):
    use_harnesses(monkeypatch, "codex")
    working = Turn(calls=shell("codex", "echo more >> notes.txt").calls, usage=DOLLAR)
    model_server.respond(lambda seen: working)
    one.staged("coder", harness={"id": "codex", "connection": "main"})
    budget(one, 2, "agent", "coder")
    job = one.post("/agents/coder/job", {"task": "Keep going."})
    assert job["status"] == "failed" and "budget of the agent coder is spent" in job["error"]
    assert job["files_changed"] == ["notes.txt"]
    assert len(model_server.requests) == job["cost_usd"] == spent(one)["coder"] == 2


def test_a_remote_agent_costs_what_it_reports(one):
    usage = event("CUSTOM", name="usage", value={"input_tokens": 1_000_000})
    with RemoteAgent() as remote:
        prices = {"input_per_mtok": 1, "output_per_mtok": 1}
        one.staged("far", remote={"url": remote.url, "dlp": "off", "prices": prices})
        budget(one, 1)
        remote.script(run(*text("Yes."), usage))
        assert statuses(one, one, slug="far") == [200, 429]


def test_the_command(one, greenroom):
    greenroom.env = one.env
    one.key("invoke")
    ask(one)
    said = greenroom("budgets", "set", "$0.50", "--agent", "faq", "--per", "day")
    assert "the agent faq may spend $0.50 per day, and then calls are refused" in said.stdout
    assert "already spent" in said.stderr
    greenroom("budgets", "set", "1000", "--warn-only")
    id = greenroom("budgets", "rate", "60", "--key", "invoke", "--json").json["id"]
    rows = [" ".join(row.split()[1:]) for row in greenroom("budgets", "ls").stdout.splitlines()]
    assert rows[1:] == [
        "the company $1,000.00 per month $1.00 ok (only warns) 2031-02-01 00:00 UTC",
        "the agent faq $0.50 per day $1.00 stopped 2031-01-31 00:00 UTC",
        "the key invoke 60 requests per minute 0 ok 2031-01-30 23:01 UTC",
    ]
    greenroom("budgets", "rm", id)
    assert one.get("/rate-limits") == []
    assert "must name the agent" in greenroom("budgets", "set", "5", "--agent", "", status=2).stderr
    assert "2.50" in greenroom("budgets", "set", "nan", status=2).stderr
    assert greenroom("budgets", "set", "9", "--refuse-unpriced", "--json").json["refuse_unpriced"]
