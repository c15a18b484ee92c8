"""Serves a list of tools. There are no sessions, in any revision, so any replica can answer."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from greenroom.agents.problems import did_you_mean
from greenroom.models.encoding import encode, mend
from greenroom.platform.core.operations import Actor
from greenroom.server.bodies import MAX_CALL_BYTES
from greenroom.server.errors import as_refusal, headers_of
from greenroom.server.gateway.exchange import KEEP_ALIVE_S, Exchange
from greenroom.server.gateway.forward import forward

_VERSION = version("greenroom")

Answered = str | dict[str, Any]


@dataclass(frozen=True, slots=True)
class ServedTool:
    listing: types.Tool
    run: Callable[[Actor, dict[str, Any]], Coroutine[Any, Any, Answered]]  # or raises a `Refusal`


async def serve_tools(
    exchange: Exchange,
    name: str,
    tools: Sequence[ServedTool],
    instructions: str | None = None,
    *,
    withdrawn: Callable[[], object] = bool,
    meta: dict[str, Any] | None = None,  # a result's `_meta`, which its tool may fill in
) -> None:
    named = {tool.listing.name: tool for tool in tools}

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listing for tool in tools])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (tool := named.get(params.name)) is None:
            hint = did_you_mean(params.name, named) or f" The tools are {', '.join(named)}."
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool.{hint}")
        try:
            answer = await _attended(context, tool.run(exchange.actor, params.arguments or {}))
        except Exception as error:
            return types.CallToolResult(content=[_text(_explained(error))], is_error=True)
        if isinstance(answer, str):
            return types.CallToolResult(content=[_text(answer)], _meta=meta)
        text = encode(answer).decode()
        return types.CallToolResult(content=[_text(text)], structured_content=answer, _meta=meta)

    server: Server[Any] = Server(
        name,
        version=_VERSION,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    # The SDK's check of Host and Origin stays off: a page on another site has no key to send.
    streams = "text/event-stream" in exchange.request.headers.get("accept", "")
    manager = StreamableHTTPSessionManager(
        server,
        stateless=True,
        json_response=not streams,
        json_cancel_on_disconnect=True,
        max_request_body_size=MAX_CALL_BYTES,
    )
    await exchange.request.body()  # so that its refusal is not wrapped by the manager's task group
    async with manager.run():
        await forward(exchange, manager.handle_request, withdrawn=withdrawn)


async def _attended(
    context: ServerRequestContext[Any], work: Coroutine[Any, Any, Answered]
) -> Answered:
    """Reports progress, on which clients extend their time limit.

    The work has a task of its own, because anyio would cancel it again at each step of clean-up.
    """
    task = asyncio.create_task(work)
    try:
        for beat in count(1):
            if (await asyncio.wait([task], timeout=KEEP_ALIVE_S))[0]:
                break
            await context.session.report_progress(beat * KEEP_ALIVE_S, message="Still working")
        return task.result()
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])


def _explained(error: Exception) -> str:
    refusal = as_refusal(error)
    wait = headers_of(refusal).get("Retry-After")
    return f"{refusal}\nTry again in {wait} s." if wait else str(refusal)


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=mend(text))
