"""A remote agent's stream, as the runtime's events."""

import asyncio
import json

import pytest
from starlette.responses import HTMLResponse, JSONResponse

from greenroom.models.messages import Text, ToolResult, UserMessage
from greenroom.models.model import ToolSpec
from greenroom.runtime.call import Call
from greenroom.runtime.served.runner import Runner
from tests.support.command import until
from tests.support.floods import sse
from tests.support.model_turns import call
from tests.support.remote_agents import STALL, PydanticAgent, event, run, text, tool
from tests.support.served import FakeHost, bundle_of

SECRET = "Bearer s3cr3t-of-the-vault-B"
KEYED = {"headers": {"Authorization": "secret://support"}}
PRICED = {"prices": {"input_per_mtok": 3, "output_per_mtok": 15}}
WEATHER = ToolSpec("weather", "Today's", {"type": "object", "properties": {"query": {}}})


async def test_text_tool_and_text_become_turns(ask, remote):
    thought = text("Hm.", id="r", family="REASONING_MESSAGE")
    look = tool("c1", "look", '{"a"', ": 1}", result="42")
    remote.script(run(*thought, *text("One moment."), *look, *text("It is ", "42.", id="m2")))
    answer = await ask(system="Be brief.")
    assert (answer.status, answer.text, answer.turns) == ("done", "It is 42.", 2)
    assert [message.role for message in answer.added] == ["assistant", "tool", "assistant"]
    assert ask.streamed("reasoning_delta") == "Hm."
    assert ask.events.of("tool_started")[0].call.arguments == '{"a": 1}'
    assert ask.events.of("tool_finished")[0].result.text == "42"
    sent = [(m["role"], m["content"]) for m in remote.requests[0].body["messages"]]
    assert sent == [("system", "Be brief."), ("user", "Hello")]


def chunk(delta, **fields):
    return event("TEXT_MESSAGE_CHUNK", delta=delta, **fields)


ONE, TWO = text("a", "b", id="1"), text("c", "d", id="2")
SNAPSHOT = event("MESSAGES_SNAPSHOT", messages=[{"id": "n", "role": "assistant", "content": "ab"}])


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (run(chunk("a", messageId="1"), chunk("b"), chunk("c", messageId="2")), "ab\n\nc"),
        (run(*(each for pair in zip(ONE, TWO, strict=True) for each in pair)), "ab\n\ncd"),
        (run(*text("", None, "ab", role=None), usage=None, outcome=None), "ab"),
        (run(event("STEP_STARTED"), event("NEW_IN_2"), {}, [1], b": ping\n\n", *ONE), "ab"),
        (run(*text("yours", id="u", role="user"), *ONE), "ab"),
        (run(*text("a\ud83d", "\ude00b")), "a😀b"),
        (run(SNAPSHOT), "ab"),
        (run(*ONE, SNAPSHOT), "ab"),
        (run(result="ab"), "ab"),
        ([*run(*ONE), *TWO, STALL], "ab"),
        ([*ONE, b'data: {"type":\r\ndata: "RUN_FINISHED"}'], "ab"),
    ],
)
async def test_each_way_of_sending_an_answer(ask, remote, events, expected):
    remote.script(events)
    answer = await ask()
    assert (answer.status, answer.text, ask.streamed()) == ("done", expected, expected)


HALF = [*text("So far"), *tool("c1", "look", "{}"), *text("more", id="m2")[:-1]]
ASKING = {"type": "interrupt", "interrupts": [{"id": "i", "reason": "r", "message": "May I?"}]}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (HALF, "no RUN_FINISHED"),
        ([*HALF, event("RUN_ERROR", message="out of cheese"), *run()], "out of cheese"),
        ([*HALF, b"data: {oops\n\n"], "cannot be read"),
        (run(*HALF, outcome=ASKING), "May I?"),
        (run(*HALF, outcome={"type": "cancelled"}), "cancelled"),
        (run(), "no answer"),
        (JSONResponse({"detail": "who are you"}, 401), "HTTP 401: who are you"),
        (HTMLResponse("<h1>Welcome</h1>"), "no AG-UI event (text/html)"),
    ],
)
async def test_a_failure_is_named_and_closes_what_was_open(ask, remote, answer, reason):
    remote.script(answer)
    answer = await ask()
    assert (answer.status, reason in answer.reason) == ("error", True), answer.reason


async def test_a_rate_limit_is_passed_on(ask, remote):
    remote.script(JSONResponse({}, 429, {"Retry-After": "7"}))
    answer = await ask()
    assert (answer.failure, answer.retry_after_s) == ("rate_limit", 7)


async def test_the_specs_time_limit_bounds_a_stream_that_has_begun(ask, remote, skip_ahead):
    remote.script([*HALF, STALL])
    running = asyncio.create_task(ask(spec={"timeout_s": 300}, timeout_s=600))
    await until(lambda: "more" in ask.streamed())
    skip_ahead(300)
    answer = await running
    assert (answer.status, "time limit of 300 s" in answer.reason) == ("error", True)
    await until(remote.requests[0].left.is_set)


async def test_text_streams_at_once_and_cancelling_hangs_up(ask, remote):
    remote.script([*HALF, STALL])
    running = asyncio.create_task(ask())
    await until(lambda: "more" in ask.streamed())
    running.cancel()
    await asyncio.wait([running])
    assert ask.events[-1].outcome.status == "cancelled"
    assert ask.events.of("tool_finished")[0].result.is_error
    await until(remote.requests[0].left.is_set)


def custom(name, **value):
    return event("CUSTOM", name=name, value=value)


HALF_OF_IT = {"inputTokens": 500, "outputTokens": 100}


@pytest.mark.parametrize(
    "events",
    [
        run(*ONE, usage=[HALF_OF_IT, HALF_OF_IT]),
        run(*ONE, result={"usage": {"input_tokens": 1000, "output_tokens": 200}}),
        run(*ONE, custom("hangar.usage", prompt_tokens=1000, completion_tokens=200)),
        run(*ONE, *[custom("usage", **HALF_OF_IT)] * 2, custom("other", **HALF_OF_IT)),
        run(*ONE, custom("usage", **HALF_OF_IT), usage={"inputTokens": 1000, "outputTokens": 200}),
        run(*ONE, usage=[HALF_OF_IT, HALF_OF_IT, {"inputTokens": -5, "outputTokens": 1e30}, 7]),
        [event("RUN_ERROR", message="late", usage=[HALF_OF_IT, HALF_OF_IT])],
    ],
)
async def test_usage_is_counted_once_and_priced(ask, remote, events):
    remote.script(events)
    usage = (await ask(spec=PRICED)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (1000, 200, 0.006)
    assert [each.usage for each in ask.events.of("usage")] == [usage]


async def test_the_cost_is_unknown_without_prices_or_counts(ask, remote):
    remote.script(run(*ONE, usage=[HALF_OF_IT]), run(*ONE))
    assert [(await ask(spec=spec)).usage.cost_usd for spec in ({}, PRICED)] == [None, None]


async def test_each_environment_has_its_address_and_headers(ask, remote):
    ask.host.secrets |= {"support": SECRET, "staging": "Bearer other"}
    stage = {"url": f"{remote.url}/stage", "headers": {"authorization": "secret://staging"}}
    await ask(spec=KEYED | {"stage": stage}, model_env="prod")
    await ask(spec=KEYED | {"stage": stage}, env="prod")
    sent = [(each.path, each.headers["authorization"]) for each in remote.requests]
    assert sent == [("/agui/stage", "Bearer other"), ("/agui", SECRET)]


async def test_a_secret_never_comes_back_wherever_it_is_cut(ask, remote):
    ask.host.secrets["support"] = SECRET
    for cut in range(len(SECRET) + 1):
        remote.script(run(*text("Got " + SECRET[:cut], SECRET[cut:], ". Bea")))
        assert (await ask(spec=KEYED)).text == ask.streamed() == "Got [secret]. Bea"
    remote.script(JSONResponse({"detail": f"bad key {SECRET}"}, 401))
    assert "bad key [secret]" in (await ask(spec=KEYED)).reason


async def test_a_private_address_needs_allow_host(ask, remote):
    async with Runner(FakeHost()) as ask.runner:
        assert "--allow-host" in (await ask()).reason
    assert remote.requests == []


async def test_a_mixed_round_waits_for_the_callers_tool_and_goes_on(ask, remote):
    signed = event("REASONING_ENCRYPTED_VALUE", entityId="r", encryptedValue="sealed")
    thought = [*text("Hm.", id="r", family="REASONING_MESSAGE"), signed]
    theirs = event("TOOL_CALL_CHUNK", toolCallId="c1", toolCallName="weather", delta='{"query":')
    more = event("TOOL_CALL_CHUNK", delta='"Rio"}')
    remote.script(run(*thought, theirs, more, *tool("c2", "look", result="42")))
    first = await ask(client_tools=[WEATHER])
    [pending] = first.pending
    assert (first.status, json.loads(pending.arguments)) == ("waiting", {"query": "Rio"})
    assert [each.call.name for each in ask.events.of("tool_started")] == ["look"]

    history = [UserMessage.of("Hello"), *first.added, ToolResult("c1", (Text("sunny"),))]
    assert (await ask(history, client_tools=[WEATHER])).text == "You said: sunny"
    _, reasoning, said, *results = remote.requests[1].body["messages"]
    assert reasoning["encryptedValue"] == "sealed"
    assert [each["id"] for each in said["toolCalls"]] == ["c1", "c2"]
    assert {each["toolCallId"]: each["content"] for each in results} == {"c1": "sunny", "c2": "42"}


async def test_its_subagents_are_tasks_and_stay_out_of_the_answer(ask, remote):
    sub = {"subagentRunId": "s"}
    started = event("SUBAGENT_STARTED", name="scout", **sub)
    remote.script(run(started, *text("found", **sub), event("SUBAGENT_FINISHED", **sub), *ONE))
    assert (await ask()).text == ask.streamed() == "ab"
    info = ask.events.of("task_updated")[-1].info
    assert (info.type, info.status, info.report) == ("scout", "done", "found")


async def test_it_works_as_a_sub_agent_whose_usage_rolls_up(ask, remote, model_server):
    far = {"far": {"remote": {"url": remote.url}}}
    bundle = bundle_of({"sub_agents": ["far"]}, connection=model_server.connection(), agents=far)
    model_server.script(call("ask_far", message="Find ana@example.com"), "Done")
    remote.script(lambda got: run(*text(f"Did: {got.said}"), usage=[HALF_OF_IT]))
    answer = await ask.runner.run(bundle, "stage", Call([UserMessage.of("Go")]))
    assert model_server.requests[-1].results == ["Did: Find ana@example.com"]
    assert ("ana@" in remote.requests[0].raw, answer.usage.input_tokens) == (False, 520)


async def test_an_agent_that_pydantic_ai_serves(ask):
    with PydanticAgent() as agent:
        ask.url = agent.url
        own = await ask("call look_up ana@example.com")
        assert own.text == ask.streamed() == "The tool said: ana@example.com is a customer"
        assert ask.events.of("tool_started")[0].call.name == "look_up"

        asked = UserMessage.of("call weather ana@example.com")
        first = await ask([asked], client_tools=[WEATHER])
        [pending] = first.pending
        assert json.loads(pending.arguments) == {"query": "ana@example.com"}
        history = [asked, *first.added, ToolResult(pending.id, (Text("sunny"),))]
        assert (await ask(history, client_tools=[WEATHER])).text == "The tool said: sunny"

        failed = await ask("fail")
        assert (failed.status, "reported an error" in failed.reason) == ("error", True)
        assert not any("ana@" in each.raw for each in agent.requests)


def started(id, parent):
    return event("SUBAGENT_STARTED", subagentRunId=str(id), parentSubagentRunId=str(parent))


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([text(id=str(n))[0] for n in range(101)], "more than 100 messages open"),
        ([sse(*text("a")) * 10_001], "more than 10,000 messages, calls and subagents"),
        ([started(n, n - 1) for n in range(21)], "more than 20 deep"),
    ],
)
async def test_a_run_past_a_limit_fails(ask, remote, events, reason):
    remote.script(run(*events))
    answer = await ask()
    assert answer.status == "error" and reason in answer.reason
