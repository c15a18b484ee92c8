"""MCP servers that send too much, on each transport. See also tests/bounds/."""

import sys
from contextlib import aclosing
from itertools import chain, repeat

import pytest
from mcp import types

from greenroom.agents.mcp_server import McpServer
from greenroom.tools.mcp.connection import CONNECT_TIMEOUT_VARIABLE, McpConnection
from greenroom.tools.mcp.content import tool_output
from greenroom.tools.tool import ToolError
from tests.support.floods import EVENTS, Answer, flooding, mcp, mcp_text, sse

MANY = b"[" + b"[]," * 100_000 + b"1]"
# It answers a call with the value of its `say`, a Python expression.
STDIO = r"""
import json, sys
info = {"name": "flood", "version": "1"}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info},
    "tools/list": {"tools": []},
}
def text(words):
    result = b'{"content": [{"type": "text", "text": "%s"}]}' % words
    return b'{"jsonrpc": "2.0", "id": %d, "result": %s}\n' % (asked["id"], result)
def pings(count):
    out.write(b'{"jsonrpc": "2.0", "id": "p", "method": "ping"}\n' * count)
    return text(b"ok")
out, pongs = sys.stdout.buffer, 0
for asked in map(json.loads, sys.stdin):
    if "method" not in asked:
        pongs += 1
    elif asked["method"] == "tools/call":
        out.write(eval(asked["params"]["arguments"]["say"]))
    elif "id" in asked:
        answer = {"jsonrpc": "2.0", "id": asked["id"], "result": results[asked["method"]]}
        out.write(json.dumps(answer).encode() + b"\n")
    out.flush()
"""


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setenv(CONNECT_TIMEOUT_VARIABLE, "2m")


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr("greenroom.bounded_http.MOST_MESSAGE_BYTES", 5 * 2**19)


@pytest.fixture
async def say():
    server = McpServer(name="s", transport="stdio", command=sys.executable, args=("-c", STDIO))
    async with aclosing(McpConnection(server)) as connection:

        async def say(expression):
            return (await connection.call("get", {"say": expression})).text

        yield say


async def over_http(respond):
    with flooding(respond) as url:
        async with aclosing(
            McpConnection(McpServer(name="s", transport="http", url=url))
        ) as server:
            return (await server.call("get", {})).text


@pytest.mark.parametrize(
    ("expression", "fault"),
    [("b' ' * (2**25 + 1)", "larger than 32 MiB"), ("b'[],' * 100_000 + b'\\n'", "100,000 values")],
)
async def test_a_process_that_sends_too_much_is_started_again(say, expression, fault):
    with pytest.raises(ToolError, match=fault):
        await say(expression)
    assert await say("text(b'Hello')") == "Hello"


async def test_logs_and_damaged_text_on_a_process_s_output_do_no_harm(say):
    logs = r"b'Starting\n\n{}\n' + b'[' * 5000 + b'\n'"
    assert await say(rf"{logs} + text(b'caf\xe9 \\ud83d')") == "caf\ufffd \ufffd"


async def test_a_server_s_own_requests_are_answered_up_to_a_limit(say):
    await say("pings(700)")
    while (answered := int(await say("text(b'%d' % pongs)"))) < 600:
        pass
    assert answered == 600


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize(("kind", "start"), [("application/json", b""), (EVENTS, b"data: ")])
async def test_an_answer_that_never_ends_is_refused(small_limit, kind, start, gzip):
    endless = Answer(chain([start], repeat(b" " * 2**20)), kind, gzip)
    with pytest.raises(ToolError, match="larger than 32 MiB"):
        await over_http(mcp(lambda id: endless))


@pytest.mark.parametrize(
    "answer", [Answer([MANY], "application/json"), Answer([b': "\ndata: ' + MANY + b"\n\n"])]
)
async def test_an_answer_with_too_many_values_is_refused(answer):
    with pytest.raises(ToolError, match="100,000 values"):
        await over_http(mcp(lambda id: answer))


async def test_the_limit_is_for_each_event_and_not_for_the_stream(small_limit):
    def answer(id):
        result = sse({"jsonrpc": "2.0", "id": id, "result": mcp_text("Hello")})
        return Answer([*[b": " + b" " * 2**20 + b"\r\n\r\n"] * 3, result], gzip=True)

    assert await over_http(mcp(answer)) == "Hello"


@pytest.mark.parametrize(("count", "size"), [(1000, 0), (1, 2**20)])
async def test_a_list_that_never_ends_is_refused(count, size):
    tools = [{"name": "a", "description": "x" * size, "inputSchema": {}}] * count
    with pytest.raises(ToolError, match="more than 5,000 tools, or 8 MiB"):
        await over_http(mcp(None, lambda cursor: {"tools": tools, "nextCursor": "more"}))


def test_a_result_shows_at_most_a_hundred_images():
    images = [types.ImageContent(data="aGVsbG8=", mime_type="image/png")] * 101
    output = tool_output(types.CallToolResult(content=images))
    assert len(output.images) == 100 and "first 100 of 101 images" in output.text
