"""A Chat Completions request, read into a `Call`."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from greenroom.models.messages import Content, Image, Text, ToolCall, ToolResult, text_of
from greenroom.models.model import ANY_OBJECT
from greenroom.runtime.call import Call
from greenroom.server.gateway import reading
from greenroom.server.gateway.turns.conversation import ConversationBuilder
from greenroom.server.gateway.turns.request import ToolChoice, TurnRequest
from greenroom.server.gateway.turns.shape import (
    ImageUrl,
    Shape,
    Tokens,
    UserName,
    one_fault,
    split_data,
)

_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")


class _TextPart(Shape):
    type: Literal["text"]
    text: str


class _Refusal(Shape):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class _ImageUrl(Shape):
    url: ImageUrl


class _ImagePart(Shape):
    type: Literal["image_url"]
    image_url: Annotated[_ImageUrl, BeforeValidator(lambda v: {"url": v} if type(v) is str else v)]


class _File(Shape):
    filename: str = "attachment"
    file_data: str


class _FilePart(Shape):
    type: Literal["file"]
    file: _File


_Part = Annotated[_TextPart | _Refusal | _ImagePart | _FilePart, Field(discriminator="type")]


def _as_parts(content: Any) -> Any:
    """Returns content as parts, without returned reasoning, which no provider takes unsigned."""
    if isinstance(content, list):
        return [p for p in content if not (isinstance(p, dict) and p.get("type") in _THOUGHTS)]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


class _Invocation(BaseModel):
    name: str
    arguments: Annotated[str, BeforeValidator(_as_json)] = "{}"


class _ToolCall(BaseModel):
    id: str
    function: _Invocation


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Part] | None, BeforeValidator(_as_parts)] = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


class _Function(Shape):
    name: str = Field(pattern=reading.TOOL_NAME)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(Shape):
    type: Literal["function"] = "function"
    function: _Function


class _Named(BaseModel):
    name: str


class _ChosenTool(BaseModel):
    function: _Named


class _Allowed(BaseModel):
    mode: Literal["auto", "required"] = "auto"
    tools: list[_ChosenTool]


class _AllowedTools(BaseModel):
    allowed_tools: _Allowed


_ToolChoice = Annotated[
    Literal["none", "auto", "required"] | _ChosenTool | _AllowedTools | None,
    one_fault('none, auto, required, {"type": "function", …} or {"type": "allowed_tools", …}'),
]


class _JsonSchema(BaseModel):
    shape: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    def shape(self) -> dict[str, Any] | None:
        if self.type == "text":
            return None
        return self.json_schema.shape if self.json_schema else ANY_OBJECT


class _StreamOptions(Shape):
    include_usage: bool | None = None


class OpenAIRequest(TurnRequest):
    """Holds what Chat Completions and Responses spell alike."""

    user: UserName | None = None
    safety_identifier: UserName | None = None

    def end_user(self) -> tuple[str | None, str]:
        return (self.user, "user") if self.user else (self.safety_identifier, "safety_identifier")


class ChatRequest(OpenAIRequest):
    format_field = "response_format"
    ignores_bad_user = True

    messages: list[_Message]
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    response_format: _ResponseFormat | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None

    def limits(self) -> dict[str, int | None]:
        return {"max_tokens": self.max_tokens, "max_completion_tokens": self.max_completion_tokens}

    def call(self) -> Call:
        conversation = ConversationBuilder("messages", "`tool` message")
        for index, message in enumerate(self.messages):
            parts = _content(conversation, message)
            if message.role == "user":
                conversation.ask(parts)
            elif message.role == "tool":
                result = ToolResult(message.tool_call_id or "", parts)
                conversation.answer(result, index, "tool_call_id")
            elif message.role == "assistant":
                conversation.say([*(p for p in parts if isinstance(p, Text)), *_calls(message)])
            else:
                conversation.instruct(text_of(parts))
        functions = (tool.function for tool in self.tools or ())
        tools = [reading.client_tool(f.name, f.description, f.parameters) for f in functions]
        schema = self.response_format.shape() if self.response_format else None
        return self.call_of(conversation, tools, self._choice(), schema)

    def _choice(self) -> ToolChoice:
        if isinstance(choice := self.tool_choice, _ChosenTool):
            return ToolChoice("required", [choice.function.name])
        if isinstance(choice, _AllowedTools):
            allowed = choice.allowed_tools
            return ToolChoice(allowed.mode, [tool.function.name for tool in allowed.tools])
        return ToolChoice(choice or "auto")


def _content(conversation: ConversationBuilder, message: _Message) -> tuple[Content, ...]:
    parts: list[Content] = []
    for part in message.content or ():
        if part.type == "image_url":
            parts.append(Image(part.image_url.url))
        elif part.type == "file":
            parts.append(conversation.attach(part.file.filename, *split_data(part.file.file_data)))
        elif part.text:
            parts.append(Text(part.text))
    return tuple(parts)


def _calls(message: _Message) -> list[ToolCall]:
    return [ToolCall(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
