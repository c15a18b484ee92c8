"""Each protocol's official client, against each kind of agent."""

import subprocess
import sys

import pytest

from tests.support.gateway import anthropic_client, user
from tests.support.harnesses import shell, use_harnesses
from tests.support.model_server import Turn, call
from tests.support.protocols import a2a_answer, a2a_client, a2a_send, mcp_client, run_agui, said
from tests.support.quick import starts
from tests.support.remote_agents import PydanticAgent

SITE = "https://app.example.com"


@pytest.fixture(params=["chat", "harness", "remote"])
def exchange(request, platform, model_server, monkeypatch):
    """Stages `it`, which uses one tool. Gives a message, and how the answer to it ends."""
    if request.param == "remote":
        with PydanticAgent() as remote:
            platform.staged("it", remote={"url": remote.url})
            yield "call look_up Ana", "The tool said: Ana is a customer"
        return
    if request.param == "harness":
        use_harnesses(monkeypatch, "codex")
        platform.staged("it", harness={"id": "codex", "connection": "main"})
        working = shell("codex", "echo $((6 * 7))")
    else:
        tools = [{"type": "builtin", "name": "calculator"}]
        platform.staged("it", llm={"connection": "main"}, tools=tools)
        working = call("calculator", expression="6*7")
    working.text = "Looking."
    model_server.respond(lambda s: Turn(f"It is {s.last.split()[-1]}.") if s.turn else working)
    yield "6 times 7?", "It is 42."


def test_agui(platform, exchange):
    run = run_agui(platform, "it", exchange[0])
    assert (run.error, run.types[-1]) == (None, "RUN_FINISHED")
    assert [m["role"] for m in run.messages] == ["user", "assistant", "tool", "assistant"]
    assert run.messages[-1]["content"] == exchange[1]


@pytest.mark.parametrize("streaming", [True, False])
async def test_a2a(platform, exchange, streaming):
    async with a2a_client(platform, "it", streaming=streaming) as client:
        assert a2a_answer(await a2a_send(client, exchange[0])) == exchange[1]


async def test_mcp(platform, exchange):
    async with mcp_client(platform, "it") as client:
        result = await client.call_tool("it", {"message": exchange[0]})
    assert (result.is_error, result.content[0].text) == (False, exchange[1])


def test_responses_and_messages(platform, exchange):
    asked, answer = exchange
    events = platform.openai("it").responses.create(input=asked, background=True, stream=True)
    assert list(events)[-1].response.output_text == answer
    request = {"model": "it", "max_tokens": 99, "messages": [user(asked)]}
    with anthropic_client(platform, "it").messages.stream(**request) as stream:
        assert stream.get_final_text().endswith(answer)


def test_a_listed_site_may_call_each_protocol(platform):
    platform.staged("it", cors={"origins": [SITE]})
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}
    rpc = {"jsonrpc": "2.0", "id": 1}
    bodies = {
        "agui": {"threadId": "t", "runId": "r", "messages": [said("Hi")]},
        "a2a": rpc | {"method": "message/send", "params": {"message": message}},
        "mcp": rpc | {"method": "tools/list"},
        "v1/responses": {"input": "Hi"},
        "v1/messages": {"messages": [user("Hi")]},
    }
    for path, body in bodies.items():
        for origin, allowed in [(SITE, SITE), ("https://other.example.com", None)]:
            url, headers = f"{platform.gateway('it')}/{path}", {"origin": origin}
            asked = platform.http.options(url, headers=headers)
            headers |= platform.headers | {"accept": "application/json, text/event-stream"}
            answered = platform.http.post(url, json=body, headers=headers)
            assert (asked.status_code, answered.status_code) == (204 if allowed else 403, 200)
            for response in (asked, answered):
                assert response.headers.get("access-control-allow-origin") == allowed


@pytest.mark.parametrize("path", ["agui", "a2a", "mcp"])
def test_each_protocol_has_the_gateway_s_statuses(platform, monkeypatch, path):
    monkeypatch.setattr("greenroom.server.bodies.MAX_CALL_BYTES", 100)
    platform.staged("it")
    for slug, env, status in [("absent", "stage", 404), ("it", "prod", 503), ("it", "stage", 413)]:
        url = f"{platform.gateway(slug, env)}/{path}"
        response = platform.http.post(url, content=b" " * 200, headers=platform.headers)
        assert response.status_code == status


def test_the_server_starts_without_the_sdks():
    starts("a server")
    code = "import sys, greenroom.server.serving; print({'a2a', 'ag_ui', 'mcp'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
