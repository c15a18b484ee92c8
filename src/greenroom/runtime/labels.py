"""Short descriptions of calls and usage, the same in every front end."""

import json
from typing import Any

from greenroom.amounts import COST_UNKNOWN, money
from greenroom.json_values import MAX_VALUES, TOO_MANY_VALUES, has_too_many_values
from greenroom.models.messages import ToolCall
from greenroom.models.usage import Usage
from greenroom.text import one_line

# The argument that says most about a call, best first.
_TELLING = ("command", "pattern", "path", "file_path", "url", "description", "name", "query")


def read_arguments(call: ToolCall) -> Any:
    """Parses a call's arguments. Raises `ValueError` for bad JSON, and too much or too deep."""
    text = call.arguments or "{}"
    if len(text) > MAX_VALUES and has_too_many_values(text.encode(errors="replace")):
        raise ValueError(TOO_MANY_VALUES)
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Parses a call's arguments, which are empty when they are not a JSON object."""
    try:
        arguments = read_arguments(call)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def call_label(call: ToolCall) -> str:
    arguments = arguments_of(call)
    values = (*map(arguments.get, _TELLING), *arguments.values())
    subject = next((value for value in values if isinstance(value, str) and value), "")
    return f"{one_line(call.name)}({one_line(subject)})" if subject else one_line(call.name)


def cost_label(usage: Usage) -> str:
    return money(usage.cost_usd, unknown=COST_UNKNOWN)
