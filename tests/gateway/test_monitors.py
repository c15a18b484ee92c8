"""Monitors score production's runs behind their answers."""

import logging
import threading

import pytest
import sqlalchemy as sa

from greenroom.platform import scoring
from greenroom.platform.storage.tables import metadata, run_verdicts
from tests.support.command import wait_until
from tests.support.end_users import complete
from tests.support.evals import verdict
from tests.support.gateway import ask, user
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.platform import PlatformServer
from tests.support.protocols import a2a_client, a2a_send, mcp_client, said
from tests.support.quality import answered, counts, feedback, metric

CALM = {"name": "calm", "expect_not_contains": "angry"}
KIND = {"name": "kind", "judge": "It is kind."}


@pytest.fixture
def ship(platform, model_server):
    """Ships an agent that echoes. Its judge is the model `wise`, and says `judged(seen)`."""

    def ship(*monitors, judged=lambda seen: verdict(True), **spec):
        model_server.respond(lambda seen: judged(seen) if seen.model == "wise" else Turn(seen.last))
        spec = {"llm": {"connection": "main"}, "judge": {"model": "wise"}} | spec
        platform.agent("faq", monitors=monitors, **spec)
        platform.promote("faq")

    return ship


def verdicts(platform, *columns):
    counts(platform)
    query = sa.select(*(run_verdicts.c[name] for name in columns)).order_by(*columns)
    return platform.sql(query)


async def test_every_channel_of_production_is_scored_and_nothing_else(platform, ship):
    ship(CALM, tests=[{"input": "Hi"}])
    bodies = {
        "v1/chat/completions": {"messages": [user("Hi")], "stream": True},
        "v1/responses": {"input": "Hi"},
        "v1/messages": {"messages": [user("Hi")], "max_tokens": 99},
        "agui": {"threadId": "t", "runId": "r", "messages": [said("Hi")]},
    }
    for path, body in bodies.items():
        url = f"{platform.gateway('faq', 'prod')}/{path}"
        platform.http.post(url, json=body, headers=platform.headers).raise_for_status()
    async with mcp_client(platform, "faq", "prod") as mcp:
        await mcp.call_tool("faq", {"message": "Hi"})
    async with a2a_client(platform, "faq", "prod") as a2a:
        await a2a_send(a2a, "Hi")
    platform.chat("faq", "Hi", "prod")
    job = platform.post("/agents/faq/job", {"task": "angry", "env": "prod"})

    platform.post("/agents/faq/test", {})
    platform.chat("faq", "Hi", "stage")
    platform.post("/agents/faq/job", {"task": "Hi"})
    assert counts(platform)["calm"] == (7, 1, 0)
    assert platform.get("/runs?verdict=failed")[0]["part_of"] == job["id"]


def test_the_runs_id_decides_the_sample(platform, ship):
    ship(CALM | {"sample": 0.25}, CALM | {"name": "half", "sample": "50%"})
    lots = {run: int(run[-8:], 16) / 2**32 for run in (answered(platform) for _ in range(60))}
    shares = {"calm": 0.25, "half": 0.5}
    sampled = {(name, run) for name in shares for run in lots if lots[run] < shares[name]}
    assert set(verdicts(platform, "monitor", "id")) == sampled != set()


def test_only_a_run_with_an_answer_is_scored_with_all_calls_of_its_turn(
    platform, ship, model_server
):
    ship({"name": "reads", "expect_calls": [{"tool": "read", "arguments": {"page": 2}}]})
    client, tools = (
        platform.openai("faq", "prod"),
        [{"type": "function", "function": {"name": "read"}}],
    )
    model_server.script(Turn(status=500), call("read", page=2), "Done.", "No need.")
    complete(platform, "faq", "prod", status=502)
    asking = ask(client, tools=tools).choices[0].message
    result = {"role": "tool", "tool_call_id": asking.tool_calls[0].id, "content": "Text."}
    history = [user("Hello"), asking, result]
    first = ask(client, history, tools=tools)
    second = ask(client, [*history, first.choices[0].message, user("Again")], tools=tools)
    assert verdicts(platform, "status", "id") == [("failed", second.id), ("passed", first.id)]


@pytest.mark.parametrize(("decision", "refunded"), [("allow", "passed"), ("deny", "failed")])
def test_a_call_that_waited_is_scored_whole_once_it_has_answered(
    platform, ship, model_server, shop, decision, refunded
):
    asks = {"name": "asks", "expect_approvals": ["refund"], "expect_calls": ["look_up"]}
    ship(asks, {"name": "refunds", "expect_calls": ["refund"]}, KIND, **refunder(shop))
    platform.put("/agents/faq/text", {"keep": True})
    model_server.script(call("look_up", amount=1), Turn(calls=[Call("refund", {"amount": 5})]))
    messages = [user("Hi"), {"role": "assistant", "content": "Yes?"}, user("Refund it.")]
    job = complete(platform, "faq", "prod", messages=messages).json()["greenroom"]["job"]
    assert verdicts(platform, "id") == []
    answer(platform, platform.get("/approvals")[0], decision)
    assert stopped(platform, job)["status"] == "passed"
    found = dict(verdicts(platform, "monitor", "status"))
    assert found == {"asks": "passed", "refunds": refunded, "kind": "passed"}
    assert [run["asked"] for run in platform.get("/runs?env=prod")] == ["Refund it."] * 2
    record = model_server.requests[-1].last
    assert '"input": "Refund it."' in record and '"content": "Yes?"' in record
    assert record.count('"tool": "refund"') == 1
    platform.post(f"/jobs/{job}/messages", {"message": "Thanks."})  # which makes no call
    assert counts(platform)["asks"] == (1, 1, 0)


def test_a_judge_is_paid_from_the_budget_and_is_no_request(platform, ship, model_server):
    ship(KIND)
    budget = {"scope_type": "agent", "scope": "faq", "amount_usd": 0.00006}
    platform.post("/budgets", budget)
    answered(platform)
    assert counts(platform)["kind"] == (1, 0, 0)
    assert platform.get("/budgets")[0]["spent_usd"] == pytest.approx(0.00004)
    by_model = {row["group"]: row["cost_usd"] for row in platform.get("/usage?by=model")}
    assert by_model == pytest.approx({"main/scripted": 0.00002, "main/wise": 0.00002})
    [usage] = platform.get("/usage")
    assert (usage["requests"], usage["cost_usd"]) == (1, pytest.approx(0.00004))
    assert metric(platform, "cost_usd_total") == pytest.approx(0.00004)

    answered(platform)  # which spends the rest
    assert counts(platform)["kind"] == (1, 0, 1)
    assert [seen.model for seen in model_server.requests] == ["scripted", "wise", "scripted"]


def test_a_judge_that_is_down_changes_no_answer_and_fails_no_run(platform, ship, caplog):
    ship(KIND, CALM, judged=lambda seen: Turn(status=503))
    for _ in range(3):
        assert ask(platform.openai("faq", "prod"), "Hi").choices[0].message.content == "Hi"
    assert counts(platform) == {"kind": (0, 0, 3), "calm": (3, 0, 0), None: (0, 0, 0)}
    assert platform.get("/agents/faq/quality")["monitors"][0]["rate"] is None
    assert platform.get("/usage")[0]["errors"] == 0
    assert [each.cause for each in caplog.records if "judge" in each.msg] == ["unavailable"] * 3


def test_a_slow_judge_holds_up_nothing_and_what_it_has_no_room_for_is_counted(
    platform, ship, model_server, monkeypatch
):
    monkeypatch.setattr(scoring, "MAX_WAITING", 5)
    monkeypatch.setattr(scoring, "JUDGED_AT_ONCE", 2)
    hold = threading.Event()
    ship(KIND, CALM, judged=lambda seen: Turn(verdict(True).text, hold=hold))
    for number in range(1, 9):
        answered(platform)
        wait_until(lambda: metric(platform, "verdicts_total", status="passed") == number)  # noqa: B023
    wait_until(lambda: sum(seen.model == "wise" for seen in model_server.requests) == 2)
    assert metric(platform, "runs_unscored") == 5
    assert metric(platform, "verdicts_total", status="dropped") == 3
    hold.set()
    assert counts(platform) == {"kind": (5, 0, 0), "calm": (8, 0, 0), None: (0, 0, 0)}


@pytest.mark.parametrize(("delay_s", "passed"), [(0.3, 1), (600, 0)])
def test_a_shutdown_waits_for_the_judge_but_not_for_ever(
    platform, ship, monkeypatch, delay_s, passed
):
    monkeypatch.setattr(scoring, "DRAIN_S", 30 if passed else 0.1)
    ship(KIND, judged=lambda seen: Turn(verdict(True).text, delay_s=delay_s))
    with PlatformServer(platform.config.data_dir, token=platform.token) as leaving:
        answered(leaving)
    assert counts(platform)["kind"] == (passed, 0, 0)


def test_with_text_off_a_verdict_and_a_score_are_kept_and_no_text(platform, ship, caplog):
    def quoting(seen):
        if "breaks" in seen.last:
            return Turn(status=400, error=f"Bad request: {seen.last}")
        return verdict(False, seen.last)

    caplog.set_level(logging.DEBUG, "greenroom")
    ship(KIND, {"name": "json", "expect_json": {"type": "integer"}}, judged=quoting)
    answered(platform, said='"breaks pelican"')
    response = feedback(platform, answered(platform, said='"pelican"'), comment="Too short.")
    assert response.json()["comment"] == "Too short."  # which is written for the team
    assert set(verdicts(platform, "monitor", "status", "kind", "reason")) == {
        ("json", "failed", "json", None),
        ("kind", "error", "judge", None),
        ("kind", "failed", "judge", None),
    }
    stored = [platform.sql(table.select()) for table in metadata.sorted_tables]
    assert "pelican" not in str([stored, [vars(record) for record in caplog.records]])


def test_a_fault_in_scoring_is_an_error_verdict_and_quotes_nothing(
    platform, ship, monkeypatch, caplog
):
    monkeypatch.setattr(scoring, "evidence_of", lambda run: int(run.outcome.text))
    ship(CALM)
    answered(platform, said="pelican")
    assert counts(platform)["calm"] == (0, 0, 1)
    assert "ValueError" in caplog.text and "pelican" not in caplog.text


def test_the_connection_of_a_monitors_judge_is_in_use(platform, ship, model_server):
    platform.connect(model_server, "judges")
    ship(KIND, judge={"connection": "judges", "model": "wise"})
    refusal = platform.delete("/catalog/llm/judges", status=409)
    assert "faq" in refusal["detail"]
