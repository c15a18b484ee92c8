"""`v1/messages`, through the official client, and `v1/models` in both vendors' shapes."""

import anthropic
import openai
import pytest
from anthropic.types import Message, ModelInfo, RawMessageStreamEvent
from pydantic import BaseModel

from tests.support.gateway import anthropic_client, checked_events, user
from tests.support.jobs import refunder
from tests.support.model_server import Call, Turn, call

SAVE = {"name": "save", "input_schema": {"type": "object"}}
USUAL = {"model": "faq", "max_tokens": 99}


class Total(BaseModel):
    total: int


@pytest.fixture
def client(platform, faq):
    return anthropic_client(platform, "faq")


def ask(client, messages="Hello", **options):
    messages = [user(messages)] if isinstance(messages, str) else messages
    made = client.messages.create(messages=messages, **USUAL, **options)
    return made if options.get("stream") else Message.model_validate(made.to_dict(), strict=True)


def streamed(api, **body):
    path, body = "/gw-stage/faq/v1/messages", {"messages": [user("Go")], **USUAL, **body}
    return checked_events(api, path, RawMessageStreamEvent, **body)


def test_a_whole_answer_with_all_that_a_request_may_hold(platform, client, model_server):
    model_server.script(Turn('{"total": 42}', usage=(10, 5), cached=(4, 0)))
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "AA=="}
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBO"}},
        {"type": "document", "title": "a.pdf", "source": pdf},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "6*7"}},
    ]
    raw = client.beta.messages.with_raw_response.create(
        **USUAL,
        system=[{"type": "text", "text": "In euros.", "cache_control": {"type": "ephemeral"}}],
        messages=[user(blocks)],
        output_config={"format": {"type": "json_schema", "schema": Total.model_json_schema()}},
        tools=[{"type": "web_search_20250305", "name": "web_search"}],
        stop_sequences=["END"],
        metadata={"user_id": "customer-17"},
    )
    made, [seen] = raw.parse(), model_server.requests
    assert (made.content[0].text, made.stop_reason) == ('{"total": 42}', "end_turn")
    assert (made.usage.input_tokens, made.usage.cache_read_input_tokens) == (6, 4)
    ignored = "stop_sequences, system.cache_control, tools.web_search_20250305"
    assert raw.headers["x-greenroom-ignored"] == ignored
    assert "In euros." in seen.system
    assert b"data:image/png;base64,iVBO" in seen.raw
    assert "[Attached: a.pdf]\n\n6*7" in seen.user_texts[0]
    assert (seen.body["max_tokens"], seen.body["response_format"]["type"]) == (99, "json_schema")
    platform.run(platform.core.meter.flush())
    run = platform.get(f"/runs/{raw.headers['request-id']}")
    assert (run["channel"], run["user"]) == ("messages", "customer-17")
    counted = client.messages.count_tokens(model="faq", messages=[user("word " * 400)])
    assert counted.input_tokens > 500

    model_server.script(Turn("Cut", finish="length"), call("save"))
    assert ask(client).stop_reason == "max_tokens"
    other = SAVE | {"name": "other"}
    forced = ask(client, tools=[SAVE, other], tool_choice={"type": "tool", "name": "save"})
    assert (forced.stop_reason, forced.content[0].name) == ("tool_use", "save")
    assert model_server.requests[-1].tools == ["calculator", "save"]
    assert model_server.requests[-1].body["tool_choice"] == "required"


def test_a_tool_may_have_a_longer_name_than_the_model_takes(client, model_server):
    name = "mcp__" + "a" * 123
    model_server.respond(lambda seen: call(seen.tools[-1]))
    assert ask(client, tools=[SAVE | {"name": name}]).content[0].name == name
    assert len(model_server.requests[-1].tools[-1]) == 64


def test_a_stream_with_tools_goes_on_with_the_turns_that_it_hid(platform, client, model_server):
    own = Turn("Let me see.", [Call("calculator", {"expression": "6*7"})], reasoning="Hmm.")
    model_server.script(*[own, Turn("Saving it.", [Call("save", {"total": 42})])] * 2, "Saved.")
    starts = [
        e["content_block"]["type"] for e in streamed(platform, tools=[SAVE]) if "content_block" in e
    ]
    assert starts == ["text", "tool_use"]

    options = {"tools": [SAVE], "thinking": {"type": "adaptive"}}
    with client.messages.stream(messages=[user("Go")], **USUAL, **options) as stream:
        thought, said, saving = (made := stream.get_final_message()).content
    assert (thought.thinking, said.text) == ("Hmm.", "Let me see.\n\nSaving it.")
    assert (saving.input, made.stop_reason) == ({"total": 42}, "tool_use")
    assert (made.usage.input_tokens, made.usage.output_tokens) == (20, 10)

    result = {"type": "tool_result", "tool_use_id": saving.id, "content": "ok"}
    history = [user("Go"), {"role": "assistant", "content": made.content}]
    history += (
        user([result, {"type": "text", "text": "On."}]),
        {"role": "system", "content": "Late."},
    )
    assert ask(client, history, **options).content[0].text == "Saved."
    seen = model_server.requests[-1]
    assert (seen.results, seen.system) == (["42", "ok"], model_server.requests[0].system)
    assert seen.last.endswith("Late.")


def test_a_call_that_waits_says_so(platform, shop, model_server):
    platform.staged("faq", **refunder(shop))
    client = anthropic_client(platform, "faq")
    model_server.script(*[Turn("Let me see.", [Call("refund", {"amount": 5})])] * 3)
    whole, events = ask(client), streamed(platform)
    parsed = client.messages.parse(messages=[user("Go")], output_format=Total, **USUAL)
    fields = [whole.greenroom, events[-2]["greenroom"], parsed.greenroom]
    assert fields == [{"job": a["job"], "status": "waiting"} for a in platform.get("/approvals")]
    assert (whole.content[0].text[:10], whole.stop_reason) == ("This waits", "end_turn")
    assert events[-4]["delta"]["text"].startswith("\n\nThis waits")
    assert (parsed.parsed_output, parsed.stop_details.explanation[:10]) == (None, "This waits")


def test_errors_before_a_stream_and_within_one(platform, client, model_server):
    def refusal(client, *arguments, **options):
        with pytest.raises(anthropic.APIStatusError) as refused:
            list(ask(client, *arguments, **options))
        assert refused.value.body["type"] == "error"
        return refused.value.status_code, *refused.value.body["error"].values()

    stranger = anthropic_client(platform.with_token("gr_unknown"), "faq")
    assert refusal(stranger)[:2] == (401, "authentication_error")
    assert refusal(anthropic_client(platform, "nobody"))[:2] == (404, "not_found_error")
    stray = user([{"type": "tool_result", "tool_use_id": "a"}])
    assert "messages[0].content[0].tool_use_id" in refusal(client, [stray])[2]
    assert refusal(client, stream=True)[:2] == (502, "api_error")
    model_server.script(Turn("One two", then="drop"))
    assert refusal(client, stream=True)[:2] == (200, "api_error")
    model_server.respond(lambda seen: Turn(status=400, error="maximum context length exceeded"))
    assert refusal(client)[2].startswith("prompt is too long")


def test_agents_are_models_to_both_clients(platform, faq):
    for slug in ("billing", "desk"):
        platform.staged(slug)
    for slug in ("billing", "desk", "faq"):
        platform.promote(slug)
    client = anthropic_client(platform)
    listed = [ModelInfo.model_validate(m.to_dict()).id for m in client.models.list(limit=2)]
    assert listed == ["billing", "desk", "faq"]
    assert client.models.retrieve("desk").display_name == "desk"
    assert platform.openai().models.retrieve("desk").id == "desk"
    assert faq.models.retrieve("any").id == "faq"
    with pytest.raises(openai.NotFoundError, match="no agent"):
        platform.openai().models.retrieve("nobody")
    with pytest.raises(anthropic.PermissionDeniedError, match="permission_error"):
        anthropic_client(platform.key("invoke", agents=["faq"])).models.retrieve("desk")
