"""The proxy's route to the spec's tools, which the CLI sees as one MCP server.

They run outside the sandbox as they do for a chat agent, so the address rule, the vault and a
test's stubs hold, and the job learns no address and no secret.
"""

import asyncio
import json
import secrets
from typing import Any

from aiohttp import web

from greenroom.models.messages import AssistantMessage, Image, ToolCall
from greenroom.policy.mcp_names import PREFIX, safe_name
from greenroom.runtime.harness.cli import MCP_NAME, MCP_URL
from greenroom.runtime.loop import NEEDS_APPROVAL
from greenroom.runtime.thread import Thread, Waiting
from greenroom.runtime.toolbox import Toolbox

_CLI_PREFIX = f"{PREFIX}{MCP_NAME}__"
_ROOM = 64 - len(_CLI_PREFIX)


class ToolServer:
    def __init__(self, toolbox: Toolbox, thread: Thread) -> None:
        self._thread = thread
        self._toolbox = toolbox
        self._names: dict[str, str] = {}  # as listed, to the spec's
        for spec in self._toolbox.specs:
            # Some CLIs respell a hyphen.
            listed = safe_name(spec.name.removeprefix(PREFIX).replace("-", "_"), _ROOM)
            if listed in self._names:
                listed = safe_name(f"{spec.name}.".replace("-", "."), _ROOM)
            self._names[listed] = spec.name

    def __bool__(self) -> bool:
        return bool(self._names)

    def serves(self, called: str) -> bool:
        """Whether a called tool is one of these. Codex leaves the server's name out of it."""
        return called.removeprefix(_CLI_PREFIX) in self._names

    async def handle(self, request: web.BaseRequest, body: bytes) -> web.Response:
        import httpx2
        from mcp.server.lowlevel import Server
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        server: Server[Any] = Server(MCP_NAME, on_list_tools=self._list, on_call_tool=self._call)
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        asked = httpx2.Request("POST", MCP_URL, headers=request.raw_headers, content=body)
        async with manager.run():
            answer = await httpx2.ASGITransport(manager.handle_request).handle_async_request(asked)
            content = await answer.aread()
        return web.Response(status=answer.status_code, headers=answer.headers, body=content)

    async def _list(self, context: object, params: object) -> Any:
        from mcp import types

        tools = [
            types.Tool(name=name, description=spec.description, input_schema=spec.parameters)
            for name, spec in zip(self._names, self._toolbox.specs, strict=True)
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, context: object, params: Any) -> Any:
        from mcp import types

        name = self._names.get(params.name, params.name)
        call = ToolCall(f"call_{secrets.token_hex(10)}", name, json.dumps(params.arguments or {}))
        # Told from here, by the spec's name: a model may also call it from within a script.
        self._thread.add(AssistantMessage((call,)))
        try:
            (result,) = await self._toolbox.run([call], self._thread)
        except Waiting:  # The CLI is stopped, and starts again with the call's result.
            self._thread.halt("waiting", NEEDS_APPROVAL)
            return await asyncio.Future()
        content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
        images = (part.embedded() for part in result.parts if isinstance(part, Image))
        for kind, data in filter(None, images):
            content.append(types.ImageContent(data=data, mime_type=kind))
        return types.CallToolResult(content=content, is_error=result.is_error)
