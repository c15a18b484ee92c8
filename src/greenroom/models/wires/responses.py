"""OpenAI's Responses, with nothing stored at the provider."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, cast

from greenroom.models.calls import WireIds, clean_name, sendable_arguments
from greenroom.models.failures import event_failure
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from greenroom.models.model import Delta
from greenroom.models.profiles import Feature
from greenroom.models.wires.body import BodyBuilder, is_closed
from greenroom.models.wires.wire import NOTHING, Reader, Wire, not_blank

if TYPE_CHECKING:
    from openai.types.responses import EasyInputMessageParam, ResponseInputItemParam
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

_PAST_REASONING = Feature(
    "earlier reasoning",
    ("invalid_encrypted_content", "could not be verified", "of type 'reasoning'", "id 'rs_"),
    lasting=False,
)
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def body(builder: BodyBuilder) -> dict[str, object]:
    request, options = builder.request, builder.request.options
    schema = options.output_schema
    shape = {"type": "json_schema", "name": "answer", "schema": schema, "strict": is_closed(schema)}
    system = builder.offer_schema("text.format", shape, "response_format")
    effort, limit = builder.effort, options.max_output_tokens
    reasoning = builder.offer("reasoning.effort", effort, "reasoning", "effort", variant=effort)
    if reasoning:
        builder.offer("reasoning.summary", "auto", "reasoning summar")
    builder.offer_temperature(reasoning)
    builder.offer("max_output_tokens", limit, variant=limit)
    builder.offer("include", ["reasoning.encrypted_content"], "encrypted content is not supported")
    builder.offer_openai_caching()

    core: ResponseCreateParamsStreaming = {
        "model": builder.name,
        "input": _history(builder),
        "store": False,
        "stream": True,
    }
    if system:
        core["instructions"] = system
    if builder.offer_tools(none="none", required="required"):
        core["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,  # the default would make every optional argument required
            }
            for tool in request.tools
        ]
    return {**core, **builder.extras}


def _history(builder: BodyBuilder) -> list[ResponseInputItemParam]:
    items: list[ResponseInputItemParam] = []
    ids = WireIds()
    for message in builder.request.messages:
        if isinstance(message, AssistantMessage):
            items += _assistant(message, builder, ids)
        elif isinstance(message, ToolResult):
            id, output = ids.result(message), _content(message.parts)
            items.append({"type": "function_call_output", "call_id": id, "output": output})
        else:
            content = _content(message.parts)
            items.append({"type": "message", "role": "user", "content": content})
    return items


def _content(parts: tuple[Content, ...]) -> str | list[Any]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text or NOTHING
    content = not_blank(parts)
    if all(isinstance(part, Text) for part in content):
        return text_of(tuple(content)) or NOTHING
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": part.url, "detail": "auto"}
        for part in content
    ]


def _assistant(
    message: AssistantMessage, builder: BodyBuilder, ids: WireIds
) -> list[ResponseInputItemParam]:
    own = message.model == builder.model_id
    items: list[ResponseInputItemParam] = []
    call_ids = ids.calls(message)
    unsent = iter(call_ids)
    for part in message.parts:
        if isinstance(part, ToolCall):
            items.append(
                {
                    "type": "function_call",
                    "call_id": next(unsent),
                    "name": clean_name(part.name),
                    "arguments": sendable_arguments(part.arguments),
                }
            )
        elif isinstance(part, Text):
            if part.text:
                said: EasyInputMessageParam = {
                    "type": "message",
                    "role": "assistant",
                    "content": part.text,
                }
                if own and part.opaque and "phase" in part.opaque:
                    said["phase"] = part.opaque["phase"]
                items.append(said)
        elif (
            own and (part.opaque or {}).get("type") == "reasoning" and builder.use(_PAST_REASONING)
        ):
            items.append(cast("ResponseInputItemParam", part.opaque))
    while items and items[-1].get("type") == "reasoning":  # refused without what it led to
        items.pop()
    return items


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._done: list[dict[str, Any]] = []
        self._open_calls: dict[str, dict[str, Any]] = {}
        self._text: list[str] = []

    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta" or kind == "response.refusal.delta":
            if text := event["delta"]:
                self._text.append(text)
                deltas.append(Delta("text", text))
        elif kind in _REASONING_DELTAS:
            if text := event["delta"]:
                deltas.append(Delta("reasoning", text))
        elif kind == "response.function_call_arguments.delta":
            if call := self._open_calls.get(event.get("item_id", "")):
                call["pieces"].append(event["delta"])
            self.size += len(event["delta"])
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            deltas.append(Delta("reasoning", "\n\n"))
        elif kind == "response.output_item.added":
            item = event["item"]
            if item["type"] == "function_call":
                self._open_calls[item.get("id", "")] = {**self.keep(item), "pieces": []}
        elif kind == "response.output_item.done":
            self._done.append(self.keep(event["item"]))
            self.size += 1  # a model that reasons in silence shows its progress only so
        elif kind in ("response.completed", "response.incomplete"):
            self._end(event["response"])
        elif kind == "response.failed":
            raise event_failure(event["response"].get("error") or "the response failed")
        elif kind == "error" or event.get("error"):
            raise event_failure(event)
        elif kind is None and "output" in event:  # from a server that does not stream
            self._end(event)
            deltas += (Delta("text", p.text) for p in self.parts() if isinstance(p, Text))

    def _end(self, response: dict[str, Any]) -> None:
        self.ended = True
        self._done = self._done or list(map(self.keep, response.get("output") or ()))
        if usage := response.get("usage"):
            self.count(usage, "input_tokens", "output_tokens")
        reason = (response.get("incomplete_details") or {}).get("reason")
        blocks = (block for item in self._done for block in item.get("content") or ())
        refusals = [
            block.get("refusal") or "" for block in blocks if block.get("type") == "refusal"
        ]
        if reason == "content_filter" or refusals:
            self.finish, self.explanation = "refusal", " ".join(refusals)[:300]
        else:
            self.finish = "length" if response.get("status") == "incomplete" else "stop"

    def parts(self) -> list[Part]:
        parts = [part for item in self._done if (part := _part(item))]
        if self._text and not any(isinstance(part, Text) for part in parts):
            parts.append(Text("".join(self._text)))
        closed = {item.get(key) for item in self._done for key in ("id", "call_id")} - {None}
        for call in self._open_calls.values():
            if closed.isdisjoint((call.get("id"), call.get("call_id"))):
                arguments = "".join(call["pieces"])
                parts.append(ToolCall(call.get("call_id") or "", call["name"], arguments))
        return parts


def _part(item: dict[str, Any]) -> Part | None:
    if item["type"] == "function_call":
        arguments = item.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall(item.get("call_id") or "", item["name"], text)
    if item["type"] == "message":
        text = "".join(b.get("text") or b.get("refusal") or "" for b in item.get("content") or ())
        phase = item.get("phase")
        return Text(text, opaque={"phase": phase} if phase else None) if text else None
    if item["type"] == "reasoning":
        text = "\n\n".join(b["text"] for b in item.get("summary") or item.get("content") or ())
        # Nothing is stored, so an item that holds only its id would be refused as unknown.
        whole = item.get("encrypted_content") or item.get("content")
        kept = {key: value for key, value in item.items() if value is not None and key != "status"}
        return Reasoning(text, kept if whole else None) if text or whole else None
    return None


WIRE = Wire(body, ResponsesReader)
