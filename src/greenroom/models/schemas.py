"""Rewrites a tool's JSON Schema into forms that providers accept.

A rewritten schema may allow more than the original, which the tool itself still enforces. A rule
that has no place in the new form moves to a description, where the model can still read it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_UNIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_UNIONS, "enum", "const", "not")
_HOLD_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_HOLD_NAMED = ("properties", "patternProperties", "$defs", "definitions")
# A keyword with a value of another type is a mistake, or comes from an old draft.
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_UNIONS, "prefixItems", "required", "enum"), (list,)),
    **dict.fromkeys(_HOLD_NAMED, (dict,)),
    **dict.fromkeys(("description", "title", "pattern", "format"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
}
_WORTH_SAYING = re.compile("(exclusiveM|m)(in|ax).*|multipleOf|pattern|format|default|uniqueItems")
_is_key = re.compile(r"[\w.-]{1,64}", re.ASCII).fullmatch
_is_index = re.compile("0|[1-9][0-9]{0,8}").fullmatch
# References can make a small schema stand for a vast one.
_MOST_NODES = 2000
_MOST_GROWTH = 50  # of the text that is read, against the schema's own
_MOST_NOTE_CHARACTERS = 1000


def referent(root: Schema, reference: object) -> Schema | None:
    """Finds what a `$ref` points at within the schema."""
    if not isinstance(reference, str) or not re.match("#(/|$)", reference):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, dict):
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(found, list) and _is_index(step) and int(step) < len(found):
            found = found[int(step)]
        else:
            return None
    return found if isinstance(found, dict) else None


def branches(root: Schema, schema: object, unions: tuple[str, ...] = _UNIONS) -> Iterator[Schema]:
    """Yields a schema and, once each, all that it refers to or combines."""
    waiting, seen = [schema], set()
    for each in waiting:
        if isinstance(each, dict) and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting.append(referent(root, each.get("$ref")))
            for union in unions:
                waiting += each[union] if isinstance(each.get(union), list) else ()


def portable(schema: Schema) -> Schema:
    """Makes a valid schema with one object at its root, which every provider insists on."""
    root = _valid(schema, schema)
    if not any(key in root for key in (*_NOT_AT_THE_ROOT, "$ref")):
        return {**root, "type": "object", "properties": root.get("properties", {})}
    flat = {key: value for key, value in root.items() if key not in (*_NOT_AT_THE_ROOT, "$ref")}
    flat |= {"type": "object", **_fields(root, root, _UNIONS)}
    rules = {key: root[key] for key in _NOT_AT_THE_ROOT if key in root}
    flat = _described(flat, "", f"Must also match {json.dumps(rules)}" if rules else "")
    return _valid(flat, flat)  # a reference may have pointed into what was merged


def _valid(root: Schema, schema: object) -> Schema:
    if not isinstance(schema, dict):
        return {}
    valid: Schema = {}
    for key, value in schema.items():
        if key in _VALUE_TYPES and type(value) not in _VALUE_TYPES[key]:
            continue
        if value == [] and key in (*_UNIONS, "prefixItems", "type"):
            continue
        if key == "$ref" and referent(root, value) is None:
            continue
        if key == "type" and not all(name in _TYPES for name in types_of(schema)):
            continue
        if key == "items" and isinstance(value, list):  # a tuple, before draft 2020-12
            value = {"anyOf": value} if value else {}
        if key in _HOLD_NAMED:
            value = {name: _valid(root, each) for name, each in value.items()}
        elif key in (*_UNIONS, "prefixItems"):
            value = [_valid(root, each) for each in value]
        elif key in _HOLD_ONE and not isinstance(value, bool):
            value = _valid(root, value)
        elif key == "required":
            value = list(dict.fromkeys(name for name in value if isinstance(name, str)))
        valid[key] = value
    if "array" in types_of(valid):
        valid.setdefault("items", {})
    return valid


def _fields(root: Schema, schema: Schema, unions: tuple[str, ...]) -> Schema:
    """Gathers the properties of all branches, and requires those that always apply."""
    forms: dict[str, dict[str, Schema]] = {}  # a property's different forms, by their text
    for branch in branches(root, schema, unions):
        for name, form in branch.get("properties", {}).items():
            forms.setdefault(name, {}).setdefault(json.dumps(form, sort_keys=True), form)
    always = branches(root, schema, ("allOf",))
    required = [name for each in always for name in each.get("required", ()) if name in forms]
    listed = {name: list(each.values()) for name, each in forms.items()}
    properties = {name: all[0] if len(all) == 1 else {"anyOf": all} for name, all in listed.items()}
    return {"properties": properties} | (
        {"required": [*dict.fromkeys(required)]} if required else {}
    )


class PlainSchema:
    """A portable schema with no references, and only the keywords that every server knows."""

    def __init__(self, root: Schema) -> None:
        self.lossy = False  # the model can no longer see the shape of some argument
        self._root = root
        self._nodes = 0
        self._room = _MOST_GROWTH * len(repr(root))
        self.schema = _described(self._object(root, ()), root.get("description", ""))

    def _node(self, schema: object, within: tuple[int, ...]) -> Schema:
        self._nodes += 1
        if self._room < 0:
            self.lossy = True
            return _as_text("A value")
        parts = list(branches(self._root, schema, ("allOf",)))
        self._room -= sum(len(repr(each)) for each in branches(self._root, schema))
        merged = {key: value for part in reversed(parts) for key, value in part.items()}
        rules = {key: value for key, value in merged.items() if _WORTH_SAYING.fullmatch(key)}
        options = merged.get("anyOf") or merged.get("oneOf")
        types = [name for name in types_of(merged) if name != "null"]
        values = [merged["const"]] if "const" in merged else merged.get("enum", [])
        values = [value for value in values if value is not None]
        endless = self._nodes > _MOST_NODES or any(id(part) in within for part in parts)
        within += tuple(map(id, parts))

        plain: Schema
        if endless:
            self.lossy, plain = True, _as_text("A value")
        elif options and "properties" not in merged:
            plain = _either([self._node(o, within) for o in options if o.get("type") != "null"])
        elif len(types) > 1:
            plain = _either([self._node({**_alone(merged), "type": t}, within) for t in types])
        elif values and all(isinstance(value, str) for value in values):
            plain = {"type": "string", "enum": values}
        elif types == ["object"] or "properties" in merged:
            plain = self._object(parts[0], within)
            plain = plain if plain["properties"] else _as_text("An object")
        elif types == ["array"]:
            items = {"anyOf": merged["prefixItems"]} if "prefixItems" in merged else merged["items"]
            plain = {"type": "array", "items": self._node(items, within)}
        else:
            rules |= {"enum": values} if values else {}
            self.lossy |= not (types or values)  # any value would do, but a type is required
            guess = "boolean" if values and isinstance(values[0], bool) else "number"
            plain = {"type": types[0] if types else guess if values else "string"}
        notes = merged.get("description", ""), json.dumps(rules) if rules else ""
        if "anyOf" in plain:  # Gemini takes nothing beside it
            return {"anyOf": [_described(option, *notes) for option in plain["anyOf"]]}
        return _described(plain, *notes)

    def _object(self, schema: Schema, within: tuple[int, ...]) -> Schema:
        fields = _fields(self._root, schema, _UNIONS)
        named = {
            name: self._node(each, within)
            for name, each in fields["properties"].items()
            if _is_key(name) or name in fields.get("required", ())
        }
        self.lossy |= len(named) < len(fields["properties"])
        return {"type": "object", **fields, "properties": named}


def _alone(merged: Schema) -> Schema:
    """Keeps the keywords that give a value its shape."""
    return {key: merged[key] for key in ("items", "properties", "required") if key in merged}


def _either(options: list[Schema]) -> Schema:
    flat = [each for option in options for each in option.get("anyOf", [option])]
    return {"anyOf": flat} if len(flat) > 1 else flat[0] if flat else {"type": "string"}


def _as_text(what: str) -> Schema:
    """Asks for JSON text, which `calls.py` decodes again where the original wants no text."""
    return {"type": "string", "description": f"{what}, written as JSON."}


def _described(schema: Schema, description: str, note: str = "") -> Schema:
    texts = schema.get("description", ""), description, note[:_MOST_NOTE_CHARACTERS]
    return {**schema, "description": " ".join(filter(None, texts))} if any(texts) else schema


def types_of(schema: Schema) -> list[Any]:
    types = schema.get("type")
    return types if isinstance(types, list) else [] if types is None else [types]
