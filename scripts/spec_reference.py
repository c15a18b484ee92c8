"""Writes the field tables of docs/reference/spec.md from the schema. The text above them is kept.

python scripts/spec_reference.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from greenroom.agents.spec.entries import ApplyFile, Template
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import Plugin

PAGE = Path(__file__).parents[1] / "docs/reference/spec.md"
MARK = "<!-- From here on, generated from the schema by scripts/spec_reference.py. -->"

_ROOTS = (Spec, ApplyFile, Template, Plugin)
_DEFINITIONS = models_json_schema([(root, "validation") for root in _ROOTS])[1]["$defs"]
_WORDS = {"string": "text", "boolean": "true or false", "object": "mapping"}


def page() -> str:
    written = PAGE.read_text().partition(MARK)[0]
    names = dict.fromkeys(name for root in _ROOTS for name in _sections_from(root.__name__))
    return "\n\n".join([written + MARK, *map(_section, names)]) + "\n"


def _sections_from(name: str) -> Iterator[str]:
    """A section, then those that it holds, in the order of its fields."""
    if "properties" in _DEFINITIONS[name]:
        yield name
        for piece in json.dumps(_DEFINITIONS[name]["properties"]).split("#/$defs/")[1:]:
            yield from _sections_from(piece.partition('"')[0])


def _section(name: str) -> str:
    section = _DEFINITIONS[name]
    lines = [f"### {name}", "", section["description"], ""]
    lines += ["| Field | Takes | Default | Meaning |", "|---|---|---|---|"]
    inherited = _DEFINITIONS["Case"]["properties"] if name == "Dataset" else {}
    for key, field in section["properties"].items():
        if inherited.get(key) == field:
            continue
        default = "required" if key in section.get("required", ()) else _default(field)
        meaning = " ".join(field["description"].split())  # A row must be one line.
        lines.append(f"| `{key}` | {_takes(field)} | {default} | {meaning} |")
    return "\n".join(lines)


def _default(field: dict[str, Any]) -> str:
    value = field.get("default")
    if value is None or value == "" or isinstance(value, dict):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _takes(field: dict[str, Any]) -> str:
    if name := field.get("$ref", "").rpartition("/")[2]:
        named = _DEFINITIONS[name]
        return f"[{name}](#{name.lower()})" if "properties" in named else _takes(named)
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(_takes(choice) for choice in choices if choice.get("type") != "null")
    if "enum" in field or "const" in field:
        return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if "type" not in field:
        return "any value"
    if field["type"] == "array":
        most = f", up to {field['maxItems']}" if "maxItems" in field else ""
        return f"list of {_takes(field['items'])}{most}"
    bounds = f", {field['minimum']:,} to {field['maximum']:,}" if "minimum" in field else ""
    return str(_WORDS.get(field["type"], field["type"])) + bounds


if __name__ == "__main__":
    PAGE.write_text(page())
