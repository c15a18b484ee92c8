"""A Responses request, read into a `Call`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from greenroom.agents.problems import Problem
from greenroom.models.messages import Content, Image, Text, ToolCall, ToolResult, text_of
from greenroom.models.model import ANY_OBJECT
from greenroom.platform.errors import Malformed
from greenroom.platform.runs.responses import Earlier
from greenroom.runtime.call import Call
from greenroom.server.gateway import reading
from greenroom.server.gateway.openai.request import OpenAIRequest
from greenroom.server.gateway.openai.responses.tools import (
    Choice,
    Tool,
    choice_of,
    flat_name,
    free_text_arguments,
    specs_of,
)
from greenroom.server.gateway.turns.conversation import ConversationBuilder
from greenroom.server.gateway.turns.shape import (
    Foreign,
    ImageUrl,
    Shape,
    Tokens,
    or_text,
    split_data,
    typed,
)

MAX_REFERENCES = 5000

# Each names something that OpenAI would hold, and the answer would be another without it.
_REFUSED = {
    "conversation": "is not served. Send `previous_response_id`, or the whole `input`.",
    "prompt": "is not served. The agent has its own, and `instructions` adds to it.",
}
_ECHOED = {"instructions", "max_output_tokens", "metadata", "previous_response_id", "text"}
_ECHOED |= {"tool_choice", "user", "safety_identifier"}


class _Text(Shape):
    type: Literal["input_text", "output_text"]
    text: str


class _Refusal(Shape):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class _Image(Shape):
    type: Literal["input_image"]
    image_url: ImageUrl


class _File(Shape):
    type: Literal["input_file"]
    filename: str | None = None
    file_data: str | None = None
    file_url: str | None = None


_Part = Annotated[_Text | _Refusal | _Image | _File, Field(discriminator="type")]
_Parts = Annotated[list[_Part], or_text("input_text")]


class _Item(Shape):
    # What an earlier response said of the item, which comes back with it.
    id: str | None = None
    status: str | None = None


class _Message(_Item):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Parts


class _Call(_Item):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = "{}"
    input: str = ""

    def read(self) -> ToolCall:
        is_function = self.type == "function_call"
        arguments = self.arguments if is_function else free_text_arguments(self.input)
        return ToolCall(self.call_id, flat_name(self.namespace, self.name), arguments)


class _Output(_Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: _Parts


class _MoreTools(_Item):
    type: Literal["additional_tools"]
    role: str = "developer"
    tools: list[Tool]


class _Reference(BaseModel):
    type: Literal["item_reference"]
    id: str


class _Reasoning(BaseModel):
    """No provider takes it back unsigned, and the signed is stored."""

    type: Literal["reasoning"]


_Known = _Message | _Call | _Output | _MoreTools | _Reference | _Reasoning


def _bare_id(item: Any) -> Any:
    """Takes an item that has only an id as a reference."""
    bare = isinstance(item, dict) and not item.get("type") and item.keys() - {"type"} == {"id"}
    return item | {"type": "item_reference"} if bare else item


_AnyItem = Annotated[
    _Known | Foreign,
    Field(discriminator="type"),
    typed(_Known, usual="message"),
    BeforeValidator(_bare_id),
]
_ITEM = TypeAdapter[_AnyItem](_AnyItem)


def _as_items(given: Any) -> Any:
    return [{"type": "message", "role": "user", "content": given}] if type(given) is str else given


class _Format(BaseModel, extra="allow"):
    type: Literal["text", "json_object", "json_schema"]
    shape: dict[str, Any] | None = Field(default=None, alias="schema")


class _TextOptions(Shape):
    format: _Format | None = None


class _ReasoningOptions(Shape):
    summary: str | None = None


class ResponsesRequest(OpenAIRequest):
    format_field = "text.format"

    input: Annotated[list[_AnyItem], BeforeValidator(_as_items)]
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    background: bool | None = None
    tools: list[Tool] | None = None
    tool_choice: Choice = None
    max_output_tokens: Tokens | None = None
    text: _TextOptions | None = None
    reasoning: _ReasoningOptions | None = None
    metadata: dict[str, str] | None = None

    def limits(self) -> dict[str, int | None]:
        return {"max_output_tokens": self.max_output_tokens}

    @property
    def shows_reasoning(self) -> bool:
        return bool(self.reasoning and self.reasoning.summary not in (None, "none"))

    def unread(self) -> Iterator[str]:
        yield from super().unread()
        if self.shows_reasoning and (self.background or not self.stream):
            yield "reasoning.summary"

    @property
    def references(self) -> list[str]:
        """Returns the ids of the items of earlier responses that `input` names."""
        return [item.id for item in self.input if isinstance(item, _Reference)]

    @property
    def all_tools(self) -> list[Tool]:
        more = (t for item in self.input if isinstance(item, _MoreTools) for t in item.tools)
        return [*(self.tools or ()), *more]

    def check(self) -> None:
        for name, fault in _REFUSED.items():
            if (self.model_extra or {}).get(name):
                raise Malformed.of(Problem(name, fault))
        if self.background and self.store is False:
            raise Malformed.of(Problem("store", "cannot be false for a `background` response."))
        if len(ids := self.references) > MAX_REFERENCES:
            fault = f"refers to more than {MAX_REFERENCES:,} items. Send `previous_response_id`."
            raise Malformed.of(Problem("input", fault))
        if len(set(ids)) < len(ids):
            raise Malformed.of(Problem("input", "refers to one item twice."))

    def call(self, earlier: Earlier, referenced: Mapping[str, object]) -> tuple[Call, str]:
        """Returns the call, and the system text for a follow-up: all but `instructions`."""
        conversation = ConversationBuilder("input", "output", earlier.messages)
        conversation.instruct(earlier.system)
        for index, item in enumerate(self.input):
            if isinstance(item, _Reference):
                item = _ITEM.validate_python(referenced[item.id])
            _read(conversation, item, index)
        format = self.text and self.text.format
        schema = (format.shape or ANY_OBJECT) if format and format.type != "text" else None
        sent = self.all_tools
        choice = choice_of(self.tool_choice, sent)
        call = self.call_of(conversation, specs_of(sent), choice, schema)
        if not self.instructions:
            return call, call.system
        return replace(call, system=f"{self.instructions}\n\n{call.system}".strip()), call.system

    def echo(self) -> dict[str, Any]:
        """Returns the settings that a response repeats."""
        taken = (tool for tool in self.tools or () if not isinstance(tool, Foreign))
        return {
            "tool_choice": "auto",
            "tools": [tool.model_dump(exclude_unset=True) for tool in taken],
            "parallel_tool_calls": True,
            "background": bool(self.background),
            "store": self.store is not False,
            **self.model_dump(include=_ECHOED, exclude_none=True, by_alias=True),
        }


def _read(conversation: ConversationBuilder, item: _AnyItem, index: int) -> None:
    if isinstance(item, _Message):
        parts = tuple(_content(conversation, item.content))
        if item.role == "user":
            conversation.ask(parts)
        elif item.role == "assistant":
            conversation.say([part for part in parts if isinstance(part, Text)], joins=True)
        else:
            conversation.remind(text_of(parts))
    elif isinstance(item, _Call):
        conversation.say([item.read()], joins=True)
    elif isinstance(item, _Output):
        result = ToolResult(item.call_id, tuple(_content(conversation, item.output)))
        conversation.answer(result, index, "call_id")


def _content(conversation: ConversationBuilder, parts: Iterable[_Part]) -> Iterator[Content]:
    for part in parts:
        if isinstance(part, _Image):
            yield Image(part.image_url)
        elif not isinstance(part, _File):
            yield from [Text(part.text)] if part.text else ()
        elif part.file_data:
            yield conversation.attach(part.filename or "", *split_data(part.file_data))
        elif part.file_url:
            yield reading.mention(part.file_url)
        else:
            fault = "has a file with no `file_data`. No files are held here, so send its bytes."
            raise Malformed.of(Problem("input", fault))
