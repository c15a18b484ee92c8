"""A Messages request, read into a `Call`."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from greenroom.models.messages import Content, Image, Text, ToolCall, ToolResult
from greenroom.runtime.call import Call
from greenroom.server.gateway import reading
from greenroom.server.gateway.turns.conversation import ConversationBuilder
from greenroom.server.gateway.turns.request import ToolChoice, TurnRequest
from greenroom.server.gateway.turns.shape import (
    Foreign,
    ImageUrl,
    Shape,
    Tokens,
    UserName,
    or_text,
    typed,
)

_BILLING = "x-anthropic-billing-header:"  # Claude Code's word to its vendor, which no model reads


class _Text(Shape):
    type: Literal["text"]
    text: str


class _Data(Shape):
    type: Literal["base64", "text"]
    media_type: str
    data: str


class _Address(Shape):
    type: Literal["url"]
    url: ImageUrl


_Source = Annotated[_Data | _Address, Field(discriminator="type")]


class _Image(Shape):
    type: Literal["image"]
    source: _Source


class _Document(Shape):
    type: Literal["document"]
    source: _Source
    title: str | None = None


class _SearchResult(Shape):
    type: Literal["search_result"]
    title: str
    source: str
    content: list[_Text]


class _ToolReference(Shape):
    type: Literal["tool_reference"]
    tool_name: str


_Content = _Text | _Image | _Document | _SearchResult | _ToolReference
_ResultBlock = Annotated[_Content, Field(discriminator="type")]


class _ToolResult(Shape):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[list[_ResultBlock] | None, or_text()] = None
    is_error: bool | None = None


class _ToolUse(Shape):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class _Thought(Shape):
    """Reasoning that comes back. No provider takes it unsigned, and the signed is stored."""

    type: Literal["thinking", "redacted_thinking"]

    def unread(self) -> Iterator[str]:
        yield from ()


_Known = _Content | _ToolResult | _ToolUse | _Thought
_Block = Annotated[_Known | Foreign, Field(discriminator="type"), typed(_Known)]


class _Message(Shape):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], or_text()]


class _Tool(Shape):
    type: Literal["custom"]
    name: str = Field(pattern=reading.TOOL_NAME)
    description: str | None = None
    input_schema: dict[str, Any] | None = None


_AnyTool = Annotated[_Tool | Foreign, Field(discriminator="type"), typed(_Tool, usual="custom")]


class _ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""

    def read(self) -> ToolChoice:
        if self.type == "auto" or self.type == "none":
            return ToolChoice(self.type)
        return ToolChoice("required", [self.name] if self.type == "tool" else None)


class _Format(Shape):
    type: Literal["json_schema"]
    shape: dict[str, Any] = Field(alias="schema")


class _OutputConfig(Shape):
    format: _Format | None = None


class _Metadata(Shape):
    user_id: UserName | None = None


class _Thinking(BaseModel):
    type: str
    display: str | None = None


class MessagesRequest(TurnRequest):
    format_field = "output_config.format"

    messages: list[_Message]
    system: Annotated[list[_Text] | None, or_text()] = None
    max_tokens: Tokens | None = None
    tools: list[_AnyTool] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # where the format stood while it was a beta
    metadata: _Metadata | None = None
    thinking: _Thinking | None = None

    @property
    def shows_reasoning(self) -> bool:
        asked = self.thinking
        return bool(asked and asked.type != "disabled" and asked.display != "omitted")

    def unread(self) -> Iterator[str]:
        yield from super().unread()
        if self.thinking:  # It says what is shown, but the spec says how much the model thinks.
            yield "thinking"

    def end_user(self) -> tuple[str | None, str]:
        return self.metadata.user_id if self.metadata else None, "metadata.user_id"

    def limits(self) -> dict[str, int | None]:
        return {"max_tokens": self.max_tokens}

    def call(self) -> Call:
        conversation = ConversationBuilder("messages", "`tool_result` block")
        for block in self.system or ():
            conversation.instruct("" if block.text.startswith(_BILLING) else block.text)
        for index, message in enumerate(self.messages):
            if message.role == "user":
                _read_user(conversation, message, index)
            elif message.role == "assistant":
                conversation.say([*_said(message)], joins=True)
            else:
                conversation.remind("\n\n".join(part.text for part in _texts(message)))
        tools = [
            reading.client_tool(tool.name, tool.description, tool.input_schema)
            for tool in self.tools or ()
            if tool.type == "custom"
        ]
        choice = self.tool_choice.read() if self.tool_choice else ToolChoice()
        format = (self.output_config and self.output_config.format) or self.output_format
        return self.call_of(conversation, tools, choice, format.shape if format else None)


def _read_user(conversation: ConversationBuilder, message: _Message, index: int) -> None:
    results = [(n, b) for n, b in enumerate(message.content) if isinstance(b, _ToolResult)]
    for place, block in results:
        parts = tuple(_content(conversation, block.content or ()))
        result = ToolResult(block.tool_use_id, parts, bool(block.is_error))
        conversation.answer(result, index, "content", place, "tool_use_id")
    if (rest := [*_content(conversation, message.content)]) or not results:
        conversation.ask(rest)


def _content(conversation: ConversationBuilder, blocks: Iterable[Shape]) -> Iterator[Content]:
    for block in blocks:
        match block:
            case _Text(text=text) if text:
                yield Text(text)
            case _Image(source=_Data() as source):
                yield Image.of(source.media_type, source.data)
            case _Image(source=_Address(url=url)) | _Document(source=_Address(url=url)):
                yield reading.linked(url, is_image=block.type == "image")
            case _Document(source=_Data(type="text", data=text), title=title):
                yield Text(f"{title}\n\n{text}" if title else text)
            case _Document(source=_Data() as source, title=title):
                yield conversation.attach(title or "", source.media_type, source.data)
            case _SearchResult(title=title, source=origin, content=texts):
                yield Text("\n\n".join([f"{title} ({origin})", *(each.text for each in texts)]))
            case _ToolReference(tool_name=name):
                yield Text(f"The tool {name} is available.")


def _texts(message: _Message) -> list[Text]:
    return [Text(b.text) for b in message.content if isinstance(b, _Text) and b.text]


def _said(message: _Message) -> Iterator[Text | ToolCall]:
    yield from _texts(message)
    for block in message.content:
        if isinstance(block, _ToolUse):
            yield ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
