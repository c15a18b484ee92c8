"""Anthropic's Messages."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, cast

from greenroom.models.calls import WireIds, clean_name, parse_arguments
from greenroom.models.failures import AnswerDiscarded, event_failure
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Image,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from greenroom.models.model import Delta, Finish
from greenroom.models.profiles import Feature
from greenroom.models.usage import Usage
from greenroom.models.wires.body import CACHE_MARKERS, BodyBuilder
from greenroom.models.wires.wire import MOST_TOKENS, NOTHING, Reader, Wire, not_blank

if TYPE_CHECKING:
    from anthropic.types import (
        CacheControlEphemeralParam,
        ContentBlockParam,
        ImageBlockParam,
        MessageParam,
        TextBlockParam,
        ToolParam,
    )
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

_MAX_TOKENS = 32_000  # the wire requires a limit
_MODEST_MAX_TOKENS = 8_192
_MARKER: CacheControlEphemeralParam = {"type": "ephemeral"}
_PAST_THINKING = Feature(
    "earlier reasoning", ("`thinking` block", "redacted_thinking", "signature"), lasting=False
)
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
}


def body(builder: BodyBuilder) -> dict[str, object]:
    request, options = builder.request, builder.request.options
    shape = {"type": "json_schema", "schema": options.output_schema}
    system = builder.offer_schema("output_config.format", shape, "output_config", "output format")
    effort = "low" if options.effort == "minimal" else options.effort
    builder.offer("output_config.effort", effort, "effort", "output_config", variant=effort)
    adaptive = {"type": "adaptive", "display": "summarized"}
    builder.offer_temperature(builder.offer("thinking", effort and adaptive, "adaptive"))
    limit = options.max_output_tokens or _MAX_TOKENS
    if limit > _MODEST_MAX_TOKENS and not builder.use(
        Feature(f"max_tokens={limit}", ("max_tokens",))
    ):
        limit = _MODEST_MAX_TOKENS

    core: MessageCreateParamsStreaming = {
        "model": builder.name,
        "max_tokens": limit,
        "messages": _history(builder),
        "stream": True,
    }
    prompt: list[TextBlockParam] = [{"type": "text", "text": system}] if system.strip() else []
    tools: list[ToolParam] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    if prompt:
        core["system"] = prompt
    if builder.offer_tools(none={"type": "none"}, required={"type": "any"}):
        core["tools"] = tools
    if options.prompt_cache and builder.use(CACHE_MARKERS):
        # Four markers: the tools, the system prompt, where the last request ended (a round of
        # many calls would put it past the provider's 20-block search), and this one's end.
        asked = [cast(list[Any], m["content"]) for m in core["messages"] if m["role"] == "user"]
        marked: list[list[Any]] = [tools, prompt, *asked[-2:]]
        for blocks in marked:
            if blocks:
                blocks[-1]["cache_control"] = _MARKER
    return {**core, **builder.extras}


def _history(builder: BodyBuilder) -> list[MessageParam]:
    """Roles must alternate, so neighbours of one role share a message."""
    messages: list[MessageParam] = []
    ids = WireIds()
    blocks: list[ContentBlockParam]
    current: list[ContentBlockParam] = []
    for message in builder.request.messages:
        if isinstance(message, AssistantMessage):
            if not (blocks := _assistant(message, builder, ids)):
                continue
        elif isinstance(message, ToolResult):
            blocks = [
                {
                    "type": "tool_result",
                    "tool_use_id": ids.result(message),
                    "content": _content(message.parts),
                    "is_error": message.is_error,
                }
            ]
        else:
            blocks = [*_content(message.parts)]
        role = "user" if message.role == "tool" else message.role
        if messages and messages[-1]["role"] == role:
            current += blocks
        else:
            current = blocks
            messages.append(cast("MessageParam", {"role": role, "content": current}))
    if current and messages[-1]["role"] == "assistant" and current[-1]["type"] == "text":
        current[-1]["text"] = current[-1]["text"].rstrip()  # a paused turn may not end in a space
    return messages


def _content(parts: tuple[Content, ...]) -> list[TextBlockParam | ImageBlockParam]:
    return [
        {"type": "text", "text": part.text} if isinstance(part, Text) else _image(part)
        for part in not_blank(parts) or [Text(NOTHING)]
    ]


def _image(image: Image) -> ImageBlockParam:
    if not (embedded := image.embedded()):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    media_type: Any  # the SDK's type lists four, and the provider judges the rest
    media_type, data = embedded
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _assistant(
    message: AssistantMessage, builder: BodyBuilder, ids: WireIds
) -> list[ContentBlockParam]:
    own = message.model == builder.model_id
    blocks: list[ContentBlockParam] = []
    call_ids = iter(ids.calls(message))
    for part in message.parts:
        if isinstance(part, ToolCall):
            name, input = clean_name(part.name), parse_arguments(part.arguments) or {}
            blocks.append({"type": "tool_use", "id": next(call_ids), "name": name, "input": input})
        elif isinstance(part, Text):
            if part.text and not part.text.isspace():
                blocks.append({"type": "text", "text": part.text})
        elif own and part.opaque and part.opaque.get("type") in _THINKING_BLOCKS:
            text = {"thinking": part.text} if part.opaque["type"] == "thinking" else {}
            if builder.use(_PAST_THINKING):
                blocks.append(cast("ContentBlockParam", {**part.opaque, **text}))
    while blocks and blocks[-1]["type"] in _THINKING_BLOCKS:  # a message may not end in one
        blocks.pop()
    return blocks


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, list[str]] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)

    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta, index = event["delta"], event["index"]
            if text := delta.get("text"):
                deltas.append(Delta("text", text))
            elif text := delta.get("thinking"):
                deltas.append(Delta("reasoning", text))
            elif signature := delta.get("signature"):
                self._blocks[index]["signature"] = signature
                self.size += len(signature)
            elif text := delta.get("partial_json"):
                self.size += len(text)
            if text:
                self._pieces[index].append(text)
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = self.keep(event["content_block"])
            text = block.get("text") or block.get("thinking")
            self._pieces[event["index"]] = [text] if text else []
            self.size += len(block.get("name") or block.get("data") or "")
            if text:
                deltas.append(Delta("text" if block["type"] == "text" else "reasoning", text))
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._count(event.get("usage"))
            if event["delta"].get("stop_reason"):
                self._stop(event["delta"])
        elif kind == "message_stop":
            self.ended = True
            self.finish = self.finish or "stop"
        elif kind == "message":  # from a server that does not stream
            for index, block in enumerate(event["content"]):
                start = {"type": "content_block_start", "index": index, "content_block": block}
                self.read(start, deltas)
            self._count(event.get("usage"))
            self._stop(event)
        elif kind == "error" or event.get("error"):
            raise event_failure(event)

    def _stop(self, end: dict[str, Any]) -> None:
        reason, details = end.get("stop_reason") or "", end.get("stop_details") or {}
        if reason == "schema_enforcement_failed":
            raise AnswerDiscarded("the answer did not match its schema", worth_retrying=True)
        self.finish = _FINISHES.get(reason, "stop")
        self.explanation = str(details.get("explanation") or details.get("category") or "")

    def _count(self, usage: dict[str, Any] | None) -> None:
        if not usage:
            return
        for key in _COUNTS:
            if isinstance(count := usage.get(key), int) and 0 < count <= MOST_TOKENS:
                self._counts[key] = count
        fresh, output, read, written = self._counts.values()
        self.usage = Usage(fresh + read + written, output, read, written)

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        for index, block in self._blocks.items():
            kind, text = block["type"], "".join(self._pieces[index])
            if kind == "text" and text:
                parts.append(Text(text))
            elif kind == "thinking":
                signature = block.get("signature")
                opaque = {"type": kind, "signature": signature} if signature else None
                parts.append(Reasoning(text, opaque))
            elif kind == "redacted_thinking":
                parts.append(Reasoning("", block))
            elif kind == "tool_use":
                arguments = json.dumps(block["input"]) if block.get("input") else ""
                parts.append(ToolCall(block.get("id") or "", block["name"], text or arguments))
        return parts


WIRE = Wire(body, MessagesReader)
