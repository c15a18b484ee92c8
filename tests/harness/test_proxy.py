"""The proxy alone, called as a CLI would."""

import asyncio
import json
import socket
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from greenroom.errors import GreenroomError
from greenroom.models.prices import ModelFacts
from greenroom.models.retries import RetryPolicy
from greenroom.models.transport import Transport
from greenroom.runtime.harness.proxy import open_proxy
from greenroom.runtime.harness.relay import Relay
from greenroom.runtime.harness.translator import EventTranslator
from greenroom.runtime.harness.wires import ROUTES
from greenroom.runtime.thread import Thread
from tests.support.command import until
from tests.support.model_server import KEY, MODEL, WIRES, Call, Turn
from tests.support.model_streams import responses

ASK = {"model": "other", "stream": True, "messages": [], "input": []}


@asynccontextmanager
async def proxied(model_server, wire, **fields):
    async def key():
        if job.key is None:
            raise GreenroomError("The connection is gone.")
        return replace(upstream, api_key=job.key)

    async def send(body=ASK, path=ROUTES[wire], method="POST", **headers):
        headers = {"Authorization": f"Bearer {token}", **headers}
        connector = aiohttp.UnixConnector(str(proxy.socket))
        async with (
            aiohttp.ClientSession(connector=connector) as session,
            session.request(method, f"http://proxy{path}", json=body, headers=headers) as response,
        ):
            return response.status, await response.text()

    events, transport = [], Transport(60)
    thread = Thread(events.append)
    job = SimpleNamespace(key=KEY, send=send, thread=thread, events=events)
    narrator = EventTranslator(thread, "test/scripted", None, lambda name: False, lambda text: None)
    upstream = model_server.connection(wire, api_key="", **fields)
    relay = Relay(upstream, key, ModelFacts(), transport, RetryPolicy(), narrator)
    try:
        async with open_proxy() as proxy, proxy.serving({ROUTES[wire]: relay.handle}) as token:
            yield job
    finally:
        await transport.aclose()


async def test_it_serves_only_its_routes_and_its_token_until_it_closes(model_server):
    async with proxied(model_server, "chat") as job:
        assert (await job.send(Authorization=f"Bearer {KEY}"))[0] == 401
        assert (await job.send(Authorization=""))[0] == 401
        assert (await job.send(path="/v1/models"))[0] == 404
        assert (await job.send(path="/v1/responses"))[0] == 404
        assert (await job.send(method="DELETE"))[0] == 405
        for body in ([], "text", {"messages": [1]}, {"tools": ["x"]}):
            assert (await job.send(body))[0] == 400
    with pytest.raises(aiohttp.ClientConnectorError):
        await job.send()
    assert model_server.requests == []


async def test_a_call_to_azure_gets_the_machines_token_and_the_connections_headers(
    model_server, provider_server, signed_in
):
    signed_in("azure")
    azure = {"provider": "azure", "base_url": provider_server.url, "headers": (("X-Team", "blue"),)}
    async with proxied(model_server, "responses", **azure) as job:
        job.key = ""
        provider_server.turns.append(Turn("It is dummy-cloud-token-1"))
        status, text = await job.send()
    [seen] = provider_server.calls
    assert (status, seen.path, seen.headers["X-Team"]) == (200, "/openai/v1/responses", "blue")
    assert seen.token == provider_server.tokens[0] and seen.token not in text and "It is" in text


async def close_during(work):
    """Closes a proxy while it does `work` for a client that is still connected."""
    started = asyncio.Event()

    async def route(request, body):
        started.set()
        await work()
        return web.Response()

    async with open_proxy() as proxy, proxy.serving({"/mcp": route}) as token:
        _, writer = await asyncio.open_unix_connection(proxy.socket)
        writer.write(f"POST /mcp HTTP/1.0\r\nx-api-key: {token}\r\n\r\n".encode())
        await started.wait()
    writer.close()


async def test_closing_it_cancels_a_call_and_does_not_wait_for_its_answer():
    slow = asyncio.create_task(asyncio.sleep(4))  # within what aiohttp's shutdown would wait
    await close_during(lambda: slow)
    assert slow.cancelled()


@pytest.mark.parametrize("turns", range(4))
async def test_a_call_that_ends_as_it_closes_logs_no_error(turns, caplog):
    """On a busy machine, the call's end and a timeout can fall in one turn of the event loop."""
    ended = asyncio.Event()

    async def busy():
        try:
            await asyncio.sleep(0.005)
        finally:
            time.sleep(0.05)
            for _ in range(turns):
                await asyncio.sleep(0)
            ended.set()

    await close_during(busy)
    assert ended.is_set() and caplog.text == ""


@pytest.mark.parametrize("turns", range(8))
async def test_closing_it_does_not_wait_for_a_client_that_just_connected(turns):
    with socket.socket(socket.AF_UNIX) as client:
        async with asyncio.timeout(4), open_proxy() as proxy:
            client.connect(str(proxy.socket))
            for _ in range(turns):  # accepting it takes several turns of the event loop
                await asyncio.sleep(0)
    assert not proxy.socket.exists()


async def test_a_call_gets_the_jobs_model_and_no_tool_of_the_providers(model_server):
    model_server.script("Hi")
    tools = [{"type": "web_search"}, {"type": "mcp"}, {"type": "function", "name": "f"}]
    body = {**ASK, "tools": tools, "input": [{"tools": tools}], "mcp_servers": [{}]}
    async with proxied(model_server, "responses") as job:
        await job.send(body, Cookie="a=b", **{"openai-beta": "new"})

    (seen,) = model_server.requests
    assert seen.body == {**ASK, "model": MODEL, "tools": tools[2:], "input": [{"tools": tools[2:]}]}
    assert seen.headers["openai-beta"] == "new" and "Cookie" not in seen.headers


async def test_the_key_is_that_of_the_moment(model_server):
    model_server.script("Hi")
    async with proxied(model_server, "messages") as job:
        job.key = "dummy-replaced-key"
        await job.send()
        job.key = None
        status, text = await job.send()

    assert [seen.headers["x-api-key"] for seen in model_server.requests] == ["dummy-replaced-key"]
    assert status == 400 and "The connection is gone." in text


@pytest.mark.parametrize("wire", WIRES)
async def test_a_key_that_the_provider_echoes_stays_out(model_server, wire):
    error = f"bad key {KEY}"
    model_server.script(Turn(status=403, error=error), Turn("a b", then="error", error=error))
    async with proxied(model_server, wire) as job:
        answers = [await job.send(), await job.send()]

    assert [status for status, _ in answers] == [403, 200]
    assert all("bad key [redacted]" in text for _, text in answers)


@pytest.mark.parametrize("wire", WIRES)
async def test_a_call_that_is_cut_short_is_metered(model_server, wire):
    model_server.script(Turn("Several words here", then="end"))
    async with proxied(model_server, wire) as job:
        await job.send()

    assert job.thread.usage.input_tokens > 0 and job.thread.usage.cost_usd is None


USAGE = {"input_tokens": 7, "output_tokens": 3}
WHOLE = {
    "chat": {
        "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3},
    },
    "responses": {"object": "response", "output": [], "usage": USAGE},
    "messages": {"type": "message", "content": [{"type": "text", "text": "Hi"}], "usage": USAGE},
}


@pytest.mark.parametrize("wire", WIRES)
async def test_a_call_that_is_not_streamed_is_metered(model_server, wire):
    model_server.script(Turn(events=[json.dumps(WHOLE[wire]).encode()]))
    async with proxied(model_server, wire) as job:
        _, text = await job.send({**ASK, "stream": False})

    assert json.loads(text) == WHOLE[wire]
    assert (job.thread.usage.input_tokens, job.thread.usage.output_tokens) == (7, 3)


async def test_a_patch_is_a_tool_call_and_repeated_ids_are_kept_apart(model_server):
    events = list(responses(Turn(calls=[Call("apply_patch", id="0")]), MODEL))
    for event in events:
        event.get("item", {}).update(type="custom_tool_call", input="*** Begin Patch")
    model_server.script(Turn(events=events), Turn(events=events), "Done")
    results = [{"type": "custom_tool_call_output", "call_id": "0", "output": n} for n in "12"]
    async with proxied(model_server, "responses") as job:
        for count in range(3):
            await job.send({**ASK, "input": results[:count]})

    calls = [event.call for event in job.events if event.type == "tool_started"]
    ended = [event.result for event in job.events if event.type == "tool_finished"]
    assert [call.arguments for call in calls] == ['{"input": "*** Begin Patch"}'] * 2
    assert {r.call_id: r.text for r in ended} == {calls[0].id: "1", calls[1].id: "2"}


async def test_a_job_has_few_requests_at_once_and_none_with_too_many_values():
    running, counts, go_on = [], [], asyncio.Event()

    async def route(request, body):
        running.append(request)
        counts.append(len(running))
        await go_on.wait()
        running.remove(request)
        return web.Response()

    async with (
        open_proxy() as proxy,
        proxy.serving({"/model": route}) as token,
        aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(proxy.socket))) as session,
    ):

        async def post(body):
            headers = {"Authorization": f"Bearer {token}"}
            async with session.post("http://proxy/model", json=body, headers=headers) as response:
                return response.status

        assert await post([0] * 250_001) == 413
        posting = asyncio.gather(*(post({}) for _ in range(40)))
        await until(lambda: len(running) >= 16)
        go_on.set()
        assert (await posting, max(counts)) == ([200] * 40, 16)
