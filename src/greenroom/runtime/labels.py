"""Short descriptions of calls and usage, the same in every front end."""

from typing import Any

from greenroom.amounts import COST_UNKNOWN, money
from greenroom.models.calls import read_arguments
from greenroom.models.messages import ToolCall
from greenroom.models.usage import Usage
from greenroom.text import one_line

# The argument that says most about a call, best first.
_TELLING = ("command", "pattern", "path", "file_path", "url", "description", "name", "query")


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
