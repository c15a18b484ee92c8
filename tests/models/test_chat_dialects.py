"""Chat Completions as other servers speak it."""

import json

import pytest
from pydantic import TypeAdapter

from greenroom.models.messages import AssistantMessage
from greenroom.models.model import Retry
from tests.support.model_calls import HELLO, answered, ask
from tests.support.model_server import Turn


@pytest.fixture
def wire():
    return "chat"


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def stream(*chunks):
    return Turn(events=[*chunks, chunk("stop"), b"data: [DONE]\n\n"])


async def test_geminis_extra_content_is_sent_back_after_a_resume(client, server, model):
    extra = {"google": {"thought_signature": "c2lnbmVk"}}
    server.script(stream(piece('{"path":"a"}', "Read", id="", extra_content=extra)), "Ok", "Ok")
    saved = TypeAdapter(AssistantMessage)
    first = saved.validate_json(saved.dump_json((await ask(model)).message))
    assert [(c.name, c.arguments) for c in first.calls] == [("Read", '{"path":"a"}')]
    await ask(model, HELLO, *answered(first))
    await ask(client.model(server.connection(), "other"), HELLO, *answered(first))
    own, other = (seen.body["messages"][2]["tool_calls"][0] for seen in server.requests[1:])
    assert own["extra_content"] == extra
    assert "extra_content" not in other


A, B = '{"path": "a"}', '{"path": "b"}'
TWO_CALLS = {
    "all at index 0": [piece(A, "Read", index=0, id="x"), piece(B, "Read", index=0, id="y")],
    "index 0 and no ids": [piece(A, "Read", index=0), piece(B, "Read", index=0, id="")],
    "neither index nor id": [piece(A[:4], "Read"), piece(A[4:]), piece(B, "Read")],
    "one id for both": [piece(A, "Read", index=0, id="x"), piece(B, "Read", index=0, id="x")],
    "objects for arguments": [piece(json.loads(a), "Read", index=n) for n, a in enumerate((A, B))],
    "interleaved": [
        piece(A[:4], "Read", index=0, id="x"),
        piece(B[:4], "Read", index=1, id="y"),
        piece(A[4:], index=0),
        piece(B[4:], index=1),
    ],
    "name and id in every piece": [
        *(piece(part, "Read", index=0, id="x") for part in (A[:4], A[4:], "")),
        piece(B, "Read", index=1, id="y"),
    ],
    "a new id in every piece": [
        piece(A[:4], "Read", index=0, id="x"),
        piece(A[4:], "", index=0, id="z"),
        piece(B, "Read", index=1, id="y"),
    ],
    "a name in pieces": [
        *(piece("", half, index=0) for half in ("Re", "ad")),
        piece(A, index=0),
        piece(B, "Read", index=1),
    ],
}


@pytest.mark.parametrize("shape", TWO_CALLS)
async def test_parallel_calls_are_told_apart(server, model, shape):
    server.script(stream(*TWO_CALLS[shape]), "Ok")
    first = (await ask(model)).message
    assert [(c.name, c.arguments) for c in first.calls] == [("Read", A), ("Read", B)]
    assert len({c.id for c in first.calls}) == 2
    await ask(model, HELLO, *answered(first))
    sent = server.requests[1].body["messages"][2]["tool_calls"]
    assert [c["function"]["arguments"] for c in sent] == [A, B]


@pytest.mark.parametrize("second", ["Read", "List"])
async def test_calls_without_arguments_or_ids_are_told_apart(server, model, second):
    server.script(stream(piece({}, "Read"), piece({}, second)))
    assert [c.name for c in (await ask(model)).message.calls] == ["Read", second]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_in_the_field_it_came_in(server, model, field):
    server.script(stream(chunk(**{field: "hm"}, content="Hi")), "Ok")
    first = await ask(model)
    assert (first.shown("reasoning"), first.shown()) == ("hm", "Hi")
    await ask(model, HELLO, first.message, HELLO)
    assert server.requests[1].body["messages"][2] == {
        "role": "assistant",
        "content": "Hi",
        field: "hm",
    }


async def test_openrouters_reasoning_details_go_back_whole(server, model):
    head = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "a"}, {"text": "b"}, {"text": "", "signature": "sig"}]
    chunks = [chunk(reasoning=p["text"], reasoning_details=[head | p]) for p in pieces]
    server.script(stream(*chunks, piece("{}", "Read")), "Ok")
    await ask(model, HELLO, *answered((await ask(model)).message))
    sent = server.requests[1].body["messages"][2]["reasoning_details"]
    assert sent == [head | {"text": "ab", "signature": "sig"}]


async def test_null_fields_and_empty_choices_are_accepted(server, model):
    nulls = chunk(content=None, tool_calls=None, refusal=None, reasoning=None) | {"usage": None}
    server.script(
        stream({"choices": []}, nulls, {"choices": [{"delta": None}]}, chunk(content="A"))
    )
    streamed = await ask(model)
    assert len(streamed.items) == 2 and streamed.message.text == "A"


async def test_a_refusal_is_shown_and_named(server, model):
    server.script(stream(chunk(refusal="I can't")))
    streamed = await ask(model)
    assert (streamed.shown(), streamed.reply.finish) == ("I can't", "refusal")


@pytest.mark.parametrize("ending", [chunk("stop"), b"data: [DONE]"])
async def test_either_ending_completes_an_answer_and_missing_usage_is_estimated(
    server, model, ending
):
    server.script(Turn(events=[chunk(content="Good day"), ending]))
    streamed = await ask(model)
    assert streamed.message.text == "Good day" and not streamed.of(Retry)
    assert streamed.reply.usage.input_tokens > 20 and streamed.reply.usage.output_tokens > 0


async def test_deepseeks_cache_hits_are_counted(server, model):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 8}
    server.script(stream(chunk(content="A") | {"usage": usage}))
    assert (await ask(model)).reply.usage.cache_read_tokens == 8


async def test_a_server_that_does_not_stream_is_understood(server, model):
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    server.script(Turn(events=[json.dumps(whole, indent=2).encode()]))
    assert (await ask(model)).shown() == "Hi"
