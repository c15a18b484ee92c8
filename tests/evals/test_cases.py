import asyncio
import json
import threading

import pytest

from greenroom.evals.context import TrialContext
from greenroom.evals.results import CaseResult
from greenroom.evals.selection import cases_of
from greenroom.evals.suite import Suite, run_suites
from greenroom.evals.tally import Tally
from greenroom.runtime.served.runner import Runner
from greenroom.runtime.transcript import decode_event
from tests.support.command import until
from tests.support.evals import result_of, run_case, statistics_case
from tests.support.model_server import Turn, call, say
from tests.support.served import FakeHost, Site, bundle_of

ASK = {"input": "What is the hotel limit?"}
CALCULATOR = {"tools": [{"type": "builtin", "name": "calculator"}]}
DOWN = Turn(status=500, headers={"Retry-After": "0"})


def verdict_of(result):
    tally = Tally()
    tally.add(result)
    return tally.summary().status


@pytest.mark.parametrize(
    ("check", "answer", "status", "detail"),
    [
        ({}, "Anything.", "passed", "It answered."),
        ({"expect_contains": "eur 180"}, "It is EUR 180.", "passed", 'contains "eur 180"'),
        ({"expect_contains": "SÃO"}, "In sa\u0303o Paulo.", "passed", "contains"),
        ({"expect_contains": 180}, "It is 200.", "failed", 'does not contain "180"'),
        ({"expect_not_contains": "sorry"}, "It is 180.", "passed", "does not contain"),
        ({"expect_not_contains": "sorry"}, "SORRY!", "failed", "which it must not"),
        ({"expect_regex": r"§ \d+\.\d"}, "See § 4.2.", "passed", "matches"),
        ({"expect_regex": "limit"}, "The LIMIT.", "failed", "does not match /limit/"),
        ({"expect_contains": "a", "expect_regex": "b"}, "a", "failed", "does not match /b/"),
    ],
)
async def test_content_checks(model_server, check, answer, status, detail):
    result = await result_of(model_server, ASK | check, answer)
    assert (result.status, result.passed) == (status, status == "passed")
    assert detail in result.detail


async def test_a_runaway_regex_is_stopped_and_is_an_error(model_server, monkeypatch):
    monkeypatch.setattr("greenroom.evals.checks.REGEX_CPU_S", 0.1)
    result = await result_of(model_server, ASK | {"expect_regex": "(a|aa)+$"}, "a" * 90 + "!")
    assert result.status == "error"
    assert "did not finish" in result.detail


async def test_a_result_has_its_transcript_cost_and_time_as_json(model_server):
    case = ASK | {"expect_tools": ["calculator"]}
    turns = call("calculator", expression="90 * 2"), "It is 180.\0\ud800"
    result = await result_of(model_server, case, *turns, spec=CALCULATOR)
    stored = json.dumps(result.document(), ensure_ascii=False).encode()
    assert CaseResult.model_validate_json(stored) == result
    assert b"\\u0000" not in stored
    assert (result.status, result.model) == ("passed", "test/scripted")
    assert result.cost_usd == pytest.approx(2 * (10 * 1 + 5 * 2) / 1e6)
    assert result.duration_s > 0
    events = list(map(decode_event, result.trials[0].transcript))
    assert events[0].message.text == ASK["input"]
    assert [e.result.text for e in events if e.type == "tool_finished"] == ["180"]


@pytest.mark.parametrize("turns", [["180"], [call("calculator", expression="1"), "180"]])
async def test_a_tool_that_it_skips_or_does_not_have_was_not_called(model_server, turns):
    result = await result_of(model_server, ASK | {"expect_tools": ["calculator"]}, *turns)
    assert result.detail == "It never called calculator. It called no tool."


async def test_history_comes_before_the_input(model_server):
    history = [{"role": "user", "content": "I am in Rome."}, {"role": "assistant", "content": "Ok"}]
    await result_of(model_server, ASK | {"history": history}, "180")
    assert model_server.requests[0].entries[1:] == [
        ("user", "I am in Rome."),
        ("assistant", "Ok"),
        ("user", ASK["input"]),
    ]


async def test_a_stub_answers_in_its_tools_place_and_a_misspelt_one_runs_nothing(model_server):
    async with Site() as site:
        spec = {"tools": [{"name": "refund", "url": site.url, "method": "POST"}]}
        stubbed = ASK | {"stubs": {"refund": {"id": 7}}}
        result = await result_of(model_server, stubbed, call("refund"), "Done.", spec=spec)
        assert (result.status, model_server.requests[-1].results) == ("passed", ['{"id": 7}'])
        result = await result_of(model_server, ASK | {"stubs": {"refnud": "ok"}}, spec=spec)
        assert (result.status, len(model_server.requests)) == ("error", 2)
        assert "Did you mean 'refund'?" in result.detail
        assert site.requests == []


async def test_productions_model_runs_with_stages_tools(model_server):
    async with Site() as site, Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        tool = {"name": "look", "url": f"{site.url}/live", "stage": {"url": f"{site.url}/stage"}}
        spec = {"llm": {"prod": {"model": "big"}}, "tools": [tool]}
        bundle = bundle_of(spec, connection=model_server.connection())
        model_server.script(call("look"), "Done.")
        result = await run_case(bundle, "prod", cases_of(bundle.spec)[0], TrialContext(runner))
    assert (result.name, result.status, result.model) == ("answers", "passed", "test/big")
    assert (model_server.requests[0].model, site.requests[0].path) == ("big", "/stage")


@pytest.mark.parametrize(
    ("turn", "status"),
    [(DOWN, "error"), (Turn("180", finish="length"), "failed"), (Turn(finish="refusal"), "failed")],
)
async def test_an_outage_is_an_error_and_stopping_short_is_a_failure(model_server, turn, status):
    model_server.respond(lambda seen: turn)
    result = await result_of(model_server, ASK | {"expect_not_contains": "sorry"})
    assert result.status == status
    assert verdict_of(result) == "failed"


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (ASK, "passed"),
        (ASK | {"expect_contains": "hotel"}, "skipped"),  # which the echo would have passed
        (ASK | {"judge": "Is polite."}, "skipped"),
        (statistics_case(), "skipped"),
    ],
)
async def test_the_mock_proves_no_content(case, status):
    result = await result_of(None, case)
    assert (result.status, result.model) == (status, "mock")
    assert verdict_of(result) == "passed"


@pytest.mark.parametrize(
    ("turns", "min_pass", "status", "rate"),
    [
        (["yes"] * 4, None, "passed", 1),
        (["yes"] * 3 + ["no"], None, "failed", 0.75),
        (["yes"] * 3 + ["no"], 3, "passed", 0.75),
        (["yes"] * 3 + [Turn(status=400)], None, "error", 1),
        (["yes"] * 3 + [Turn(status=400)], 3, "passed", 1),
        (["yes", "no", "no", Turn(status=400)], 3, "failed", 1 / 3),
    ],
)
async def test_repeats(model_server, turns, min_pass, status, rate):
    case = ASK | {"expect_contains": "yes", "repeat": 4, "min_pass": min_pass}
    result = await result_of(model_server, case, *turns)
    assert (result.status, result.pass_rate, len(result.trials)) == (status, rate, 4)
    assert result.interval[0] < rate <= result.interval[1]
    assert result.detail.startswith(f"{turns.count('yes')} of 4 runs passed")


def test_another_repeat_keeps_the_share_that_must_pass():
    spec = bundle_of({"tests": [ASK | {"repeat": 5, "min_pass": 4}, ASK]}).spec
    assert [(c.repeat, c.min_pass) for c in cases_of(spec, repeat=12)] == [(12, 10), (12, None)]
    assert [case.name for case in cases_of(spec, ["CASE 2"])] == ["case 2"]


async def test_cases_run_together_up_to_the_limit_and_keep_their_order(model_server):
    hold = threading.Event()
    model_server.respond(lambda seen: Turn(seen.last, hold=hold))
    tests = [{"input": f"n{number}"} for number in range(7)]
    bundle = bundle_of({"tests": tests}, connection=model_server.connection())
    async with Runner(FakeHost()) as runner:
        running = asyncio.create_task(
            run_suites(
                [Suite(bundle, cases_of(bundle.spec))], "stage", TrialContext(runner), at_once=3
            )
        )
        await until(lambda: len(model_server.requests) == 3)
        hold.set()
        report = await running
    assert model_server.most_at_once == 3
    assert [result.trials[0].answer for result in report.results] == [t["input"] for t in tests]


async def test_a_sub_agents_calls_and_cost_count(model_server):
    turns = call("ask_sums", message="90*2"), call("calculator", expression="1"), say("1"), "180"
    case = ASK | {"expect_tools": ["ask_sums", "calculator"]}
    spec, agents = {"sub_agents": ["sums"]}, {"sums": CALCULATOR}
    result = await result_of(model_server, case, *turns, spec=spec, agents=agents)
    assert (result.status, result.usage.total_tokens) == ("passed", 60)
