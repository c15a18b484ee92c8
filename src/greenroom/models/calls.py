"""Makes tool calls safe to run, and to send to any provider."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from greenroom.json_values import TOO_MANY_VALUES, has_too_many_values, read_json
from greenroom.models.encoding import mend
from greenroom.models.messages import AssistantMessage, Part, ToolCall, ToolResult
from greenroom.models.model import Request
from greenroom.models.schemas import Schema, branches, types_of

# What every wire accepts.
_is_id = re.compile(r"[\w-]{1,40}", re.ASCII).fullmatch
_is_name = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII).fullmatch
_is_short_id = re.compile("[A-Za-z0-9]{9}").fullmatch  # all that Mistral's template takes
_may_hold_json = re.compile(r'"(?:\s|\\[nrt])*[\[{]').search
_KINDS = {"[": "array", "{": "object"}
_MOST_STEPS = 100_000  # for the calls of one answer
# What comes before the tool's name in the formats that models are trained on.
_CALL_OPENINGS = (
    r"<function=",  # Qwen Coder, Llama
    r"invoke name=\"",  # Claude, MiniMax, DeepSeek's DSML
    r"(?:<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\])\s*(?:\[?\{\s*\"name\":\s*\")?",
    r"(?:to=|<\|tool_call_begin\|>)functions\.",  # gpt-oss, Kimi
    r"tool\u2581sep\uff5c>|tool\u2581call\u2581begin\uff5c>",  # DeepSeek
)
_CALL_MARKUP = re.compile(f"(?:{'|'.join(_CALL_OPENINGS)})([\\w-]+)")


def _digest(seed: bytes) -> str:
    return hashlib.sha256(seed).hexdigest()


def _make_id(seed: bytes) -> str:
    return f"call_{_digest(seed)[:20]}"


def clean_name(name: str) -> str:
    """Makes a name that every provider takes. Some servers leave control tokens in a call's."""
    if _is_name(name):
        return name
    name = name.partition("<|")[0].strip().removeprefix("functions.")
    name = re.sub(r"[^\w-]|^(?=[\d-])", "_", name, flags=re.ASCII) or "unnamed"
    return name if len(name) <= 64 else f"{name[:55]}_{_digest(name.encode())[:8]}"


def read_arguments(call: ToolCall) -> Any:
    """Parses a call's arguments for its tool, or raises a `ValueError` that says what is wrong.

    It takes what Python does, such as NaN, so that the tool can tell the model what to correct.
    """
    if has_too_many_values(call.arguments):
        raise ValueError(TOO_MANY_VALUES)
    try:
        return json.loads(call.arguments or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_arguments(text: str) -> dict[str, Any] | None:
    """Parses a JSON object as strictly as a provider does. Returns None for any other text."""
    if has_too_many_values(text):
        return None
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def sendable_arguments(text: str) -> str:
    """Providers refuse a history whose arguments are not a JSON object."""
    return "{}" if parse_arguments(text) is None else text


def settle_calls(parts: Sequence[Part], request: Request, out_of_tokens: bool) -> tuple[Part, ...]:
    """Gives each new call a clean name, JSON text and an id that the conversation hasn't used."""
    settled = list(parts)
    positions = [index for index, part in enumerate(parts) if isinstance(part, ToolCall)]
    if not positions:
        return tuple(settled)
    used = {message.call_id for message in request.messages if isinstance(message, ToolResult)}
    # A tool's own name outranks another's cleaned one.
    tools = {clean_name(tool.name): tool for tool in reversed(request.tools)}
    tools |= {tool.name: tool for tool in reversed(request.tools)}
    for index in positions:
        call = parts[index]
        assert isinstance(call, ToolCall)
        id = call.id if _is_id(call.id) and call.id not in used else _make_id(os.urandom(16))
        used.add(id)
        arguments = _without_surrogates(call.arguments)
        unfinished = parse_arguments(arguments) is None
        cut_off = out_of_tokens and index == positions[-1] and unfinished
        if not cut_off and arguments.strip() in ("", "null"):
            arguments = "{}"
        name = clean_name(call.name)
        if tool := tools.get(name):
            steps = _MOST_STEPS // len(positions)
            name, arguments = tool.name, _decoded_arguments(arguments, tool.parameters, steps)
        settled[index] = replace(call, id=id, name=name, arguments=arguments, cut_off=cut_off)
    return tuple(settled)


def _decoded_arguments(text: str, schema: Schema, steps: int) -> str:
    """Turns a list or object that the model wrote as JSON text into what the schema wants."""
    if not _may_hold_json(text):
        return text
    try:
        given = read_json(text.encode())  # It is itself a text, if the model encoded it twice.
        decoded = _Decoder(schema, steps).decoded(given, [{"type": "object", **schema}])
        return text if decoded == given else json.dumps(decoded, ensure_ascii=False)
    except (ValueError, TypeError, AttributeError, RecursionError):  # a schema may be anything
        return text


class _Decoder:
    """Walks arguments beside their schema. Its steps are few, as both may be vast."""

    def __init__(self, root: Schema, steps: int) -> None:
        self._root, self._steps = root, steps

    def decoded(self, value: Any, schemas: list[Any]) -> Any:
        self._steps -= len(schemas)
        kind = _KINDS.get(value.lstrip()[:1]) if isinstance(value, str) else None
        if self._steps < 0 or not (kind or isinstance(value, list | dict)):
            return value
        forms = list(branches(self._root, {"anyOf": schemas}))[1:]
        self._steps -= len(forms)
        if kind:
            wanted = {name for form in forms for name in types_of(form)}
            if kind not in wanted or "string" in wanted:
                return value
            try:
                value = read_json(value.encode())
            except ValueError:
                return value
        if not forms or self._steps < len(value) * len(forms):
            return value
        if isinstance(value, list):
            items = [form.get("items") for form in forms]
            return [self.decoded(item, items) for item in value]
        named = [(f.get("properties", {}), f.get("additionalProperties")) for f in forms]
        return {
            key: self.decoded(item, [listed.get(key, other) for listed, other in named])
            for key, item in value.items()
        }


def _without_surrogates(arguments: str) -> str:
    arguments = mend(arguments)
    if "\\ud" in arguments.lower() and parse_arguments(arguments) is None:
        try:
            return mend(json.dumps(json.loads(arguments), ensure_ascii=False))
        except (ValueError, RecursionError):
            pass
    return arguments


def call_left_in_text(message: AssistantMessage, request: Request) -> str | None:
    """Names the tool whose call a server failed to parse and passed on as the answer's text.

    Such a call is never run from the text, where it may be a quotation.
    """
    if not (request.tools and request.may_call_tools) or message.calls:
        return None
    names, text = {tool.name for tool in request.tools}, message.text.strip()
    if not text.endswith((">", "}", "]")):  # a model stops after a call, and goes on after a quote
        return None
    if (whole := parse_arguments(text)) is not None:
        is_call = len(whole) == 2 and ("arguments" in whole or "parameters" in whole)
        name = str(whole.get("name"))
        return name if is_call and name in names and not request.options.output_schema else None
    prose = "".join(text.split("```")[::2])
    return next((name for name in _CALL_MARKUP.findall(prose) if name in names), None)


class WireIds:
    """Gives one request's calls valid, unique ids, which a client's history may lack."""

    def __init__(self, short: bool = False) -> None:
        self._short = short
        self._sent: set[str] = set()
        self._renamed: dict[str, list[str]] = {}

    def calls(self, message: AssistantMessage) -> list[str]:
        """The ids of the message's calls, in order."""
        ids = []
        calls = message.calls
        self._renamed = {}
        for call in calls:
            id = call.id
            if id in self._sent or not (_is_short_id if self._short else _is_id)(id):
                id = _make_id(f"{id!a}{len(self._sent)}".encode())
                id = id[-9:] if self._short else id
            self._sent.add(id)
            self._renamed.setdefault(call.id, []).append(id)
            ids.append(id)
        return ids

    def result(self, result: ToolResult) -> str:
        waiting = self._renamed.get(result.call_id)
        return waiting.pop(0) if waiting else result.call_id
