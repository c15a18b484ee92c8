import threading

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.runtime.services import Limits
from greenroom.server import bodies
from tests.support.gateway import ask, user
from tests.support.model_server import KEY, Turn, call
from tests.support.platform import PlatformServer

SITE = "https://app.example.com"
both_ways = pytest.mark.parametrize("stream", [False, True])


def refusal(client, *messages, **options):
    with pytest.raises(openai.APIStatusError) as raised:
        ask(client, *messages, **options)
    assert raised.value.body.keys() == {"message", "type", "param", "code"}
    return raised.value


def test_each_reason_not_to_run_has_its_status(platform, faq):
    assert refusal(platform.with_token("gr_wrong").openai("faq")).code == "invalid_api_key"
    narrowed = platform.key("invoke", agents=["other"])
    assert refusal(narrowed.openai("faq")).status_code == 403
    assert refusal(narrowed.openai(), model="faq").status_code == 403
    assert refusal(platform.openai("absent")).status_code == 404
    assert refusal(platform.openai(), model="absent").code == "model_not_found"
    assert refusal(platform.openai(), model="").param == "model"
    assert refusal(platform.openai("faq", "prod")).status_code == 503
    platform.post("/agents/faq/stop", {"env": "stage"})
    assert "greenroom deploy faq" in refusal(faq).message


def test_a_wrong_path_or_method_is_an_error_in_the_same_shape(platform, faq):
    for path, status in [
        ("/gw/faq/chat/completions", 404),
        ("/gw//v1/models", 404),
        ("/gw", 404),
        ("/v1/embeddings", 404),
        ("/v1/chat/completions", 405),
    ]:
        response = platform.http.get(platform.url + path, headers=platform.headers)
        assert (response.status_code, list(response.json())) == (status, ["error"])


@both_ways
def test_a_model_that_fails_is_a_502_without_its_key(platform, faq, model_server, stream):
    model_server.script(Turn(status=401, error=f"{KEY} is wrong"))
    failed = refusal(faq, stream=stream)
    assert failed.status_code == 502
    run = platform.get(f"/runs/{failed.request_id}")
    assert run["status"] == "error"
    assert "is wrong" in failed.message and KEY not in f"{failed.message}{run}"


@both_ways
def test_a_providers_429_is_passed_on_with_retry_after(faq, model_server, stream):
    model_server.script(Turn(status=429, headers={"Retry-After": "7"}))
    refused = refusal(faq, stream=stream)
    assert (refused.status_code, refused.response.headers["Retry-After"]) == (429, "7")


def test_a_run_that_says_nothing_by_its_deadline_is_a_502(tmp_path, model_server):
    with PlatformServer(tmp_path, limits=Limits(run_s=0.05)) as platform:
        platform.connect(model_server)
        platform.staged("faq", llm={"connection": "main"})
        model_server.script(Turn("Never.", hold=threading.Event()))
        assert "time limit" in platform.chat("faq", "Hello", status=502)["detail"]


@both_ways
@pytest.mark.parametrize(
    "last", [Turn(status=500), Turn(status=429), call("calculator", expression="2")]
)
def test_the_official_client_does_not_repeat_a_run_that_acted_or_reached_a_limit(
    platform, model_server, stream, last
):
    platform.connect(model_server, "other")
    own = {"tools": [{"type": "builtin", "name": "calculator"}], "execution": {"max_turns": 2}}
    platform.staged("sums", llm={"connection": "other"}, sandbox=True, **own)
    model_server.respond(lambda seen: last if seen.turn else call("calculator", expression="1"))
    refusal(platform.openai("sums").with_options(max_retries=2), stream=stream)
    assert len(model_server.requests) == 2


def test_a_conversation_past_the_window_has_the_code_that_clients_compact_on(faq, model_server):
    model_server.script(Turn(status=400, error="This model's maximum context length is 8 tokens."))
    assert refusal(faq).code == "context_length_exceeded"


def test_a_failure_after_the_first_token_is_the_streams_last_event(faq, model_server):
    model_server.script(Turn("One two", then="drop"))
    stream = ask(faq, stream=True)
    assert next(stream).choices[0].delta.content.strip() == "One"
    with pytest.raises(openai.APIError, match="The agent failed"):
        next(stream)


def test_a_bad_request_names_its_field_and_reaches_no_model(platform, faq, model_server):
    calling = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}
    result = {"role": "tool", "tool_call_id": "b", "content": ""}
    local_file = {"type": "image_url", "image_url": {"url": "file:///picture.png"}}
    for messages, options, param in [
        ([], {}, "messages"),
        ([{"role": "system", "content": ""}], {}, "messages"),
        ([{"role": "robot"}], {}, "messages[0].role"),
        ([user(7)], {}, "messages[0].content"),
        ([user([local_file])], {}, "messages[0].content[0]"),
        ([user("Hi"), calling], {}, "messages"),
        ([user("Hi"), calling, result], {}, "messages[2].tool_call_id"),
        ("Hi", {"n": 2}, "n"),
        ("Hi", {"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
    ]:
        refused = refusal(faq, messages, **options)
        assert refused.status_code == 400 and refused.param.startswith(param), refused.param
    url = f"{platform.gateway('faq')}/v1/chat/completions"
    for body in (b"", b"[]", b"\xff", b'{"tool_choice":' + b"[" * 100_000):
        assert platform.http.post(url, content=body, headers=platform.headers).status_code == 400
    assert not model_server.requests


def test_generated_conversations_find_no_server_error(platform):
    def shaped(required=(), **fields):
        return st.fixed_dictionaries(dict(required), optional=fields)

    word = st.text(max_size=4)
    kinds = st.sampled_from(["text", "image_url", "file", "refusal"])
    file = shaped({"file_data": word}, filename=word)
    part = shaped({"type": kinds, "text": word, "file": file}, image_url=st.just("data:"))
    ids = st.sampled_from(["", "a", f"call_gr{'0' * 24}_0"])
    calls = st.lists(shaped({"id": ids, "function": shaped({"name": word})}), max_size=2)
    message = shaped(
        {"role": st.sampled_from(["user", "assistant", "tool", "system"])},
        content=st.none() | word | st.lists(part, max_size=2),
        tool_calls=calls,
        tool_call_id=ids,
    )
    platform.staged("echo")
    url, statuses = f"{platform.gateway('echo')}/v1/chat/completions", set()

    @given(shaped({"messages": st.lists(message, max_size=4)}, stream=st.booleans()))
    def check(body):
        statuses.add(platform.http.post(url, json=body, headers=platform.headers).status_code)

    check()
    assert statuses == {200, 400}


def test_a_body_over_the_limit_is_a_413(faq, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_CALL_BYTES", 1000)
    assert refusal(faq, "x" * 1000).status_code == 413


def test_only_the_bundles_origins_may_call_from_a_browser(platform):
    platform.staged("faq", cors={"origins": [SITE]})

    def send(method, origin, slug="faq", **headers):
        url = f"{platform.gateway(slug)}/v1/chat/completions"
        body = {"messages": [user("Hi")], "stream": True} if method == "POST" else None
        headers |= {"Origin": origin, "Access-Control-Request-Headers": "authorization, x-sdk"}
        return platform.http.request(method, url, json=body, headers=headers)

    preflight = send("OPTIONS", SITE)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, x-sdk"
    allowed = [preflight, send("POST", SITE, **platform.headers), send("POST", SITE)]
    assert [response.status_code for response in allowed] == [204, 200, 401]
    assert {response.headers["Access-Control-Allow-Origin"] for response in allowed} == {SITE}
    other = f"{SITE}.example.net"
    refused = [send("OPTIONS", other), send("OPTIONS", SITE, "absent"), send("OPTIONS", SITE, None)]
    assert {(r.status_code, r.text) for r in refused} == {(403, refused[0].text)}
    for response in (*refused, send("POST", other, **platform.headers)):
        assert "Access-Control-Allow-Origin" not in response.headers
