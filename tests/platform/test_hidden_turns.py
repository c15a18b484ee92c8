"""Client tools, and turns that mix them with the agent's own."""

from datetime import timedelta

import pytest

from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.gateway import ask, ask_streamed, user
from tests.support.model_server import Call, Turn, call

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
MIXED = Turn(
    "Looking.",
    [Call("read", {"path": "a"}, "theirs"), Call("calculator", {"expression": "6*7"}, "ours")],
    reasoning="Private thought.",
)


@pytest.fixture
def stage(platform, model_server):
    def staged(wire="chat", **llm):
        platform.connect(model_server, wire=wire)
        tools = [{"type": "builtin", "name": "calculator"}]
        platform.staged("coder", llm={"connection": "main", **llm}, tools=tools)
        return platform.openai("coder")

    return staged


def answered(messages, completion, result="file text"):
    """The conversation as a client sends it back."""
    [choice] = completion.choices
    assert choice.finish_reason == "tool_calls"
    [asked] = choice.message.tool_calls
    assert asked.function.name == "read"
    function = {"name": "read", "arguments": asked.function.arguments}
    calls = [{"id": asked.id, "type": "function", "function": function}]
    return [
        *messages,
        {"role": "assistant", "content": choice.message.content, "tool_calls": calls},
        {"role": "tool", "tool_call_id": asked.id, "content": result},
    ]


@pytest.mark.parametrize(
    ("wire", "send"), [("chat", ask), ("messages", ask_streamed), ("responses", ask_streamed)]
)
def test_another_replica_goes_on_from_a_mixed_round(
    platform, start, stage, model_server, wire, send
):
    model_server.validate = True
    model_server.script(call("calculator", expression="1+1"), MIXED, call("read"), "Done.")
    messages = answered([user("Go")], send(stage(wire), [user("Go")], tools=TOOLS))
    assert "Private" not in str(platform.sql(tables.records.select()))
    with start(token=platform.token) as replica:
        client = replica.openai("coder")
        messages = answered(messages, send(client, messages, tools=TOOLS), "more text")
        assert send(client, messages, tools=TOOLS).choices[0].message.content == "Done."
    *_, third, last = model_server.requests
    assert third.results == ["2", "file text", "42"]
    assert last.results == ["2", "file text", "42", "more text"]
    assert b"Private thought." in last.raw and b'"theirs"' in last.raw


def test_a_round_that_a_caller_repeats_is_put_back_once(stage, model_server):
    model_server.script(MIXED, "Done.")
    client = stage()
    messages = answered([user("Go")], ask(client, "Go", tools=TOOLS))
    ask(client, messages * 3, tools=TOOLS)
    assert model_server.requests[1].raw.count(b'"42"') == 1


def test_a_round_with_nothing_hidden_is_not_stored(platform, stage, model_server):
    model_server.script(call("read", path="a"), "Done.")
    client = stage()
    ask(client, answered([user("Go")], ask(client, "Go", tools=TOOLS)), tools=TOOLS)
    assert model_server.requests[1].results == ["file text"]
    assert not platform.sql(tables.logs.select())


def test_a_round_is_only_its_callers_and_only_until_it_expires(platform, stage, model_server):
    model_server.script(MIXED, "Other key.", "Expired.", MIXED)
    client = stage()
    messages = answered([user("Go")], ask(client, "Go", tools=TOOLS))
    ask(platform.key("invoke").openai("coder"), messages, tools=TOOLS)
    [kept] = platform.sql(tables.logs.select())
    assert round((kept.expires_at - kept.created_at) / timedelta(hours=1)) == 24
    platform.sql(tables.logs.update().values(expires_at=now()))
    ask(client, messages, tools=TOOLS)
    assert [seen.results for seen in model_server.requests[1:]] == [["file text"]] * 2
    ask(client, "Go", tools=TOOLS)
    platform.run(sweep(platform.core.database))
    assert len(platform.sql(tables.logs.select())) == 1


def test_after_a_deploy_a_round_keeps_its_results_and_loses_its_reasoning(
    platform, stage, model_server
):
    model_server.script(MIXED, "Done.")
    client = stage("messages")
    messages = answered([user("Go")], ask(client, "Go", tools=TOOLS))
    platform.patch("/agents/coder", {"instructions": "New"})
    platform.deploy("coder")
    ask(client, messages, tools=TOOLS)
    assert model_server.requests[1].results == ["file text", "42"]
    assert b"Private thought." not in model_server.requests[1].raw


def test_client_tools_are_left_out_when_the_spec_or_the_caller_says_so(
    platform, stage, model_server
):
    model_server.script("One.", "Two.")
    client = stage()
    ask(client, tools=TOOLS, tool_choice="none")
    platform.patch("/agents/coder", {"llm": {"client_tools": False}})
    platform.deploy("coder")
    ask(client, tools=TOOLS)
    assert [seen.tools for seen in model_server.requests] == [["calculator"]] * 2
