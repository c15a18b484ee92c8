"""A served agent with real MCP servers on loopback."""

import asyncio
import json

import mcp_types as types
import pytest
from aiohttp import web

from greenroom.models.messages import AssistantMessage, Image, Text, UserMessage
from greenroom.runtime.call import Attachment
from greenroom.runtime.served import prepared
from greenroom.runtime.services import Limits
from greenroom.tools.mcp import lists
from tests.support.command import until
from tests.support.mcp_servers import HttpServer
from tests.support.mcp_servers.server import build_library
from tests.support.model_server import Call, call
from tests.support.sessions import calls, play, seen_by, task

KEYED = {"headers": {"Authorization": "secret://crm"}}
SECRET = "dummy-0123456789abcdefghij"
PICTURE = UserMessage((Text("See"), Image("data:image/png;base64,aGVsbG8=")))


@pytest.fixture(scope="module")
def running():
    with HttpServer(tools=["add", "echo", "save", "wait"]) as server:
        yield server


@pytest.fixture
def server(running):
    running.headers.clear()
    running.token = None
    return running


def inline(server, **fields):
    return {"mcps": [{"name": "crm", "url": server.url, **fields}]}


def scripted_server(site, on_call, tool="ingest_file"):
    """The least of the older protocol, for answers that a real server does not give."""

    def answer(request):
        message = json.loads(site.bodies[-1] or "{}")
        info = {"name": "scripted", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        if message.get("method") == "tools/call":
            body = on_call(message["params"]["arguments"])
        elif message.get("method") == "tools/list":
            body = {"result": {"tools": [{"name": tool, "inputSchema": {"type": "object"}}]}}
        elif message.get("method") == "initialize":
            body = {"result": hello}
        else:
            return web.Response(status=400 if "id" in message else 202 if message else 405)
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **body})

    site.routes["/"] = answer


def text_result(text):
    return {"result": {"content": [{"type": "text", "text": text}]}}


async def test_the_connection_stays_open_from_run_to_run(served, model_server, server):
    model_server.script(call("mcp__crm__add", a=2, b=3), "ok", "ok")
    await served(inline(server))
    assert model_server.requests[1].results == ["5"]
    server.headers.clear()
    await served(inline(server))
    assert "mcp__crm__add" in model_server.requests[2].tools
    assert server.headers == []


@pytest.mark.parametrize(
    ("more", "fields", "given"),
    [
        ({}, {}, False),
        ({}, {"instructions": True, "resources": True}, True),
        ({"sandbox": {}}, {}, True),
        ({"sandbox": {}}, {"instructions": False, "resources": False}, False),
    ],
)
async def test_without_a_sandbox_instructions_and_resources_must_be_asked_for(
    served, model_server, more, fields, given
):
    served.host.secrets["crm"] = SECRET
    model_server.script("ok")
    with HttpServer(tools=build_library(f"Your key is {SECRET}.")) as server:
        await served(inline(server, **KEYED, **fields) | more)
    seen = model_server.requests[0]
    assert ("Your key is" in seen.system, "mcp__crm__read_resource" in seen.tools) == (given, given)
    assert SECRET not in seen.system


async def test_a_tool_that_appears_is_held_to_the_agents_mode(served, model_server):
    library = build_library()
    library.add_tool(lambda: "fine", name="look", annotations={"read_only_hint": True})
    model_server.script(call("mcp__crm__unlock"), "ok", "ok", "ok")
    with HttpServer(tools=library) as server:
        reader = served.bundle(inline(server) | {"permissions": {"mode": "read-only"}})
        prepared = await served.runner._serving.prepared.get(reader, "stage", "stage")
        await prepared.connections()
        await served(inline(server))
        await until(lambda: len(prepared.servers.connections["crm"].tools) == 4)
        await served(reader)
    assert model_server.requests[-1].tools == ["mcp__crm__look"]


@pytest.mark.parametrize(("more", "announces"), [({}, True), ({"sandbox": {}}, False)])
async def test_a_call_waits_for_no_change_that_cannot_matter(
    served, model_server, monkeypatch, more, announces
):
    monkeypatch.setattr(lists, "_LAG_S", 3600)
    if not announces:  # Its prompts and resources may still change.
        plain = types.ToolsCapability(list_changed=False)
        monkeypatch.setattr(types, "ToolsCapability", lambda **_: plain)
    model_server.script(call("mcp__crm__write"), "ok")
    with HttpServer(tools=["write"]) as server:
        async with asyncio.timeout(60):
            await served(inline(server) | more)
    assert model_server.requests[1].results == ["ran write"]


@pytest.mark.parametrize(("more", "gets"), [({}, "own"), ({"sandbox": {}}, "add")])
async def test_a_subagents_server_with_the_name_of_its_parents(served, model_server, more, gets):
    ask = task("help", "helper") if more else Call("ask_helper", {"message": "help"})
    play(model_server, Hello=[calls(ask), "ok"], help=["done"])
    with HttpServer(tools=["add"]) as first, HttpServer(tools=["own"]) as second:
        spec = inline(first) | more | {"sub_agents": ["helper"]}
        await served(served.bundle(spec, agents={"helper": inline(second) | more}))
    (seen,) = seen_by(model_server, "help")
    assert [name for name in seen.tools if name.startswith("mcp__")] == [f"mcp__crm__{gets}"]
    assert ("MCP server crm is left out" in repr(served.events)) == bool(more)


async def test_an_idle_bundle_is_dropped_and_comes_back(served, model_server, server, monkeypatch):
    monkeypatch.setattr(prepared, "IDLE_S", 0)
    model_server.script("ok", "ok", "ok")
    await served(inline(server))
    await served({})
    server.headers.clear()
    await served(inline(server))
    assert server.headers
    assert "mcp__crm__add" in model_server.requests[2].tools


async def test_tool_prefix_and_a_name_that_is_taken(served, model_server, server):
    model_server.script("ok")
    await served(
        inline(server, tool_prefix="x_") | {"tools": [{"name": "x_add", "url": server.url}]}
    )
    assert model_server.requests[0].tools == ["x_add", "x_echo", "x_save", "x_wait"]
    assert "another tool is named x_add" in served.events.notices


async def test_a_read_only_definition_gets_only_tools_that_read(served, model_server, server):
    model_server.script("ok")
    await served(inline(server) | {"permissions": {"mode": "read-only"}})
    assert model_server.requests[0].tools == ["mcp__crm__add", "mcp__crm__echo"]


async def test_only_a_catalog_entry_may_be_private(served, model_server, server):
    served.options["allow_hosts"] = []
    model_server.script("ok", "ok")
    await served(inline(server))
    assert (model_server.requests[0].tools, server.headers) == ([], [])
    assert "not a public address" in served.events.notices
    await served(served.bundle({"mcps": ["crm"]}, **inline(server)))
    assert "mcp__crm__add" in model_server.requests[1].tools


async def test_a_redirect_does_not_lead_to_another_server(served, model_server, server, site):
    served.options["allow_hosts"] = [site.host]
    site.redirect("/", server.url, 307)
    model_server.script("ok")
    await served(inline(site))
    assert (bool(site.requests), server.headers) == (True, [])


async def test_a_secret_is_sent_and_does_not_come_back(served, model_server, server):
    served.host.secrets["crm"], server.token = f"Bearer {SECRET}", SECRET
    model_server.script(call("mcp__crm__echo", text=SECRET), "ok")
    await served(inline(server, **KEYED))
    assert model_server.requests[1].results == ["[secret]"]


async def test_a_secret_is_not_sent_outside_its_hosts(served, model_server, server):
    served.host.secrets["crm"], served.host.secret_hosts = SECRET, ()
    model_server.script("ok")
    await served(inline(server, **KEYED))
    assert server.headers == []
    assert "may not go to" in served.events.notices


@pytest.mark.parametrize("padding", [0, 385])
async def test_no_part_of_a_secret_comes_back_in_an_error(served, model_server, site, padding):
    served.host.secrets["crm"] = SECRET
    error = {"error": {"code": -32603, "message": SECRET + "!" * padding}}
    scripted_server(site, lambda arguments: error, "fail")
    model_server.script(call("mcp__crm__fail"), "ok")
    await served(inline(site, **KEYED))
    assert "failed the call" in model_server.requests[1].results[0]
    assert SECRET[-8:] not in repr(served.events)


async def test_an_answer_past_the_size_limit_fails_the_call(served, model_server, site):
    scripted_server(site, lambda arguments: text_result("x" * 2**25), "flood")
    model_server.script(call("mcp__crm__flood"), "ok")
    assert (await served(inline(site))).status == "done"
    assert "larger than 32 MiB" in model_server.requests[1].results[0][:500]


async def test_a_call_has_a_deadline(served, model_server, server, tmp_path):
    served.options["limits"] = Limits(mcp_tool_s=0.1)
    model_server.script(call("mcp__crm__wait", marker=str(tmp_path / "marker")), "ok")
    await served(inline(server))
    assert "did not answer in 0.1 s" in model_server.requests[1].results[0]
    assert "`timeout` setting" not in model_server.requests[1].results[0]


async def test_a_server_that_restarts_is_reached_again(served, model_server):
    model_server.script(*[call("mcp__crm__add", a=1, b=1), "ok"] * 2)
    with HttpServer(old=True) as server:
        await served(inline(server))
    with server:
        await served(inline(server))
    assert model_server.requests[-1].results == ["2"]


@pytest.mark.parametrize("vision", [True, False])
async def test_new_attachments_go_to_ingest_file(served, model_server, site, vision):
    got = []
    scripted_server(site, lambda arguments: got.append(arguments) or text_result("Stored."))
    model_server.script("ok")
    messages = [PICTURE, AssistantMessage((Text("Seen."),)), PICTURE]
    files = [Attachment("../q3.pdf", "application/pdf", "cGRm")]
    await served(inline(site) | {"llm": {"vision": vision}}, messages, files=files)
    assert [file["data_base64"] for file in got] == ["aGVsbG8=", "cGRm"]
    assert got[1] == {"filename": "q3.pdf", "data_base64": "cGRm", "mime_type": "application/pdf"}
    seen = model_server.requests[0]
    assert "Stored." in seen.last
    assert (b"aGVsbG8=" in seen.raw, b"cGRm" in seen.raw) == (vision, False)
