"""OpenAI's Chat Completions."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

from greenroom.models.calls import WireIds, clean_name, sendable_arguments
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Image,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from greenroom.models.model import ANY_OBJECT
from greenroom.models.wires.chat_reader import ChatReader
from greenroom.models.wires.draft import Draft, Feature, is_closed
from greenroom.models.wires.wire import NOTHING, Wire

if TYPE_CHECKING:
    from openai.types.chat import (
        ChatCompletionAssistantMessageParam,
        ChatCompletionContentPartParam,
        ChatCompletionMessageFunctionToolCallParam,
        ChatCompletionMessageParam,
    )
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

_JSON_MODE = {"type": "json_object"}  # which more servers know than schemas
_PAST_REASONING = Feature(
    "earlier reasoning", ("reasoning_content", "reasoning_details", "'reasoning'", ".reasoning")
)
_FREE_ORDER = Feature(
    "user messages out of turn", ("must alternate", "successive user", "role 'user' after role")
)


def body(draft: Draft) -> dict[str, object]:
    request, options = draft.request, draft.request.options
    schema = options.output_schema
    shape = {"name": "answer", "schema": schema, "strict": is_closed(schema)}
    exact = {"type": "json_schema", "json_schema": shape}
    system = draft.offer_schema("response_format", _JSON_MODE if schema == ANY_OBJECT else exact)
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
    if draft.offer_tools(none="none", required="required"):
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
    if shown:
        messages.append(_user(shown))
    return messages if draft.use(_FREE_ORDER) else _alternating(messages)


def _alternating(messages: list[ChatCompletionMessageParam]) -> list[ChatCompletionMessageParam]:
    """Gemma's and Mistral's templates take a user's message only after the assistant's."""
    spaced = messages[:1]
    for before, message in pairwise(messages):
        if message["role"] == "user" and before["role"] != "assistant":
            spaced.append({"role": "assistant", "content": "Noted."})
        spaced.append(message)
    return spaced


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


WIRE = Wire(body, ChatReader)
