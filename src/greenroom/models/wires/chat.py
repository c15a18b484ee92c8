"""OpenAI's Chat Completions, as the many servers that copy it really speak it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from greenroom.models.calls import WireIds, clean_name, parse_arguments, sendable_arguments
from greenroom.models.failures import event_failure
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Image,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from greenroom.models.model import Delta
from greenroom.models.wires.draft import Draft, Feature, is_closed
from greenroom.models.wires.wire import NOTHING, Finish, Reader, Wire, openai_usage

if TYPE_CHECKING:
    from openai.types.chat import (
        ChatCompletionAssistantMessageParam,
        ChatCompletionContentPartParam,
        ChatCompletionMessageFunctionToolCallParam,
        ChatCompletionMessageParam,
    )
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "refusal"}
_PAST_REASONING = Feature(
    "earlier reasoning", ("reasoning_content", "reasoning_details", "'reasoning'", ".reasoning")
)


def body(draft: Draft) -> dict[str, object]:
    request, options = draft.request, draft.request.options
    schema = options.output_schema
    shape = {"name": "answer", "schema": schema, "strict": is_closed(schema)}
    system = draft.offer_schema("response_format", {"type": "json_schema", "json_schema": shape})
    effort = options.effort
    reasoning = draft.offer(
        "reasoning_effort", effort, "reasoning", "effort", "think", variant=effort
    )
    draft.offer_temperature(reasoning)
    # OpenAI's reasoning models know only the new name, and many other servers only the old.
    limit, names = options.max_output_tokens, ["max_tokens", "max_completion_tokens"]
    for name in reversed(names) if draft.is_openai else names:
        if draft.offer(name, limit, variant=limit):
            break
    draft.offer("stream_options", {"include_usage": True}, "include_usage")
    draft.offer_openai_caching()

    messages = _history(draft)
    if system:
        messages.insert(0, {"role": "system", "content": system})
    core: CompletionCreateParamsStreaming = {
        "model": draft.name,
        "messages": messages,
        "stream": True,
    }
    if request.tools and (request.may_call_tools or draft.offer("tool_choice", "none")):
        core["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                },
            }
            for t in request.tools
        ]
    return {**core, **draft.extras}


def _history(draft: Draft) -> list[ChatCompletionMessageParam]:
    messages: list[ChatCompletionMessageParam] = []
    ids = WireIds()
    # A tool message holds only text, so its images follow the last of the round's results.
    shown: list[Content] = []
    for message in draft.request.messages:
        if isinstance(message, ToolResult):
            id, parts = ids.result(message), message.parts
            if len(parts) == 1 and isinstance(parts[0], Text):
                text = parts[0].text
            else:
                content = draft.content(parts)
                text = text_of(tuple(content))
                if images := [part for part in content if isinstance(part, Image)]:
                    shown += [Text(f"From the result of tool call {id}:"), *images]
                    text = text or "The image follows."
            messages.append({"role": "tool", "tool_call_id": id, "content": text or NOTHING})
            continue
        if shown:
            messages.append(_user(shown))
            shown = []
        if isinstance(message, AssistantMessage):
            messages += _assistant(message, draft, ids)
        else:
            messages.append(_user(draft.content(message.parts)))
    return [*messages, _user(shown)] if shown else messages


def _user(content: list[Content]) -> ChatCompletionMessageParam:
    if all(isinstance(part, Text) for part in content):
        return {"role": "user", "content": text_of(tuple(content)) or NOTHING}
    blocks: list[ChatCompletionContentPartParam] = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in content
    ]
    return {"role": "user", "content": blocks}


def _assistant(
    message: AssistantMessage, draft: Draft, ids: WireIds
) -> list[ChatCompletionMessageParam]:
    own = message.model == draft.model_id
    texts = []
    calls: list[ChatCompletionMessageFunctionToolCallParam] = []
    thoughts: dict[str, Any] = {}
    call_ids = iter(ids.calls(message))
    for part in message.parts:
        if isinstance(part, ToolCall):
            name, arguments = clean_name(part.name), sendable_arguments(part.arguments)
            call: ChatCompletionMessageFunctionToolCallParam = {
                "id": next(call_ids),
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            if own and part.opaque and "extra_content" in part.opaque:
                cast(dict[str, Any], call)["extra_content"] = part.opaque["extra_content"]
            calls.append(call)
        elif isinstance(part, Text):
            texts.append(part.text)
        elif own and part.opaque and "field" in part.opaque and draft.use(_PAST_REASONING):
            thoughts[part.opaque["field"]] = part.opaque.get("details", part.text)
    text = "\n\n".join(texts)
    sent: ChatCompletionAssistantMessageParam = {"role": "assistant", "content": text or None}
    if calls:
        sent["tool_calls"] = calls
    cast(dict[str, Any], sent).update(thoughts)
    return [sent] if text or calls else []


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    opaque: dict[str, Any] | None = None


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._calls: list[_Call] = []
        self._at_index: dict[int | None, _Call] = {}
        self._refused = False

    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta") or choice.get("message"):
                text = delta.get("content")
                if len(delta) > 1 or not text:
                    self._read_the_rest(delta, deltas)
                if isinstance(text, list):  # Mistral's typed chunks
                    text = "".join(chunk.get("text", "") for chunk in text)
                if text:
                    self._text.append(text)
                    deltas.append(Delta("text", text))
            if reason := choice.get("finish_reason"):
                if reason in ("error", "insufficient_system_resource"):
                    raise event_failure(event.get("error") or choice.get("error") or reason)
                self.finish = "refusal" if self._refused else _FINISHES.get(reason, "stop")
        elif event.get("error") or event.get("object") == "error":
            raise event_failure(event)
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")

    def _read_the_rest(self, delta: dict[str, Any], deltas: list[Delta]) -> None:
        for name in ("reasoning_content", "reasoning"):
            if thought := delta.get(name):
                self._reasoning_field = name
                self._reasoning.append(thought)
                deltas.append(Delta("reasoning", thought))
                break
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._text.append(refusal)
            deltas.append(Delta("text", refusal))
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)

    def _read_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        continues = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if last and continues and "data" not in detail:
            joined = {
                k: last[k] + (detail.get(k) or "") for k in ("text", "summary") if last.get(k)
            }
            last.update({key: value for key, value in detail.items() if value}, **joined)
        else:
            self._details.append(detail)

    def _read_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        id, name, index = str(piece.get("id") or ""), function.get("name") or "", piece.get("index")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._at_index.get(index)
        if index is None and self._calls:
            call = next((c for c in reversed(self._calls) if id and c.id == id), self._calls[-1])
        if call is None or _starts_another(call, id, name, arguments):
            call = self._at_index[index] = _Call()
            self._calls.append(call)
        call.id = call.id or id
        if name != call.name:
            call.name += name
        call.arguments.append(arguments)
        if extra := piece.get("extra_content"):
            call.opaque = {"extra_content": extra}

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._reasoning or self._details:
            opaque: dict[str, Any] = {"field": self._reasoning_field}
            if self._details:
                opaque = {"field": "reasoning_details", "details": self._details}
            parts.append(Reasoning("".join(self._reasoning), opaque))
        if self._text:
            parts.append(Text("".join(self._text)))
        parts += (ToolCall(c.id, c.name, "".join(c.arguments), c.opaque) for c in self._calls)
        return parts


def _starts_another(call: _Call, id: str, name: str, arguments: str) -> bool:
    """An index is not enough: some servers send every call at index 0, or with none."""
    if not (name and call.name):
        return False
    if id and call.id and id != call.id:
        return True
    so_far = "".join(call.arguments)
    if parse_arguments(so_far) is not None:
        return name != call.name or bool(arguments.strip()) or not id
    return not so_far and name != call.name and bool(arguments)


WIRE = Wire(body, ChatReader)
