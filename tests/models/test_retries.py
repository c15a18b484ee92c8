import asyncio
import json
import socket
import threading
import time
from email.utils import formatdate

import pytest

from greenroom.errors import ConfigError
from greenroom.models.client import ModelClient
from greenroom.models.failures import AttemptFailed, http_failure
from greenroom.models.model import Delta, ModelError, Options, Reply, Request, Retry
from greenroom.models.reply_stream import ReplyStream
from greenroom.models.retries import RetryPolicy
from greenroom.models.wires.chat_reader import ChatReader
from tests.support.command import wait_until
from tests.support.model_calls import HELLO, Ledger, ask
from tests.support.model_server import Call, Turn

FAULTS = {
    "429": Turn(status=429),
    "500": Turn(status=500),
    "529": Turn(status=529),
    "a drop": Turn("Half an answer", then="drop"),
    "an early end": Turn("Half an answer", then="end"),
    "an error event": Turn("Half an answer", then="error"),
    "a drop inside a call": Turn(calls=[Call("Write", {"path": "a"})], then="drop"),
    "an event that is not JSON": Turn(events=[b"data: {oops\n\n"]),
    "an event of the wrong shape": Turn(events=[b"data: [1]\n\n"]),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_passing_fault_is_retried_and_nothing_is_doubled(server, model, fault):
    server.script(FAULTS[fault], Turn("The answer", [Call("Read")]))
    streamed = await ask(model)
    assert len(streamed.of(Retry)) == len(streamed.of(Reply)) == 1
    assert streamed.shown() == streamed.message.text == "The answer"
    assert [call.name for call in streamed.message.calls] == ["Read"]
    assert server.requests[0].raw == server.requests[1].raw


@pytest.mark.parametrize("fault", FAULTS)
async def test_retries_are_bounded(server, model, fault):
    server.respond(lambda seen: FAULTS[fault])
    with pytest.raises(ModelError, match=r"test/scripted failed after 3 attempts: \w+") as raised:
        await ask(model)
    assert raised.value.kind == ("rate_limit" if fault == "429" else "unavailable")
    assert len(server.requests) == 3


@pytest.mark.parametrize("stall", [Turn("Half an answer", then="stall"), Turn(delay_s=600)])
async def test_a_stalled_stream_is_given_up(model_server, stall):
    model_server.respond(lambda seen: stall)
    async with ModelClient(RetryPolicy(retries=1, first_delay_s=0, stall_s=0.2)) as client:
        with pytest.raises(ModelError, match=r"after 2 attempts: nothing came for 0\.2 s"):
            await ask(client.model(model_server.connection()))


async def test_only_a_wait_for_the_model_counts_as_a_stall(model_server, skip_ahead):
    model_server.script(Turn("one two three four", gate=(gate := threading.Semaphore(1))))
    async with ModelClient(RetryPolicy(retries=0, stall_s=100)) as client:
        async for item in client.model(model_server.connection()).stream(Request("", [HELLO])):
            if isinstance(item, Delta):
                skip_ahead(150)  # The reader is slow.
                await asyncio.sleep(0.01)
                gate.release()
    assert item.message.text == "one two three four"


async def test_text_that_cannot_be_taken_back_is_never_repeated(server, model):
    server.script(Turn(status=503), Turn("a b", reasoning="hm", then="error", after=0))
    server.script(Turn("Half an answer", then="error"))
    texts = []
    with pytest.raises(ModelError, match="scripted failure"):
        async for item in model.stream(Request("", [HELLO], options=Options(restartable=False))):
            if isinstance(item, Delta) and item.kind == "text":
                texts.append(item.text)
    assert texts == ["Half"]


async def test_retry_after_sets_the_delay(server, model, waits):
    server.script(Turn(status=429, headers={"Retry-After": "30"}), "Ok")
    assert (await ask(model)).of(Retry) == [Retry("HTTP 429: scripted failure", 30, "rate_limit")]
    assert waits == [30]


async def test_a_long_retry_after_is_reported_and_not_waited_for(server, model):
    server.script(Turn(status=429, headers={"Retry-After": "3600"}))
    with pytest.raises(ModelError, match="Try again in 3600 s") as raised:
        await ask(model)
    assert (raised.value.kind, raised.value.retry_after_s) == ("rate_limit", 3600)


def test_every_form_of_retry_after_is_read(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    given = [formatdate(1e9 + 30, usegmt=True), "2", "-1", "soon", "nan", "x GMT"]
    read = [http_failure(429, {"retry-after": text}, b"").retry_after_s for text in given]
    assert read == [30, 2, 0, None, None, None]
    assert http_failure(429, {"retry-after-ms": "250"}, b"").retry_after_s == 0.25


def test_delays_grow():
    delays = [RetryPolicy().delay(AttemptFailed("dropped"), spent) for spent in range(5)]
    assert delays[:4] == sorted(set(delays[:4])) and delays[4] is None


@pytest.mark.parametrize(
    ("status", "error", "said"),
    [
        (401, "Bad key", "Check the connection's API key"),
        (404, "No such model", "Check the model's name"),
        (400, "Malformed", "HTTP 400: Malformed"),
        (429, {"error": {"code": "insufficient_quota", "message": "Pay up"}}, "Pay up"),
    ],
)
async def test_a_lasting_fault_is_not_retried(server, model, status, error, said):
    server.script(Turn(status=status, error=error))
    with pytest.raises(ModelError, match=said) as raised:
        await ask(model)
    assert raised.value.kind == ("quota" if status == 429 else "refused")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Turn(status=400, error={"error": {"code": "context_length_exceeded", "message": "Big"}}),
        Turn(status=400, error="prompt is too long: 210000 tokens > 200000 maximum"),
        Turn(status=400, error="input length and `max_tokens` exceed context limit"),
        Turn(status=500, error="the request exceeds the available context size"),
        Turn(status=400, error="The input token count (9) exceeds the maximum allowed (8)"),
        Turn(status=413),
        Turn("a", then="error", after=0, error="Your input exceeds the context window"),
    ],
)
async def test_an_overflow_is_named_so_that_the_loop_can_compact(server, model, fault):
    server.script(fault)
    with pytest.raises(ModelError) as raised:
        await ask(model)
    assert raised.value.kind == "context_overflow" and len(server.requests) == 1


async def test_a_failed_response_is_an_error(client, server):
    failed = {"error": {"code": "invalid_prompt", "message": "Flagged"}}
    server.script(Turn(events=[{"type": "response.failed", "response": failed}]))
    with pytest.raises(ModelError, match="failed: Flagged"):
        await ask(client.model(server.connection("responses")))


async def test_a_web_page_is_not_taken_for_an_answer(server, model):
    server.script(Turn(events=[b"<html>\n<h1>Sign in</h1></html>"]))
    with pytest.raises(ModelError, match=r"not a model's stream\. Check the connection's base URL"):
        await ask(model)


async def test_a_server_that_is_down_is_named(client, server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"cannot connect to {host}"):
            await ask(client.model(server.connection(base_url=f"http://{host}/v1")))


@pytest.mark.parametrize("leave", ["close", "cancel"])
async def test_leaving_a_stream_hangs_up(server, model, leave):
    server.script(Turn("Half an answer", then="stall"))
    stream = model.stream(Request("", [HELLO]))
    await anext(stream)
    if leave == "close":
        await stream.aclose()
    else:
        waiting = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        waiting.cancel()
    await asyncio.to_thread(wait_until, lambda: server.requests[0].abandoned)


def test_the_retry_policy_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "0")
    monkeypatch.setenv("GREENROOM_MODEL_STALL_S", "900")
    assert RetryPolicy.from_environment() == RetryPolicy(retries=0, stall_s=900)
    monkeypatch.setenv("GREENROOM_MODEL_STALL_S", "soon")
    with pytest.raises(ConfigError, match="GREENROOM_MODEL_STALL_S must be a number"):
        RetryPolicy.from_environment()


def _text_delta(text):
    return {"choices": [{"delta": {"content": text}}]}


def _arguments_delta(text):
    return {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": text}}]}}]}


def _frame(event):
    return b"data: " + json.dumps(event).encode() + b"\n\n"


@pytest.mark.parametrize("progress", [_text_delta("a"), _arguments_delta("{")])
@pytest.mark.parametrize(
    "nothing",
    [b": still here\n\n", *map(_frame, ({"type": "ping"}, _text_delta(""), _arguments_delta("")))],
)
def test_only_progress_holds_a_stream_open(monkeypatch, progress, nothing):
    answer = ReplyStream(ChatReader(), idle_s=10)
    for now, chunk in (
        (1, nothing),
        (9, _frame(progress)),
        (15, nothing),
        (18, nothing),
        (26, nothing),
    ):
        assert not answer.ended
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda now=now: now)
            answer.feed(chunk)
    with pytest.raises(AttemptFailed, match="only keep-alives came for 10 s"):
        answer.reply(Request("", [HELLO]), "test/scripted")


@pytest.mark.parametrize("kind", ["text", "reasoning", "call"])
async def test_an_endless_answer_is_ended_paid_for_and_not_retried(
    client, model_server, wire, kind
):
    endless, payer = "a" * 4_100_000, Ledger()
    turn = Turn(calls=[Call("Read", endless)]) if kind == "call" else Turn(**{kind: endless})
    model_server.script(turn)
    with pytest.raises(ModelError, match="passed the limit of 4,000,000 characters"):
        await ask(client.model(model_server.connection(wire)), payer=payer)
    assert len(model_server.requests) == 1 and payer.spent[0].output_tokens > 1_000_000


async def test_a_stream_that_drops_inside_a_call_is_paid_for(server, model):
    payer = Ledger()
    server.script(Turn(calls=[Call("Read", {"path": "a" * 8000})], then="drop"), "Ok")
    await ask(model, payer=payer)
    [usage] = payer.spent
    assert usage.input_tokens > 0 and usage.output_tokens >= 1000


async def test_an_answer_that_the_provider_takes_back_is_paid_for_and_asked_again(client, server):
    block = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"path": 1}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}},
    ]
    server.script(Turn(events=events), "Ok")
    streamed = await ask(client.model(server.connection("messages")), payer=(payer := Ledger()))
    assert not streamed.message.calls and len(payer.spent) == 1
    assert [retry.kind for retry in streamed.of(Retry)] == ["refused"]  # which is not an outage
