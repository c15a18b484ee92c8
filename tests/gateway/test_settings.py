"""What real clients send beside their messages."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import openai
import pytest

from tests.support.command import wait_until
from tests.support.gateway import ask, user
from tests.support.model_server import WIRES, Turn, call

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("save", "other")]
CALCULATOR = [{"type": "builtin", "name": "calculator"}]


def post(platform, slug="faq", **body):
    url = f"{platform.gateway(slug)}/v1/chat/completions"
    content = json.dumps({"messages": [user("Hi")], **body})
    return platform.http.post(url, content=content, headers=platform.headers)


def test_a_caller_lowers_the_output_limit_and_cannot_raise_it(platform, model_server):
    platform.staged("faq", llm={"connection": "main"}, execution={"max_output_tokens": 500})
    for asked, sent in [(20, 20), (9000, 500), (-1, 500), (None, 500)]:
        for field in ("max_tokens", "max_completion_tokens"):
            model_server.script("Hi.")
            assert "x-greenroom-ignored" not in post(platform, **{field: asked}).headers
            assert model_server.requests[-1].body["max_tokens"] == sent


def test_a_limit_that_leaves_no_text_is_not_the_agents_failure(faq, model_server):
    model_server.script(Turn("", finish="length"))
    [choice] = ask(faq, max_tokens=1).choices
    assert (choice.message.content, choice.finish_reason) == (None, "length")


def test_a_format_is_asked_of_the_agent_and_not_of_its_sub_agents(platform, model_server):
    platform.staged("helper", llm={"connection": "main"})
    platform.staged("faq", llm={"connection": "main"}, sub_agents=["helper"])
    model_server.script(call("ask_helper", message="Limit?"), "180.", '{"limit": 180}')
    schema = {"type": "object", "properties": {"limit": {"type": "number"}}}
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    post(platform, response_format=shape, max_tokens=99)
    _, helper, last = (request.body for request in model_server.requests)
    assert last["response_format"]["json_schema"]["schema"] == schema
    assert not {"response_format", "max_tokens"} & helper.keys()


def test_any_object_and_a_malformed_schema_are_left_to_the_provider(platform, faq, model_server):
    odd = {"type": "object", "additionalProperties": False, "required": 5}
    for shape in ({"type": "json_object"}, {"type": "json_schema", "json_schema": {"schema": odd}}):
        model_server.script("{}")
        assert post(platform, response_format=shape).status_code == 200
        assert "nothing but JSON" in model_server.requests[-1].system
        assert model_server.requests[-1].body["response_format"]["type"] == shape["type"]


@pytest.mark.parametrize("wire", WIRES)
def test_a_forced_tool_is_called_after_the_agents_own(platform, model_server, wire):
    platform.connect(model_server, name="wired", wire=wire)
    platform.staged("faq", llm={"connection": "wired"}, tools=CALCULATOR)
    model_server.script(call("calculator", expression="6*7"), call("save", total=42))
    answer = ask(platform.openai("faq"), tools=TOOLS, tool_choice=TOOLS[0])
    assert answer.choices[0].message.tool_calls[0].function.name == "save"
    for seen in model_server.requests:
        assert seen.body["tool_choice"] == ({"type": "any"} if wire == "messages" else "required")
        assert b'"other"' not in seen.raw


def test_forcing_a_tool_that_was_not_sent_is_refused(faq):
    for options in ({"tool_choice": "required"}, {"tools": TOOLS[1:], "tool_choice": TOOLS[0]}):
        with pytest.raises(openai.BadRequestError, match="not in `tools`"):
            ask(faq, **options)
    with pytest.raises(openai.BadRequestError, match="tool_choice: must be none, auto, required"):
        ask(faq, tool_choice="any")


def test_what_is_ignored_is_named_and_defaults_are_not(platform, model_server):
    platform.staged("faq", llm={"connection": "main", "temperature": 0.2, "client_tools": False})
    model_server.script("Hi.", "Hi.")
    usual = {"temperature": 0.2, "top_p": 1, "presence_penalty": 0, "stop": [], "user": "u"}
    assert "x-greenroom-ignored" not in post(platform, **usual).headers
    odd = {"temperature": 0, "stop": ["a"], "tools": TOOLS, "tool_choice": "required", "a\nb": 1}
    answer = post(platform, stream=True, **odd)
    assert answer.headers["x-greenroom-ignored"] == "stop, temperature, tool_choice, tools"
    assert "tool_choice" not in model_server.requests[-1].body
    wait_until(lambda: len(platform.get("/runs")) == 2)
    notice = platform.get(f"/runs/{answer.headers['x-request-id']}")["steps"][0]
    assert notice["name"].endswith("ignores: stop, temperature, tool_choice, tools.")


def test_what_is_ignored_is_named_at_any_depth_and_in_the_query(platform, model_server):
    platform.staged("faq", llm={"connection": "main"}, permissions={"mode": "read-only"})
    model_server.script("Hi.")
    tools = [{"type": "function", "function": {"name": "read_file", "strict": True}}, TOOLS[0]]
    answer = platform.openai("faq").chat.completions.with_raw_response.create(
        model="faq",
        messages=[user("Hi") | {"name": "customer-17"}],
        tools=tools,
        metadata={"session": "s1"},
        store=True,
        extra_query={"version": "1"},
    )
    named = "?version, messages.name, metadata, store, tools.function.strict, tools.save"
    assert answer.headers["x-greenroom-ignored"] == named
    run = {"threadId": "t", "runId": "r", "messages": [user("Hi") | {"id": "m"}], "state": {"a": 1}}
    answer = platform.http.post(
        f"{platform.gateway('faq')}/agui", json=run, headers=platform.headers
    )
    assert answer.headers["x-greenroom-ignored"] == "state"


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrows_the_tools(faq, model_server, mode):
    model_server.script(call("save"))
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": TOOLS[:1]}}
    ask(faq, tools=TOOLS, tool_choice=allowed)
    [seen] = model_server.requests
    assert (seen.tools, seen.body.get("tool_choice", "auto")) == (["calculator", "save"], mode)


def test_an_agent_with_no_model_of_ours_names_all_that_it_ignores(platform):
    platform.staged("echo")
    answer = post(platform, "echo", max_tokens=5, response_format={"type": "json_object"})
    assert answer.headers["x-greenroom-ignored"] == "max_tokens, response_format"


def test_a_history_as_other_models_and_clients_left_it_is_taken(platform, faq, model_server):
    calls = [{"id": "1", "function": {"name": "save", "arguments": a}} for a in ({"a": 1}, None)]
    thought = [{"type": "thinking", "thinking": "Hmm."}]
    results = [{"role": "tool", "tool_call_id": "1", "content": text} for text in "xy"]
    said = {"role": "assistant", "content": thought, "tool_calls": calls}
    model_server.script("Hi.")
    answer = post(platform, messages=[user("Hi"), said, *results, user("😀 cut \ud83d")])
    assert answer.status_code == 200
    [seen] = model_server.requests
    assert seen.last == "😀 cut \ufffd"
    sent = seen.body["messages"]
    assert [c["function"]["arguments"] for c in sent[2]["tool_calls"]] == ['{"a": 1}', "{}"]
    assert [c["id"] for c in sent[2]["tool_calls"]] == [m["tool_call_id"] for m in sent[3:5]]


def test_system_text_alone_is_the_message(faq, model_server):
    model_server.script("Hotels")
    ask(faq, [{"role": "system", "content": "Title this."}])
    assert model_server.requests[0].last == "Title this."


def test_a_client_that_is_still_sending_reads_why_it_is_refused(platform, monkeypatch):
    monkeypatch.setattr("greenroom.server.bodies.LINGER_S", 60)
    url = f"{platform.gateway('faq')}/v1/chat/completions"
    with pytest.raises(HTTPError) as refused:
        urlopen(Request(url, b" " * (40 << 20), platform.headers))
    with refused.value:
        assert refused.value.status == 413


def test_a_bare_post_takes_the_defaults_and_a_bare_put_changes_nothing(platform, faq):
    url = f"{platform.url}/api/agents/faq"
    assert platform.http.post(f"{url}/deploy", headers=platform.headers).json()["env"] == "stage"
    assert platform.http.put(f"{url}/spec", headers=platform.headers).status_code == 422
