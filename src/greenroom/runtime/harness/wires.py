"""What the proxy reads and changes in a CLI's calls to its model, on each of the three wires."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from greenroom.models.connection import Connection, WireName
from greenroom.models.messages import Text, ToolResult
from greenroom.models.model import Delta
from greenroom.models.routes import WIRE_PATHS
from greenroom.models.wires.chat_reader import ChatReader
from greenroom.models.wires.messages import MessagesReader
from greenroom.models.wires.responses import ResponsesReader
from greenroom.models.wires.wire import Reader

ROUTES = {wire: f"/v1{path}" for wire, path in WIRE_PATHS.items()}
# Any other kind runs at the provider, such as a web search, and would give the job a network.
_LOCAL_TOOLS = (None, "function", "custom", "namespace", "tool_search")
# These reach other servers or other models, or go on where the meter cannot follow.
_REMOVED = ("mcp_servers", "web_search_options", "plugins", "models", "fallbacks", "background")


def confined(request: dict[str, Any], upstream: Connection) -> dict[str, Any]:
    """The request, for the job's model whichever it names."""
    body = {key: value for key, value in request.items() if key not in _REMOVED}
    body["model"] = upstream.model
    for holder in (body, *_history(body)):  # Responses takes tools among its input too
        if holder.get("tools"):
            holder["tools"] = [tool for tool in holder["tools"] if tool.get("type") in _LOCAL_TOOLS]
    if upstream.wire == "chat" and body.get("stream"):
        body["stream_options"] = {"include_usage": True}
    return body


def _history(body: dict[str, Any]) -> list[dict[str, Any]]:
    history = body.get("messages") or body.get("input")
    return history if isinstance(history, list) else []


def tool_results(body: dict[str, Any]) -> Iterator[ToolResult]:
    for id, holder, key in _results(body):
        content = holder.get(key)
        if not isinstance(content, str):
            content = "\n".join(block["text"] for block in content or () if "text" in block)
        yield ToolResult(id, (Text(content),), bool(holder.get("is_error")))


def add_to_results(body: dict[str, Any], notes: Mapping[str, str]) -> None:
    """Ends the result of each call in `notes` with its text."""
    for id, holder, key in _results(body):
        if id not in notes:
            continue
        if isinstance(holder.get(key), list):
            kind = "input_text" if key == "output" else "text"
            holder[key].append({"type": kind, "text": notes[id]})
        else:
            holder[key] = f"{holder.get(key) or ''}\n{notes[id]}"


def _results(body: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Finds each result: its call's id, the object that holds it, and its key there."""
    for item in _history(body):
        if item.get("role") == "tool":
            yield str(item["tool_call_id"]), item, "content"
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield str(item["call_id"]), item, "output"
        elif isinstance(item.get("content"), list):
            for block in item["content"]:
                if block.get("type") == "tool_result":
                    yield str(block["tool_use_id"]), block, "content"


class _Messages(MessagesReader):
    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        if event.get("type") != "message":
            return super().read(event, deltas)
        super().read({"type": "message_start", "message": event}, deltas)  # it was not streamed
        for index, block in enumerate(event["content"]):
            start = {"type": "content_block_start", "index": index, "content_block": block}
            super().read(start, deltas)
        return super().read({"type": "message_stop"}, deltas)


class _Responses(ResponsesReader):
    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        item = event.get("item") or {}
        if event.get("object") == "response":  # it was not streamed
            event = {"type": "response.completed", "response": event}
        elif item.get("type") == "custom_tool_call":  # takes plain text, such as a patch
            arguments = json.dumps({"input": item.get("input", "")})
            event = {**event, "item": {**item, "type": "function_call", "arguments": arguments}}
        super().read(event, deltas)


READERS: dict[WireName, Callable[[], Reader]] = {
    "chat": ChatReader,
    "responses": _Responses,
    "messages": _Messages,
}
