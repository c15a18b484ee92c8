"""A stream or a schema of any shape takes bounded time and memory. See also tests/bounds/."""

import asyncio
import json
from itertools import repeat

import pytest

from greenroom.models.calls import parse_arguments, settle_calls
from greenroom.models.connection import Connection
from greenroom.models.encoding import EventParser
from greenroom.models.failures import AttemptFailed
from greenroom.models.messages import ToolCall
from greenroom.models.model import ModelError, Request, ToolSpec
from greenroom.models.reply_stream import ReplyStream
from greenroom.models.schemas import PlainSchema
from greenroom.models.wires.chat_reader import ChatReader
from greenroom.models.wires.messages import MessagesReader
from greenroom.models.wires.responses import ResponsesReader
from tests.support.floods import Answer, flooding, sse
from tests.support.model_calls import HELLO, ask
from tests.support.model_server import say

STOP = {"choices": [{"finish_reason": "stop"}]}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def reply_to(reader, *chunks):
    stream = ReplyStream(reader(), 60)
    for chunk in (*chunks, b""):
        if not stream.ended:
            stream.feed(chunk)
    return stream.reply(Request("", [HELLO]), "m")


@pytest.mark.parametrize(
    ("chunks", "fault"),
    [
        ([b"data: [\n", *[b"data: " + b" " * 2**20 + b"\n"] * 17], "larger than 16 MiB"),
        ([b"data: [", b"[]," * 250_000 + b"1]\n"], "more than 250,000 values"),
        ([b"data: [\n", b"data: " + b"[]," * 250_000 + b"1]\n\n"], "more than 250,000 values"),
        ([b"data: " + b"[" * 500 + b"]" * 500 + b"\n\n"], "not JSON"),
        ([b"data: " + b"[" * 50_000 + b"\n\n"], "not JSON"),
    ],
    ids=["lines", "values", "values in lines", "deep", "deeper"],
)
def test_an_event_past_a_limit_is_refused(chunks, fault):
    parser = EventParser()
    with pytest.raises(ValueError, match=fault):
        for chunk in chunks:
            parser.feed(chunk)


@pytest.mark.parametrize(
    ("reader", "event"),
    [
        (ChatReader, lambda n, junk: delta(reasoning_details=[{"index": n, "junk": junk}])),
        (ChatReader, lambda n, junk: delta(reasoning_details=[{"type": "t", f"{n}": junk}])),
        (ChatReader, lambda n, junk: delta(tool_calls=[{"index": n, "extra_content": junk}])),
        (ResponsesReader, lambda n, junk: {"type": "response.output_item.done", "item": [junk]}),
        (
            MessagesReader,
            lambda n, junk: {"type": "content_block_start", "index": n, "content_block": {0: junk}},
        ),
    ],
)
def test_what_is_kept_of_an_answer_beside_its_text_is_limited(reader, event):
    with pytest.raises(AttemptFailed, match="limit of 16 MiB of parts"):
        reply_to(reader, *(sse(event(n, "x" * 2**20)) for n in range(17)))


def test_an_answer_has_at_most_ten_thousand_parts():
    calls = [{"index": n, "function": {"name": "a"}} for n in range(10_001)]
    with pytest.raises(AttemptFailed, match="limit of 10,000 parts"):
        reply_to(ChatReader, sse(delta(tool_calls=calls), STOP))


def test_a_name_in_every_piece_does_not_make_each_piece_parse_the_call(monkeypatch):
    parsed = []
    monkeypatch.setattr("greenroom.models.wires.chat_reader.parse_arguments", parsed.append)
    pieces = ['{"a": "', *["{}"] * 1000, '"}']
    events = [delta(tool_calls=[{"function": {"name": "a", "arguments": p}}]) for p in pieces]
    (call,) = reply_to(ChatReader, sse(*events, STOP)).message.calls
    assert call.arguments == "".join(pieces) and len(parsed) == 100


@pytest.mark.parametrize("count", [10**30, 1e308, -1])
def test_a_count_or_a_cost_that_cannot_be_true_is_ignored(count):
    usage = {"prompt_tokens": count, "completion_tokens": count, "cost": count}
    stream = ReplyStream(ChatReader(), 60)
    stream.feed(sse(delta(content="Hi"), STOP | {"usage": usage}))
    reply = stream.reply(Request("", [HELLO]), "m")
    assert reply.estimated and reply.usage.total_tokens < 100 and stream.cost_usd is None
    start = {"type": "message_start", "message": {"usage": {"input_tokens": count}}}
    assert reply_to(MessagesReader, sse(start, {"type": "message_stop"})).usage.input_tokens < 100


def test_arguments_with_too_many_values_are_not_parsed():
    assert parse_arguments(json.dumps({"a": [[]] * 250_000})) is None
    assert parse_arguments(json.dumps({"a": "[]," * 250_000}))


def test_a_schema_that_doubles_at_each_level_does_not_double_the_decoding():
    both = [{"properties": {"a": {"$ref": "#"}}} for _ in range(2)]
    tool = ToolSpec("t", "", {"anyOf": both, "properties": {"b": {"type": "array"}}})
    call = ToolCall("1", "t", '{"a":' * 100 + '{"b": "[1]"}' + "}" * 100)
    (settled,) = settle_calls([call], Request("", [HELLO], [tool]), False)
    assert '{"b": [1]}' in settled.arguments


def test_references_cannot_make_a_plain_schema_vast():
    large = {"type": "string", "enum": [f"value {n}" for n in range(1000)]}
    fields = {f"f{n}": {"$ref": "#/$defs/large"} for n in range(1000)}
    plain = PlainSchema(schema := {"properties": fields, "$defs": {"large": large}})
    assert plain.lossy and len(json.dumps(plain.schema)) < 60 * len(json.dumps(schema))


async def test_a_tool_with_a_vast_schema_is_left_out(client, server):
    server.script(say("Hi"))
    vast = ToolSpec("vast", "", {"type": "object", "description": "x" * 2**19})
    await ask(client.model(server.connection("chat")), tools=[vast, ToolSpec("small", "", {})])
    assert list(server.requests[0].tools) == ["small"]


async def test_other_tasks_run_while_a_compressed_answer_is_unpacked(client):
    chunks = [*[b":" + b" " * 2**20 + b"\n"] * 32, sse(delta(content="Hi"), STOP)]
    with flooding(lambda body: Answer(chunks, gzip=True)) as url:
        asking = asyncio.create_task(ask(client.model(Connection("c", "openai", url, model="m"))))
        turns = 0
        while not asking.done():
            await asyncio.sleep(0)
            turns += 1
    assert asking.result().shown() == "Hi" and turns > 500


async def test_a_list_of_models_that_never_ends_is_refused(client):
    with (
        flooding(lambda body: Answer(repeat(b" " * 2**20), "application/json")) as url,
        pytest.raises(ModelError, match="limit of 16 MiB"),
    ):
        await client.list_models(Connection("c", "openai", url))
