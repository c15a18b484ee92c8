"""`llm.fallback` and `fallbackModel`: who answers when a provider cannot."""

import json

import pytest

import greenroom
from greenroom import folders
from greenroom.models.messages import AssistantMessage, Text, UserMessage
from greenroom.models.model import BudgetError, ToolSpec
from greenroom.models.wrappers import FIRST_REST_S
from greenroom.runtime.call import OutputOptions
from tests.support.model_server import ModelServer, Turn, call, say
from tests.support.platform import PlatformServer
from tests.support.sessions import run

DOWN = Turn(status=503)
SPENT = Turn(status=429, error={"error": {"message": "No credit", "code": "insufficient_quota"}})
LIMITED = Turn(status=429, headers={"Retry-After": "40"})
SPEC = {"llm": {"fallback": [{"connection": "spare"}]}}


@pytest.fixture
def spare():
    with ModelServer() as server:
        server.respond(lambda seen: say("from the spare"))
        yield server


@pytest.fixture
def now():
    return [0.0]


@pytest.fixture
def bundle(served, spare, now, monkeypatch):
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "4")
    served.runner.services.models.clock = lambda: now[0]
    prices = {"price_in_per_mtok": 1_000, "price_out_per_mtok": 0}
    return served.bundle(SPEC, connections=[spare.connection("messages", name="spare", **prices)])


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(DOWN, "is not available"), (SPENT, "has spent its quota"), (LIMITED, "is at its rate limit")],
)
async def test_the_fallback_answers_and_only_the_first_calls_meet_the_failure(
    served, bundle, model_server, failure, cause
):
    model_server.respond(lambda seen: failure)
    for _ in range(100):
        served.events.clear()
        answer = await served(bundle)
        assert (answer.text, answer.model) == ("from the spare", "spare/scripted")
    assert len(model_server.requests) == (2 if failure is DOWN else 1)
    assert [(each.model, each.usage.cost_usd) for each in served.events.of("usage")] == [
        ("spare/scripted", pytest.approx(0.01))
    ]
    said = [each.text for each in served.events.of("notice")]
    assert said == [f"test/scripted {cause}, so spare/scripted answered."]


async def test_one_call_tries_again_after_a_rest_that_grows(served, bundle, model_server, now):
    model_server.script(SPENT, DOWN, "back", "still here")
    answers = []
    for now[0] in (0, FIRST_REST_S, FIRST_REST_S * 2, FIRST_REST_S * 3, FIRST_REST_S * 3):
        answers.append(((await served(bundle)).text, len(model_server.requests)))
    spare = "from the spare"
    assert answers == [(spare, 1), (spare, 2), (spare, 2), ("back", 3), ("still here", 4)]


async def test_it_takes_over_in_the_middle_of_a_run(served, spare, model_server):
    spec = SPEC | {"tools": [{"type": "builtin", "name": "calculator"}]}
    model_server.script(call("calculator", expression="6*7"), DOWN)
    await served(served.bundle(spec, connections=[spare.connection("messages", name="spare")]))
    assert spare.requests[0].results == ["42"]


async def test_a_refused_request_is_no_reason_to_change_the_model(
    served, bundle, model_server, spare
):
    model_server.script(Turn(status=401), "fine")
    assert [(await served(bundle)).status for _ in range(2)] == ["error", "done"]
    assert spare.requests == []


async def test_a_broken_fallback_costs_the_first_model_no_retry(
    served, bundle, model_server, spare
):
    spare.respond(lambda seen: Turn(status=401))
    model_server.script(DOWN, "fine")
    assert (await served(bundle)).text == "fine"


@pytest.mark.parametrize(
    "failure", [DOWN, Turn(status=400, error="Cannot fetch https://example.com/spend_limit.png")]
)
async def test_one_callers_failure_moves_nobody_else(served, bundle, model_server, failure):
    model_server.script(failure, "fine")
    await served(bundle)
    assert (await served(bundle)).text == "fine"


async def test_an_outage_at_one_address_is_none_at_another_of_the_same_name(
    served, bundle, model_server, spare
):
    with ModelServer() as dead:
        dead.respond(lambda seen: SPENT)
        connections = [spare.connection(name="spare")]
        await served(served.bundle(SPEC, connection=dead.connection(), connections=connections))
    model_server.script("fine")
    assert (await served(bundle)).text == "fine"


async def test_a_light_model_that_is_down_is_passed_by_too(served, spare, model_server):
    model_server.respond(lambda seen: DOWN)
    spec = SPEC | {"execution": {"light_model": "small"}}
    bundle = served.bundle(spec, connections=[spare.connection(name="spare")])
    assert {(await served(bundle)).text for _ in range(10)} == {"from the spare"}
    assert [seen.model for seen in model_server.requests] == ["small", "scripted"] * 2


async def test_a_conversation_is_compacted_for_a_fallback_with_a_smaller_window(
    served, spare, model_server
):
    too_long = Turn(status=400, error="context_length_exceeded")
    spare.respond(lambda seen: too_long if len(seen.raw) > 32_000 else say("from the spare"))
    model_server.respond(lambda seen: DOWN)
    words = "word " * 800
    talk = [UserMessage.of(words), AssistantMessage((Text(words),))] * 30 + [UserMessage.of("Hi")]
    small = spare.connection(name="spare", context_window=8000)
    assert (await served(served.bundle(SPEC, connections=[small]), talk)).text == "from the spare"


async def test_a_refusal_of_two_parameters_together_takes_neither_from_other_agents(
    served, model_server
):
    refusal = Turn(
        status=400, error="Thinking may not be enabled when tool_choice forces tool use."
    )
    model_server.respond(
        lambda seen: refusal if {"thinking", "tool_choice"} <= seen.body.keys() else call("f")
    )
    asked = {"client_tools": [ToolSpec("f", "", {})], "output": OutputOptions(must_call_tool=True)}
    for execution in ({"effort": "high"}, {}):
        bundle = served.bundle(
            {"execution": execution}, connection=model_server.connection("messages")
        )
        assert (await served(bundle, **asked)).status == "waiting"
    assert model_server.requests[-1].body["tool_choice"] == {"type": "any"}


async def test_a_spent_budget_is_no_outage(served, spare, model_server):
    class Budget:
        async def approve(self, model, priced):
            raise BudgetError("The budget is spent.", "rate_limit")

    served.options["open_budget"] = lambda agent, caller, user: Budget() if caller else None
    bundle = served.bundle(SPEC, connections=[spare.connection(name="spare")])
    model_server.script("fine")
    assert (await served(bundle, caller="poor")).reason == "The budget is spent."
    assert (await served(bundle)).text == "fine"


@pytest.mark.parametrize(("restartable", "text"), [(True, "from the spare"), (False, "")])
async def test_words_that_cannot_be_taken_back_are_not_doubled(
    served, bundle, model_server, restartable, text
):
    model_server.script(Turn(text="half an answer", then="drop"))
    assert (await served(bundle, restartable=restartable)).text == text
    assert len(served.events.of("retrying")) == restartable


async def test_when_all_fail_each_is_named_and_the_first_to_recover_answers(
    served, bundle, model_server, spare
):
    model_server.respond(lambda seen: LIMITED)
    spare.script(SPENT)
    failed = await served(bundle)
    assert "test/scripted" in failed.reason and "No credit" in failed.reason
    assert (await served(bundle)).text == "from the spare"


async def test_the_terminal_falls_back_by_its_settings(repo, model, spare):
    connection = {"protocol": "openai", "base_url": spare.url, "model": "scripted"}
    settings = {"connections": {"spare": connection}, "fallbackModel": ["nowhere/m", "spare"]}
    folders.config_dir().mkdir(parents=True)
    (folders.config_dir() / "settings.json").write_text(json.dumps(settings))
    model.respond(lambda seen: DOWN)
    session = await run(repo.path)
    assert (session.outcome.model, session.model.id) == ("spare/scripted", "openai/scripted")
    assert "nowhere/m is left out" in session.events.of("notice")[0].text

    repo.agent("a", tests=[{"input": "Hi"}], model="openai/scripted", spec=SPEC)
    model.respond(lambda seen: SPENT)
    report = await greenroom.run_tests("a", workspace=repo.path)
    assert [(each.model, each.status) for each in report.results] == [
        ("openai/scripted", "error"),
        ("spare/scripted", "passed"),
    ]


async def test_an_untrusted_project_cannot_send_the_work_to_another_provider(
    repo, model, spare, monkeypatch
):
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "0")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", spare.root)
    repo.write(".agents/settings.json", json.dumps({"fallbackModel": "anthropic/scripted"}))
    model.respond(lambda seen: DOWN)
    assert (await run(repo.path)).outcome.status == "error"
    assert (await run(repo.path, trust=True)).outcome.text == "from the spare"


def test_the_gate_tests_each_model_by_itself_and_usage_goes_to_the_one_that_answered(
    tmp_path, model_server, spare
):
    model_server.respond(lambda seen: say("from the first"))
    llm = {"connection": "main", **SPEC["llm"]}
    with PlatformServer(tmp_path / "data") as platform:
        platform.connect(model_server)
        platform.connect(spare, "spare")
        platform.agent("faq", llm=llm, tests=[{"input": "Hi", "expect_contains": "first"}])
        refused = platform.post("/agents/faq/ship", {}, status=409)
        assert "case 1 (fallback 1: spare)" in json.dumps(refused)

        platform.patch("/agents/faq", {"tests": [{"input": "Hi", "expect_contains": "from"}]})
        model_server.script(SPENT)
        platform.post("/agents/faq/ship", {}, status=409)  # The spare did not stand in for it.
        platform.post("/agents/faq/ship", {})

        model_server.respond(lambda seen: DOWN)
        assert platform.chat("faq", "Hi", "prod")["usage"]["model"] == "spare/scripted"
        usage = platform.get("/usage", params={"by": "model", "env": "prod"})
        assert [(row["group"], row["tokens_in"]) for row in usage] == [("spare/scripted", 10)]
