"""Serves the script on loopback as Chat Completions, so that the product takes it for a model."""

import json
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from greenroom.cli.demo.script import Line, next_line

NAME = "not-a-model"


@asynccontextmanager
async def scripted_model() -> AsyncIterator[str]:
    """Serves the script, and yields its base URL."""
    app = web.Application()
    app.router.add_get("/v1/models", _list_models)
    app.router.add_post("/v1/chat/completions", _complete)
    async with listening(app) as url:
        yield f"{url}/v1"


@asynccontextmanager
async def listening(app: web.Application) -> AsyncIterator[str]:
    """Serves an application on a free port of loopback, and yields its address."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _list_models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": NAME, "object": "model"}]})


async def _complete(request: web.Request) -> web.Response:
    try:
        line = _line_for(await request.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        return web.json_response({"error": {"message": "This is no chat request."}}, status=400)
    head = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": NAME}
    chunks = (json.dumps(head | {"choices": [{"index": 0, **each}]}) for each in _choices(line))
    body = "".join(f"data: {data}\n\n" for data in (*chunks, "[DONE]"))
    return web.Response(text=body, content_type="text/event-stream")


def _line_for(request: dict[str, Any]) -> Line:
    system, asked, results = "", "", list[str]()
    for message in request["messages"]:
        role, content = message["role"], message.get("content") or ""
        text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        if role in ("system", "developer"):
            system += text
        elif role == "user":
            asked, results = text, []
        elif role == "tool":
            results.append(text)
    tools = [tool["function"]["name"] for tool in request.get("tools", ())]
    return next_line(system, asked, results, tools)


def _choices(line: Line) -> Iterator[dict[str, Any]]:
    if isinstance(line, str):
        yield from ({"delta": {"content": word}} for word in re.findall(r"\S+\s*", line))
    else:
        function = {"name": line.tool, "arguments": json.dumps(line.arguments)}
        call = {"index": 0, "id": f"call_{secrets.token_hex(6)}", "type": "function"}
        yield {"delta": {"tool_calls": [call | {"function": function}]}}
    yield {"delta": {}, "finish_reason": "stop" if isinstance(line, str) else "tool_calls"}
