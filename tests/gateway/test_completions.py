import json
import threading
from http.client import HTTPConnection

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from greenroom.server.gateway import exchange, relay
from tests.support.command import wait_until
from tests.support.gateway import ask, text_of, user
from tests.support.model_server import WIRES, Call, Turn, call

PNG = "data:image/png;base64,iVBORw0KGgo="


def post(platform, **body):
    url = f"{platform.gateway('faq')}/v1/chat/completions"
    body = {"messages": [user("Hello")], **body}
    return platform.http.stream("POST", url, json=body, headers=platform.headers)


def test_a_whole_answer_has_the_final_text_and_the_usage_of_every_step(faq, model_server):
    model_server.script(call("calculator", expression="6*7"), "It is 42.")
    answer = ask(faq, [{"role": "system", "content": "In French."}, user("6*7?")])
    ChatCompletion.model_validate(answer.to_dict())
    [choice] = answer.choices
    assert (choice.message.content, choice.finish_reason) == ("It is 42.", "stop")
    assert choice.message.tool_calls is None
    assert (answer.model, answer.usage.model) == ("faq", "main/scripted")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (20, 10)
    seen = model_server.requests[1]
    assert seen.results == ["42"]
    assert seen.system.index("Be brief.") < seen.system.index("In French.")


@pytest.mark.parametrize("wire", WIRES)
def test_each_token_arrives_before_the_model_writes_the_next(
    platform, faq, model_server, wire, monkeypatch
):
    monkeypatch.setattr(relay, "TICK_S", 3600)  # or the timer would send a token that was held
    platform.connect(model_server, wire=wire)
    platform.deploy("faq")
    tokens, gate = ["Un", " café", "\n", "☕"], threading.Semaphore(1)
    model_server.script(call("calculator", expression="6*7"), Turn(tokens, gate=gate))
    stream = ask(faq, stream=True)
    for token in tokens:
        assert next(stream).choices[0].delta.content == token
        gate.release()
    assert [chunk.choices[0].finish_reason for chunk in stream] == ["stop"]


def test_a_stream_is_in_openais_shape(platform, faq, model_server):
    thinking = Turn("Let me see.", [Call("calculator", {"expression": "1+1"})], reasoning="Hm.")
    model_server.script(thinking, "Two.")
    with post(platform, stream=True, stream_options={"include_usage": True}) as response:
        *frames, done = [line.removeprefix("data: ") for line in response.iter_lines() if line]
    assert response.headers["content-type"].startswith("text/event-stream")
    assert done == "[DONE]"
    chunks = [ChatCompletionChunk.model_validate_json(frame) for frame in frames]
    first = chunks[0].choices[0].delta
    assert (first.role, first.reasoning_content) == ("assistant", "Hm.")
    assert text_of(chunks) == "Let me see.\n\nTwo."
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], 30)
    assert {chunk.id for chunk in chunks} == {response.headers["x-request-id"]}
    assert "calculator" not in "".join(frames)


def test_a_quiet_stream_gets_keep_alives(platform, faq, model_server, monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_S", 0.02)
    monkeypatch.setattr(relay, "TICK_S", 0.01)
    hold = threading.Event()
    model_server.script(Turn("Late.", hold=hold))
    with post(platform, stream=True) as response:
        lines = filter(None, response.iter_lines())
        assert [next(lines), next(lines)] == [": keep-alive"] * 2
        hold.set()
        assert "Late." in "".join(lines)


def test_an_answer_that_was_cut_off_finishes_with_length(faq, model_server):
    model_server.script(Turn("Once upon", finish="length"))
    assert ask(faq).choices[0].finish_reason == "length"


def test_an_image_reaches_the_model(faq, model_server):
    model_server.script("A dot.")
    image = {"type": "image_url", "image_url": {"url": PNG}}
    ask(faq, [user([{"type": "text", "text": "What is this?"}, image])])
    assert model_server.requests[0].body["messages"][-1]["content"][1] == image


def test_a_file_is_named_to_the_model_and_its_data_is_not_sent(faq, model_server):
    model_server.script("I cannot.")
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}
    ask(faq, [user([{"type": "file", "file": file}])])
    [seen] = model_server.requests
    assert "'a.pdf' (application/pdf)" in seen.last
    assert b"JVBERi0x" not in seen.raw


def test_the_caller_cannot_change_the_model_or_its_temperature(faq, model_server):
    model_server.script("Hi.")
    ask(faq, model="other", temperature=2)
    body = model_server.requests[0].body
    assert body["model"] == "scripted"
    assert "temperature" not in body


def test_a_streaming_client_that_goes_away_cancels_the_run(platform, faq, model_server):
    model_server.script(Turn("One two", then="stall"))
    with ask(faq, stream=True) as stream:
        next(stream)
    wait_until(lambda: model_server.requests[0].abandoned)
    assert wait_until(lambda: platform.get("/runs"))[0]["status"] == "cancelled"


def test_a_waiting_client_that_goes_away_cancels_the_run(platform, faq, model_server):
    body = map(json.dumps, ({"messages": [user("Hello")]}, {"message": "Hello", "env": "stage"}))
    paths = "/gw-stage/faq/v1/chat/completions", "/api/agents/faq/chat"
    for path, content in zip(paths, body, strict=True):
        model_server.requests.clear()
        model_server.script(Turn("Never.", hold=threading.Event()))
        connection = HTTPConnection(platform.url.removeprefix("http://"))
        connection.request("POST", path, content, platform.headers)
        wait_until(lambda: model_server.requests)
        connection.close()
        wait_until(lambda: model_server.requests[0].abandoned)
    wait_until(lambda: [run["status"] for run in platform.get("/runs")] == ["cancelled"] * 2)


def test_one_address_gives_a_key_every_agent_that_it_may_call(platform):
    for slug in ("a", "b", "c"):
        platform.staged(slug)
    platform.promote("a")
    platform.promote("b")
    assert [model.id for model in platform.key("invoke").openai().models.list()] == ["a", "b"]
    narrowed = platform.key("invoke", agents=["b"])
    assert [model.id for model in narrowed.openai().models.list()] == ["b"]
    assert [model.id for model in platform.openai("c").models.list()] == ["c"]
    assert ask(narrowed.openai(), "Hi", model="b").choices[0].message.content == "[mock:b] Hi"


def test_an_environment_runs_its_bundle_whatever_is_edited_later(platform, model_server):
    model_server.respond(lambda seen: Turn(f"{seen.model} {'Old' in seen.system}"))
    llm = {"connection": "main", "stage": {"model": "cheap"}}
    platform.staged("faq", llm=llm, instructions="Old")
    platform.promote("faq")
    platform.patch("/agents/faq", {"instructions": "New"})

    def replies():
        return [platform.chat("faq", "Hi", env)["reply"] for env in ("stage", "prod")]

    assert replies() == ["cheap True", "scripted True"]
    platform.deploy("faq")
    assert replies() == ["cheap False", "scripted True"]


def test_a_run_in_flight_finishes_on_the_bundle_that_it_began_with(platform, faq, model_server):
    gate = threading.Semaphore(1)
    model_server.script(Turn(["a", "b"], [Call("calculator", {"expression": "1"})], gate=gate), "c")
    stream = ask(faq, stream=True)
    next(stream)
    platform.patch("/agents/faq", {"instructions": "New", "tools": None})
    platform.deploy("faq")
    gate.release()
    assert text_of(stream) == "b\n\nc"
    assert "Be brief." in model_server.requests[1].system
    assert platform.get("/runs")[0]["version"] == 1


def test_a_warm_call_makes_no_query(platform, faq, model_server):
    model_server.respond(lambda seen: Turn("Hi."))

    assert platform.queries_when_warm(lambda: (ask(faq), text_of(ask(faq, stream=True)))) == []


@pytest.mark.parametrize("wire", WIRES)
def test_odd_histories_are_sent_on_every_wire(platform, model_server, wire):
    platform.connect(model_server, wire=wire)
    platform.staged("faq", llm={"connection": "main"})
    model_server.respond(lambda seen: Turn("Fine."))
    calls = [{"id": "", "function": {"name": "a b", "arguments": "{"}}]
    for messages in (
        [user(""), {"role": "assistant", "content": None}, user([])],
        [user([{"type": "image_url", "image_url": "data:"}])],
        [{"role": "assistant", "content": "Welcome."}, user("Hi")],
        [
            user("Hi"),
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": ""},
        ],
    ):
        assert ask(platform.openai("faq"), messages).choices[0].message.content == "Fine."
