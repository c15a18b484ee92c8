"""An agent as an MCP tool, in the stateless revision and with the older handshake."""

import asyncio
import threading

import pytest
from mcp import MCPError

from tests.support.command import until
from tests.support.model_server import Turn
from tests.support.protocols import mcp_client

pytestmark = pytest.mark.parametrize("mode", ["auto", "legacy"])


async def test_the_agent_is_one_tool(platform, model_server, mode):
    entry = {"name": "Travel policy", "objective": "Answers questions on travel."}
    platform.post("/agents", entry | {"spec": {"llm": {"connection": "main"}}})
    platform.promote("travel-policy")
    model_server.script("180 a night.", Turn("It is", finish="length"))
    async with mcp_client(platform.key("invoke"), "travel-policy", "prod", mode=mode) as client:
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
        [tool] = (await client.list_tools()).tools
        whole, short = [await client.call_tool(tool.name, {"message": "Limit?"}) for _ in "12"]
    assert (tool.name, tool.input_schema["required"]) == ("travel-policy", ["message"])
    assert "Answers questions on travel." in tool.description
    assert whole.content[0].text == "180 a night."
    assert "stopped short" in short.content[0].text
    assert {run["channel"] for run in platform.get("/runs")} == {"mcp"}


async def test_each_failure_says_its_cause(platform, faq, model_server, mode):
    model_server.script(Turn(status=500), Turn(status=429, headers={"Retry-After": "7"}))
    async with mcp_client(platform, "faq", mode=mode) as client:
        for arguments, cause in [
            ({"message": "Hi"}, "The agent failed"),
            ({"mesage": "Hi"}, "Did you mean 'message'?"),
        ]:
            result = await client.call_tool("faq", arguments)
            assert result.is_error and cause in result.content[0].text
        with pytest.raises(MCPError, match="HTTP 429"):  # the provider's words, in our own 429
            await client.call_tool("faq", {"message": "Hi"})
        with pytest.raises(MCPError, match="The tools are faq"):
            await client.call_tool("another", {"message": "Hi"})


async def test_a_long_call_reports_progress_and_ends_when_its_client_leaves(
    platform, faq, model_server, monkeypatch, mode
):
    monkeypatch.setattr("greenroom.server.gateway.mcp.server.KEEP_ALIVE_S", 0.02)
    model_server.script(Turn("Late.", hold=threading.Event()))
    heard = []

    async def hear(progress, total, message):
        heard.append(progress)

    async def ask():
        async with mcp_client(platform, "faq", mode=mode) as client:
            await client.call_tool("faq", {"message": "Hi"}, progress_callback=hear)

    asking = asyncio.create_task(ask())
    await until(lambda: heard and model_server.requests)
    asking.cancel()
    await until(lambda: [run["status"] for run in platform.get("/runs")] == ["cancelled"])
    await asyncio.wait([asking])
