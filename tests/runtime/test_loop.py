import asyncio
import threading

import pytest

from greenroom.models.client import ModelClient
from greenroom.models.messages import (
    AssistantMessage,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.models.model import ToolSpec
from greenroom.runtime.loop import Setup, run_loop
from greenroom.runtime.thread import Thread
from greenroom.runtime.toolbox import Toolbox
from greenroom.sandbox.local import LocalWorkspace
from greenroom.tools.tool import Tool, ToolError, ToolOutput
from greenroom.tools.workspace.shell import shell_tools
from tests.support.command import until
from tests.support.events import Events
from tests.support.model_server import WIRES, Call, Turn, call
from tests.support.permissions import unlimited
from tests.support.sessions import calls


class Function(Tool):
    def __init__(self, name, function, lane=None, concurrent=False):
        self.name, self.function, self.lane, self.concurrent = name, function, lane, concurrent

    @property
    def spec(self):
        return ToolSpec(self.name, "For tests", {"type": "object", "properties": {}})

    def parse(self, arguments):
        return arguments

    async def run(self, args, context):
        return ToolOutput(await self.function(**args))


async def echo(text="", times=1):
    return text * times


async def fail(why="no"):
    raise ToolError(why)


@pytest.fixture
async def loop(model_server):
    async with ModelClient() as client:

        def start(*tools, wire="chat", history=(), parallel=True, timeout_s=None, **fields):
            events = Events()
            thread = Thread(events.append, [*history, UserMessage.of("go")])
            tools = [Function("echo", echo), Function("fail", fail), *tools]
            model = client.model(model_server.connection(wire))
            toolbox = Toolbox(tools, unlimited(), parallel=parallel)
            setup = Setup(name="a", model=model, system="s", toolbox=toolbox, **fields)
            running = asyncio.create_task(run_loop(setup, thread, timeout_s))
            return running, thread, events

        yield start


def assert_paired(messages):
    """Every call is followed by exactly its own result, and no result stands alone."""
    expected = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.call_id == expected.pop(0)
        else:
            assert not expected
            expected = [c.id for c in message.calls] if message.role == "assistant" else []
    assert not expected


async def test_a_run_is_one_ordered_stream_of_events(loop, model_server):
    model_server.script(call("echo", text="hi"), Turn(["a", "b"]))
    running, _, events = loop()
    outcome = await running
    assert (outcome.status, outcome.text, outcome.turns) == ("done", "ab", 2)
    assert outcome.usage.total_tokens == 30
    assert [event.type for event in events] == [
        *("run_started", "message", "usage", "tool_started", "tool_finished"),
        *("text_delta", "text_delta", "message", "usage", "run_finished"),
    ]


async def test_calls_overlap_and_results_keep_call_order(loop, model_server):
    second_ran = asyncio.Event()

    async def first():
        await second_ran.wait()
        return "1"

    async def second():
        second_ran.set()
        return "2"

    model_server.script(calls(Call("first"), Call("second")), "done")
    running, _, events = loop(Function("first", first), Function("second", second))
    await running
    assert [event.name for event in events.of("tool_finished")] == ["second", "first"]
    assert model_server.requests[1].results == ["1", "2"]


@pytest.mark.parametrize(
    ("parallel", "expected"),
    [(True, "r+ r+ r- r- w+ w- r+ r-"), (False, "r+ r- r+ r- w+ w- r+ r-")],
)
async def test_a_write_waits_for_the_reads_before_it(loop, model_server, parallel, expected):
    log = []

    def tool(name, concurrent):
        async def function():
            log.append(f"{name}+")
            await asyncio.sleep(0.01)
            log.append(f"{name}-")
            return name

        return Function(name, function, "files", concurrent)

    model_server.script(calls(*map(Call, "rrwr")), "done")
    await loop(tool("r", True), tool("w", False), parallel=parallel)[0]
    assert " ".join(log) == expected


@pytest.mark.parametrize(
    ("turn", "says"),
    [
        (Turn(calls=[Call("echo", '{"text": "cu')], finish="length"), "cut off"),
        (calls(Call("echo", "{oops")), "not JSON"),
        (calls(Call("echo", "[1]")), "JSON object"),
        (call("nothing"), "Your tools: echo, fail"),
        (call("echo", wrong=1), "echo failed (TypeError"),
    ],
)
async def test_a_bad_call_is_an_error_for_the_model(loop, model_server, turn, says):
    model_server.script(turn, "sorry")
    assert (await loop()[0]).status == "done"
    (result,) = model_server.requests[1].results
    assert result.startswith("Error: ") and says in result


@pytest.mark.parametrize("texts", ["a", "ab"])
async def test_calls_that_only_repeat_their_results_end_the_run(loop, model_server, texts):
    model_server.respond(lambda seen: call("echo", text=texts[seen.turn % len(texts)]))
    outcome = await loop()[0]
    assert (outcome.status, outcome.turns) == ("error", len(texts) + 10)
    assert "repeated its calls 10 times with the same results" in outcome.reason


async def test_the_same_call_goes_on_while_its_result_changes(loop, model_server):
    async def count():
        return str(len(model_server.requests))

    model_server.respond(lambda seen: call("count") if seen.turn < 20 else Turn("done"))
    assert (await loop(Function("count", count))[0]).status == "done"


@pytest.mark.parametrize(
    "poll", [call("BashOutput", bash_id="bash_1"), call("Bash", command="sleep 0")]
)
async def test_polling_is_no_repeat_while_a_background_command_runs(
    loop, model_server, tmp_path, poll
):
    start, kill = (
        call("Bash", command="sleep 100", background=True),
        call("KillShell", shell_id="bash_1"),
    )
    model_server.respond(lambda seen: {0: start, 20: kill}.get(seen.turn, poll))
    async with LocalWorkspace(tmp_path) as workspace:
        outcome = await loop(*shell_tools(workspace))[0]
    assert outcome.status == "error" and outcome.turns in (31, 32)


async def test_the_same_failing_call_ends_the_run(loop, model_server):
    model_server.respond(lambda seen: call("fail", why="no such file"))
    outcome = await loop()[0]
    assert (outcome.status, outcome.turns) == ("error", 3)
    assert "the same fail call failed 3 times: Error: no such file" in outcome.reason


async def test_a_failure_that_repeats_between_fixes_is_not_being_stuck(loop, model_server):
    model_server.script(*[call("fail"), call("echo")] * 4, "fixed")
    assert (await loop()[0]).status == "done"


async def test_empty_answers_end_the_run_and_stay_out_of_the_history(loop, model_server):
    model_server.respond(lambda seen: Turn(" "))
    running, thread, _ = loop()
    outcome = await running
    assert (outcome.status, outcome.reason) == ("error", "the model gave 3 empty answers in a row")
    assert {message.role for message in thread.messages} == {"user"}


async def test_a_paused_turn_goes_on_and_a_refusal_does_not(loop, model_server):
    model_server.script(Turn("so far", finish="pause"), Turn("no", finish="refusal"))
    outcome = await loop(wire="messages")[0]
    assert (outcome.status, outcome.turns) == ("error", 2)
    assert "refused" in outcome.reason


async def test_an_answer_cut_off_is_not_a_success(loop, model_server):
    model_server.script(Turn("half an", finish="length"))
    outcome = await loop()[0]
    assert (outcome.status, outcome.text) == ("limit", "half an")


async def test_max_turns_keeps_the_work_so_far(loop, model_server):
    model_server.respond(lambda seen: Turn(f"step {seen.turn}", [Call("echo")]))
    running, thread, _ = loop(max_turns=2)
    outcome = await running
    assert (outcome.status, outcome.text, len(model_server.requests)) == ("limit", "step 1", 2)
    assert_paired(thread.messages)


async def test_wrapping_up_runs_no_more_tools(loop, model_server):
    model_server.respond(lambda seen: Turn("words", [Call("echo")]))
    running, _, events = loop(max_turns=1, wrap_up=True)
    assert (await running).status == "done"
    assert len(events.of("tool_started")) == 1


async def test_a_client_tool_ends_the_run_after_the_agents_own(loop, model_server):
    model_server.script(calls(Call("theirs"), Call("echo", {"text": "x"})))
    running, thread, _ = loop(client_tools=[ToolSpec("theirs", "", {"type": "object"})])
    outcome = await running
    assert (outcome.status, [c.name for c in outcome.pending]) == ("waiting", ["theirs"])
    assert thread.messages[-1].text == "x"


async def test_mail_reaches_the_model_at_its_next_step(loop, model_server):
    hold = threading.Event()
    model_server.script(Turn("first", hold=hold), "second")
    running, thread, _ = loop()
    await until(lambda: model_server.requests)
    thread.send(UserMessage.of("and this"))
    hold.set()
    assert (await running).text == "second"
    assert model_server.requests[1].last == "and this"


async def test_cancelling_between_parallel_results_leaves_one_for_each_call(loop, model_server):
    model_server.script(calls(Call("hang"), Call("echo", {"text": "kept"})))
    running, thread, events = loop(Function("hang", asyncio.Event().wait))
    await until(lambda: events.of("tool_finished"))
    running.cancel()
    await asyncio.wait([running])
    assert_paired(thread.messages)
    assert [m.is_error for m in thread.messages[-2:]] == [True, False]
    assert [event.outcome.status for event in events.of("run_finished")] == ["cancelled"]


async def test_a_halt_keeps_the_words_already_streamed(loop, model_server):
    model_server.script(Turn(["half ", "way"], then="stall"))
    running, thread, events = loop()
    await until(lambda: events.of("text_delta"))
    thread.halt("limit", "enough")
    outcome = await running
    assert (outcome.status, outcome.reason, outcome.text) == ("limit", "enough", "half ")
    await until(lambda: model_server.requests[0].abandoned)


async def test_a_dropped_stream_doubles_no_text_and_no_call(loop, model_server):
    turn = {"text": ["one ", "two"], "calls": [Call("echo")]}
    model_server.script(Turn(**turn, then="drop"), Turn(**turn), "done")
    running, thread, events = loop()
    await running
    assert len(events.of("retrying")) == len(events.of("tool_started")) == 1
    assert thread.messages[1].text == "one two"


async def test_a_result_larger_than_the_window_is_capped(loop, model_server):
    model_server.script(call("echo", text="x", times=5_000_000), "done")
    await loop()[0]
    (result,) = model_server.requests[1].results
    assert len(result) < 31_000 and "characters cut" in result


def summarising(turns):
    def respond(seen):
        return Turn("SUMMARY") if seen.system.startswith("Summarise") else turns(seen)

    return respond


async def test_old_results_shrink_before_anything_is_summarised(loop, model_server):
    big = Turn(calls=[Call("echo", {"text": "x", "times": 12_000})], usage=(0, 0))
    model_server.script(big, big, big, big, "done")
    running, thread, events = loop(context_budget=10_000)
    await running
    assert len(events.of("history_replaced")) == 1 and len(model_server.requests) == 5
    assert [len(text) < 500 for text in model_server.requests[-1].results] == [1, 1, 1, 0]
    assert_paired(thread.messages)


@pytest.mark.parametrize("wire", WIRES)
async def test_a_summary_keeps_the_request_pairs_and_no_reasoning(loop, model_server, wire):
    model_server.validate = True
    steps = iter(range(8))
    step = Turn("word " * 800, [Call("echo"), Call("echo")], reasoning="hmm", usage=(0, 0))
    model_server.respond(summarising(lambda _: Turn("end") if next(steps, None) is None else step))
    running, _, events = loop(wire=wire, context_budget=4_000)
    assert (await running).text == "end"
    for event in events.of("history_replaced"):
        assert_paired(event.messages)
        assert not any(isinstance(p, Reasoning) for m in event.messages for p in m.parts)
        summary, request = event.messages[:2]
        assert summary.text.endswith("SUMMARY") and request.text == "go"
    assert len(events.of("history_replaced")) > 1


async def test_compaction_never_loops_on_what_cannot_shrink(loop, model_server):
    huge = lambda seen: Turn(calls=[Call("echo")], usage=(50_000, 5))  # noqa: E731
    model_server.respond(summarising(huge))
    await loop(context_budget=1_000, max_turns=12)[0]
    assert len(model_server.requests) <= 13


async def test_an_overflow_is_compacted_once_and_then_reported(loop, model_server):
    too_long = Turn(status=400, error="This model's maximum context length is 8192 tokens")
    model_server.respond(summarising(lambda seen: too_long))
    history = [UserMessage.of("old"), AssistantMessage((Text("word " * 5000),))]
    outcome = await loop(history=history, context_budget=100_000)[0]
    assert (outcome.status, outcome.failure) == ("error", "context_overflow")
    assert [seen.system[:9] for seen in model_server.requests] == ["s", "Summarise", "s"]


@pytest.mark.parametrize("wire", WIRES)
async def test_the_calls_of_a_refused_answer_do_not_run(loop, model_server, wire):
    model_server.script(Turn("I will", [Call("echo")], finish="refusal"))
    running, thread, _ = loop(wire=wire)
    assert (await running).reason == "the model refused to answer"
    assert [message.text for message in thread.messages] == ["go", "I will"]
    assert not thread.messages[-1].calls


async def test_a_refusal_comes_with_its_explanation(loop, model_server):
    stop = {"stop_reason": "refusal", "stop_details": {"explanation": "Flagged as malware."}}
    model_server.script(Turn(events=[{"type": "message_delta", "delta": stop}]))
    outcome = await loop(wire="messages")[0]
    assert outcome.reason == "the model refused to answer: Flagged as malware."


async def test_a_call_left_in_the_text_is_asked_for_again(loop, model_server):
    leaked = "I will.\n<function=echo>\n</function>"
    model_server.script(leaked, call("echo", text="hi"), "done", leaked, leaked, leaked)
    assert (await loop()[0]).text == "done"
    assert "the call to echo was written as text" in model_server.requests[1].last
    outcome = await loop()[0]
    assert (outcome.status, outcome.turns) == ("error", 3)


async def test_a_refusal_is_not_taken_for_a_summary(loop, model_server):
    history = [UserMessage.of("Plan it"), AssistantMessage((Text("word " * 4000),))]
    model_server.script(Turn("I cannot help", finish="refusal"), "done")
    running, thread, events = loop(history=history, context_budget=2_000)
    await running
    assert thread.messages[:2] == history
    assert "could not be summarised: the model refused" in events.notices


@pytest.mark.parametrize("parallel", [True, False])
async def test_other_callers_run_between_slow_checks_of_arguments(monkeypatch, parallel):
    monkeypatch.setattr("greenroom.runtime.toolbox._PAUSE_AFTER_S", -1)
    order = []

    class Refusing(Function):
        def parse(self, arguments):
            order.append("check")
            asyncio.get_running_loop().call_soon(order.append, "other")
            raise ToolError("no")

    toolbox = Toolbox([Refusing("echo", echo)], unlimited(), parallel=parallel)
    made = [ToolCall(str(n), "echo", "{}") for n in range(3)]
    results = await toolbox.run(made, Thread(lambda event: None))
    assert [result.text for result in results] == ["Error: no"] * 3
    assert order == ["check", "other"] * 3


async def test_a_turn_runs_a_bounded_number_of_calls_and_few_at_once_in_a_lane(monkeypatch):
    monkeypatch.setattr("greenroom.runtime.toolbox.MOST_CALLS", 21)
    running = []

    async def count():
        running.append(1)
        await asyncio.sleep(0)
        seen = len(running)
        running.pop()
        return str(seen)

    toolbox = Toolbox([Function("count", count, "lane", concurrent=True)], unlimited())
    made = [ToolCall(str(n), "count", "{}" if n else "[" * 100_000) for n in range(22)]
    deep, *ran, refused = await toolbox.run(made, Thread(lambda event: None))
    assert max(int(result.text) for result in ran) <= 8
    assert "not JSON" in deep.text and "only its first 21 calls" in refused.text
