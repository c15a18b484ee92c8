"""A Responses client's tools. A model of any provider sees each as a function with a plain name."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from greenroom.models.calls import clean_name, parse_arguments
from greenroom.models.messages import ToolCall
from greenroom.models.model import ToolSpec
from greenroom.server.gateway import reading
from greenroom.server.gateway.turns.request import ToolChoice
from greenroom.server.gateway.turns.shape import Foreign, Shape, one_fault, typed

_FREE_TEXT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text"}},
    "required": ["input"],
}

# By the model's name for a tool that is no plain function: the fields that name it in a call.
Aliases = Mapping[str, Mapping[str, str]]


class _Function(Shape):
    type: Literal["function"]
    name: str = Field(pattern=reading.TOOL_NAME)
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def spec(self, name: str) -> ToolSpec:
        return reading.client_tool(name, self.description, self.parameters)


class _Grammar(BaseModel):
    type: str
    syntax: str = ""
    definition: str = ""


class _Custom(Shape):
    """Takes free text. Its grammar is shown to the model, and not enforced."""

    type: Literal["custom"]
    name: str = Field(pattern=reading.TOOL_NAME)
    description: str | None = None
    format: _Grammar | None = None

    def spec(self, name: str) -> ToolSpec:
        description, grammar = self.description or "", self.format
        if grammar and grammar.definition:
            description += f"\n\n`input` has this {grammar.syntax} grammar:\n{grammar.definition}"
        return ToolSpec(name, description.strip(), _FREE_TEXT)


class _Namespace(Shape):
    type: Literal["namespace"]
    name: str = Field(pattern=reading.TOOL_NAME)
    description: str | None = None
    tools: list[Annotated[_Function | _Custom, Field(discriminator="type")]]


Tool = Annotated[
    _Function | _Custom | _Namespace | Foreign,
    Field(discriminator="type"),
    typed(_Function | _Custom | _Namespace, usual="function"),
]


class _Chosen(BaseModel):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class _Allowed(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: list[dict[str, Any]]


Choice = Annotated[
    Literal["none", "auto", "required"] | _Chosen | _Allowed | None,
    one_fault("none, auto, required, a function, a custom tool or allowed_tools"),
]


def flat_name(namespace: str | None, name: str) -> str:
    return name if namespace in (None, "", "functions") else clean_name(f"{namespace}__{name}")


def specs_of(tools: Iterable[Tool]) -> list[ToolSpec]:
    return [*{name: tool.spec(name) for name, _, tool in _flat(tools)}.values()]


def aliases_of(tools: Iterable[Tool]) -> Aliases:
    return {
        name: {"type": tool.type, "name": tool.name} | ({"namespace": within} if within else {})
        for name, within, tool in _flat(tools)
        if within or tool.type == "custom"
    }


def _flat(tools: Iterable[Tool]) -> Iterator[tuple[str, str, _Function | _Custom]]:
    for tool in tools:
        if isinstance(tool, _Namespace):
            yield from ((flat_name(tool.name, each.name), tool.name, each) for each in tool.tools)
        elif not isinstance(tool, Foreign):
            yield tool.name, "", tool


def choice_of(choice: Choice, tools: Iterable[Tool]) -> ToolChoice:
    if isinstance(choice, _Chosen):
        return ToolChoice("required", [flat_name(choice.namespace, choice.name)])
    if not isinstance(choice, _Allowed):
        return ToolChoice(choice or "auto")
    spaces = {str(each.get("name")) for each in choice.tools if each.get("type") == "namespace"}
    names = {name for name, within, _ in _flat(tools) if within in spaces}
    for each in choice.tools:
        if each.get("type") in ("function", "custom"):
            names.add(flat_name(each.get("namespace"), str(each.get("name"))))
    return ToolChoice(choice.mode, names)


def free_text_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def call_item(call: ToolCall, aliases: Aliases) -> dict[str, Any]:
    """Returns a call as its client knows the tool."""
    alias = aliases.get(call.name, {"name": call.name})
    if alias.get("type") != "custom":
        item = {"type": "function_call", "arguments": call.arguments, "status": "completed"}
        return {**alias, "call_id": call.id, **item}
    text = (parse_arguments(call.arguments) or {}).get("input")
    item = {"type": "custom_tool_call", "input": text if isinstance(text, str) else call.arguments}
    return {**alias, "call_id": call.id, **item}
