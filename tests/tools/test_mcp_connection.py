import asyncio
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from dataclasses import replace

import anyio
import psutil
import pytest

from greenroom.agents.mcp_server import McpServer, parse_mcp_server
from greenroom.policy.actions import External
from greenroom.tools.mcp.connection import CONNECT_TIMEOUT_VARIABLE, McpConnection
from greenroom.tools.mcp.stdio import StdioTransport
from greenroom.tools.own.credentials import Credentials
from greenroom.tools.own.outbound_mcp import McpOutbound
from greenroom.tools.tool import CallContext, ToolError
from tests.support.command import until, wait_until
from tests.support.mcp_servers import HttpServer, running, sqlite_entry, started, stdio_server
from tests.support.mcp_servers.server import ODD_NAMES, PIXEL


@pytest.fixture
async def connect(monkeypatch):
    monkeypatch.setenv(CONNECT_TIMEOUT_VARIABLE, "2m")
    connections = []

    async def connect(server, **options):
        connections.append(connection := McpConnection(server, **options))
        await connection.connect()
        return connection

    yield connect
    for connection in connections:
        await connection.aclose()


async def text(connection, tool, **arguments):
    return (await connection.call(tool, arguments)).text


def names(connection):
    return [tool.spec.name for tool in connection.tools]


async def test_a_stdio_server_offers_sorted_tools_that_run(connect, tmp_path):
    server = stdio_server("s", "--new", "--tools", "save,revision,add,cwd,refuse,picture")
    connection = await connect(server, cwd=tmp_path)
    assert (connection.state, connection.error) == ("connected", None)
    assert names(connection) == sorted(names(connection))
    add, *_, save = connection.tools
    assert (add.spec.name, add.spec.description) == ("mcp__s__add", "Adds two numbers.")
    assert add.spec.parameters["required"] == ["a", "b"]
    assert (add.action({}), save.action({})) == (External(True), External(False))
    assert add.lane == save.lane is not None
    assert (add.concurrent, save.concurrent) == (True, False)
    assert (await add.run(add.parse({"a": 2, "b": 3}), CallContext("1"))).text == "5"
    assert await text(connection, "revision") == "2026-07-28"
    assert await text(connection, "cwd") == str(tmp_path)
    refused = await connection.call("refuse", {})
    assert refused.is_error and "no such record" in refused.text
    (image,) = (await connection.call("picture", {})).images
    assert image.url == f"data:image/gif;base64,{PIXEL}"


async def test_a_stdio_server_with_only_the_old_handshake_works(connect):
    connection = await connect(stdio_server("s", "--old", "--tools", "revision"))
    assert await text(connection, "revision") < "2026"


async def test_a_published_server_on_an_early_sdk_works(connect, tmp_path):
    entry = sqlite_entry(tmp_path / "app.db")
    with sqlite3.connect(tmp_path / "app.db") as database:
        database.executescript("create table t (n); insert into t values (41), (1)")
    connection = await connect(parse_mcp_server("db", entry, {}))
    assert connection.error is None
    assert "42" in await text(connection, "read_query", query="SELECT sum(n) FROM t")


@pytest.mark.parametrize(("transport", "old"), [("http", False), ("http", True), ("sse", False)])
async def test_a_remote_server_gets_its_headers_and_may_answer_at_length(connect, transport, old):
    with HttpServer(transport, old=old, token="sesame-1234", tools=["revision", "large"]) as server:
        connection = await connect(server.config(headers={"Authorization": "Bearer sesame-1234"}))
        assert (await text(connection, "revision") < "2026") == (old or transport == "sse")
        assert len(await text(connection, "large", size=2**21)) == 2**21
        await connection.aclose()


async def test_every_page_of_the_tool_list_is_read(connect):
    connection = await connect(stdio_server("s", "--paged"))
    assert names(connection) == ["mcp__s__add", "mcp__s__echo", "mcp__s__save"]


async def test_odd_tool_names_become_safe_and_unique_and_reach_the_originals(connect):
    with HttpServer(tools=ODD_NAMES) as server:
        connection = await connect(server.config("my server"))
        assert len(set(names(connection))) == 3
        assert all(re.fullmatch(r"mcp__[\w-]{1,59}", name, re.A) for name in names(connection))
        answers = [(await tool.run({}, CallContext("1"))).text for tool in connection.tools]
    assert sorted(answers) == [f"ran {name}" for name in ODD_NAMES]


def through(client):
    return McpOutbound(client, type(client), Credentials(None))


async def test_a_prefix_and_a_shared_client_serve_the_platform(connect):
    import httpx2

    sent = []

    async def guard(request):
        sent.append(request)

    async with httpx2.AsyncClient(event_hooks={"request": [guard]}) as client:
        with HttpServer(token="sesame-1234") as server:
            config = server.config(headers={"Authorization": "Bearer sesame-1234"})
            connection = await connect(
                replace(config, tool_prefix="crm_"), outbound=through(client)
            )
            assert names(connection) == ["crm_add", "crm_echo", "crm_save"]
            sums = await asyncio.gather(*(text(connection, "add", a=n, b=n) for n in range(10)))
            await connection.aclose()
        assert sums == [str(2 * n) for n in range(10)]
        assert len(sent) == len(server.headers)
        assert not client.is_closed and "authorization" not in client.headers


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_guard_in_the_shared_client_stops_the_connection(connect, transport):
    import httpx2

    async def guard(request):
        raise ValueError("that address is private")

    async with httpx2.AsyncClient(event_hooks={"request": [guard]}) as client:
        with HttpServer(transport) as server:
            connection = await connect(server.config(), outbound=through(client))
    assert (connection.error, server.headers) == ("that address is private", [])


async def test_a_slow_call_times_out_and_an_abandoned_one_is_cancelled(connect, tmp_path):
    connection = await connect(stdio_server("s", "--tools", "wait,echo", timeout_s=0.2))
    with pytest.raises(ToolError, match=r"did not answer in 0\.2 s"):
        await connection.call("wait", {"marker": str(tmp_path / "first")})

    connection.server = replace(connection.server, timeout_s=None)
    marker = tmp_path / "second"
    call = asyncio.create_task(connection.call("wait", {"marker": str(marker)}))
    await until(marker.exists)
    call.cancel()
    await until(lambda: marker.read_text() == "cancelled")
    assert await text(connection, "echo", text="still here") == "still here"


async def test_a_missing_command_is_named(connect):
    connection = await connect(McpServer(name="s", transport="stdio", command="no-such-program"))
    assert (connection.state, connection.error) == ("failed", "command not found: no-such-program")
    assert connection.tools == []


async def test_a_crash_is_explained_by_stderr_without_secrets(connect, capfd):
    server = stdio_server("s", "--crash", "bad key $SERVICE_KEY", env={"SERVICE_KEY": "k-9f2a77"})
    connection = await connect(server)
    assert connection.error == "the connection closed (stderr: bad key ***)"
    assert capfd.readouterr().err == ""


async def test_noise_from_a_server_neither_blocks_it_nor_reaches_the_terminal(connect, capfd):
    connection = await connect(stdio_server("s", "--noisy"))
    assert await text(connection, "echo", text="a\u2028b") == "a\u2028b"
    assert capfd.readouterr().err == ""


async def test_a_server_gets_the_environment_without_keys_it_was_not_given(connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("UV_OFFLINE", "1")
    connection = await connect(stdio_server("s", "--tools", "variable", env={"OWN_KEY": "mine"}))
    wanted = ("OPENAI_API_KEY", "UV_OFFLINE", "OWN_KEY")
    assert [await text(connection, "variable", name=n) for n in wanted] == ["(unset)", "1", "mine"]


async def test_a_hanging_server_fails_at_the_limit_and_is_ended(connect, monkeypatch, tmp_path):
    monkeypatch.setenv(CONNECT_TIMEOUT_VARIABLE, "500ms")
    connection = await connect(stdio_server("s", "--hang", "--pids", tmp_path / "pids"))
    assert (connection.state, connection.error) == ("failed", "no answer in 0.5 s")
    await connection.aclose()
    assert running(tmp_path / "pids") == []


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_silent_or_closed_port_fails_without_the_secrets_in_its_url(
    connect, monkeypatch, transport
):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://me:hunter22@127.0.0.1:{port.getsockname()[1]}/mcp?key=k-9f2a77"
        server = McpServer(name="s", transport=transport, url=url)
        closed = await connect(server)
        port.listen()
        monkeypatch.setenv(CONNECT_TIMEOUT_VARIABLE, "300ms")
        silent = await connect(server)
    assert closed.error.startswith("cannot connect") and not re.search("hunter|9f2a", closed.error)
    assert silent.error == "no answer in 0.3 s"


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_refused_token_is_explained_and_not_shown(connect, transport):
    with HttpServer(transport, token="right") as server:
        config = server.config(url=f"{server.url}?key=k-9f2a77", headers={"Authorization": "wrong"})
        connection = await connect(config)
    assert "HTTP 401: check the server's `headers`" in connection.error
    assert not re.search("wrong|9f2a", connection.error)


async def test_closing_while_connecting_frees_the_waiters_and_ends_the_server(tmp_path):
    pids = tmp_path / "pids"
    connection = McpConnection(stdio_server("s", "--hang", "--child", "--pids", pids))
    waiters = [asyncio.create_task(connection.connect()) for _ in range(3)]
    await until(lambda: started(pids))
    waiters.pop().cancel()
    await connection.aclose()
    await asyncio.gather(*waiters)
    assert (connection.state, len(started(pids)), running(pids)) == ("closed", 3, [])


@pytest.mark.parametrize("steps", range(3))
async def test_a_server_that_is_cancelled_as_it_starts_leaves_no_child(tmp_path, steps):
    pids, before = tmp_path / "pids", set(psutil.Process().children())
    script = f"sleep 60 & echo $$ $! > {pids}; cat"
    server = McpServer(name="s", transport="stdio", command="sh", args=("-c", script))

    async def keep_open():
        async with StdioTransport(server, None).open():
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_open)
        while set(psutil.Process().children()) <= before:
            await asyncio.sleep(0)
        wait_until(lambda: started(pids))  # The event loop stands still meanwhile.
        for _ in range(steps):
            await asyncio.sleep(0)
        tasks.cancel_scope.cancel()
    assert (len(started(pids)), running(pids)) == (2, [])


async def test_closing_from_another_task_ends_children_and_daemons(connect, tmp_path):
    pids = tmp_path / "pids"
    connection = await asyncio.create_task(connect(stdio_server("s", "--child", "--pids", pids)))
    assert len(running(pids)) == 3
    await connection.aclose()
    assert running(pids) == []
    with pytest.raises(ToolError, match="it was closed"):
        await connection.call("echo", {"text": "hello"})


@pytest.mark.parametrize("flags", [(), ("--child",)], ids=["alone", "a child holds its pipes"])
async def test_a_server_that_dies_gives_an_error_and_is_started_again(connect, flags):
    connection = await connect(stdio_server("s", "--tools", "die,pid", *flags))
    first = await text(connection, "pid")
    with pytest.raises(ToolError, match=r"went away during the call.*out of cheese"):
        await connection.call("die", {})
    assert connection.state == "failed" and len(connection.tools) == 2
    second, same = await asyncio.gather(text(connection, "pid"), text(connection, "pid"))
    assert first != second == same

    os.kill(int(second), signal.SIGKILL)
    await until(lambda: connection.state == "failed")
    assert await text(connection, "pid") != second


@pytest.mark.parametrize(("transport", "old"), [("http", False), ("http", True), ("sse", False)])
async def test_a_remote_server_is_used_again_after_it_restarts(connect, transport, old):
    with HttpServer(transport, old=old) as server:
        connection = await connect(server.config())
        await asyncio.to_thread(server.stop)
        with pytest.raises(ToolError, match="MCP server remote"):
            await connection.call("echo", {"text": "anyone?"})
        server.start()
        assert await text(connection, "echo", text="back") == "back"
        await connection.aclose()


def test_the_sdk_is_not_imported_before_a_server_is_used():
    code = "import sys, greenroom.tools.mcp.connection; print({'mcp', 'httpx2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
