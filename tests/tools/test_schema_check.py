"""A call's arguments are checked against its tool's JSON Schema."""

import subprocess
import sys

import pytest

from greenroom.tools.mcp.tool import ListedTool, McpTool
from greenroom.tools.schema_check import Uncheckable, check_arguments
from greenroom.tools.tool import ToolError

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
SLOW, STUBBORN = "^(a|a)+$", "a" * 60 + "!"


def of(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


def mcp_tool(schema):
    return McpTool("mcp__s__t", ListedTool("t", "", schema, False), "s", None)


@pytest.mark.parametrize(
    ("schema", "good", "bad", "words"),
    [
        (of({"enum": ["a", "b"]}), "a", "c", "x: 'c' is not one of ['a', 'b']"),
        (of({"items": {"required": ["id"]}}), [{"id": 1}], [{}], "x.0: 'id' is a required"),
        (of({"pattern": r"^\p{Lu}\d$"}), "É1", "e1", r"'e1' does not match ^\p{Lu}\d$"),
        (of({"multipleOf": 0.01}), 19.99, 19.999, "not a multiple of 0.01"),
        (of({"maximum": 100}), 100, float("nan"), "NaN"),
        (of({"anyOf": [{"type": "integer"}, {"type": "null"}]}), None, "1", "type 'integer'"),
        (of({"$ref": "#/$defs/n"}, **{"$defs": {"n": {"minimum": 1}}}), 1, 0, "minimum of 1"),
        (of({"items": [{"type": "string"}]}, **{"$schema": DRAFT_7}), ["a", 1], [1], "x.0: 1"),
        (of({"patternProperties": {"^n": {"type": "number"}}}), {"n": 1}, {"n": ""}, "x.n: ''"),
        (
            of({"patternProperties": {"^n": {}}, "additionalProperties": False}),
            {"n1": 1},
            {"n1": 1, "other": 1},
            "'other' was unexpected",
        ),
    ],
)
def test_the_model_is_told_what_to_correct(schema, good, bad, words):
    tool = mcp_tool(schema)
    assert tool.parse({"x": good}) == {"x": good}
    with pytest.raises(ToolError, match="call again") as raised:
        tool.parse({"x": bad})
    assert words in str(raised.value)


def test_an_error_stays_short_and_keeps_its_cause():
    with pytest.raises(ToolError, match="is too long") as raised:
        check_arguments(of({"items": {"maxLength": 3}}), {"x": ["long" * 10_000] * 100})
    assert len(str(raised.value)) < 2500


def doubling(levels):
    parts = {f"{n}": {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(levels)}
    return of({"$ref": "#/$defs/0"}, **{"$defs": {**parts, f"{levels}": {}}})


@pytest.mark.parametrize(
    ("schema", "value", "words"),
    [
        (of({"pattern": SLOW}), STUBBORN, "too long"),
        (of({"pattern": "(?R)"}), "a", "calls itself"),
        (of({"pattern": SLOW, "$schema": DRAFT_7}), STUBBORN, "too long"),
        (of({"patternProperties": {SLOW: {}}}), {STUBBORN: 1}, "too long"),
        (
            of({"additionalProperties": False, "patternProperties": {SLOW: {}}}),
            {STUBBORN: 1},
            "too long",
        ),
        (
            of({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}),
            {STUBBORN: 1},
            "instead",
        ),
        (doubling(35), 1, "too long"),
        (of({"$ref": "#/properties/x"}), 1, "references deep"),
        (of({"pattern": "((a{1000}){1000}){1000}"}), "a", "repeat counts"),
        (of({"pattern": "("}), "a", "no regular expression"),
        (of({"$ref": "#/$defs/none"}), 1, "not within it"),
        (of({"$ref": "#/type"}), 1, "broken"),
        (of({"type": "text"}), "a", "broken"),
        (of({"required": True}), "a", "broken"),
        (of({"minimum": 0, "exclusiveMinimum": True}), 0.5, "broken"),
    ],
)
def test_what_cannot_be_checked_is_said_and_left_to_an_mcp_server(schema, value, words):
    with pytest.raises(Uncheckable, match=words):
        check_arguments(schema, {"x": value})
    assert mcp_tool(schema).parse({"x": value}) == {"x": value}


def test_a_reference_to_a_file_is_not_read(tmp_path):
    (file := tmp_path / "x.json").write_text("{}")
    with pytest.raises(Uncheckable, match="not within it"):
        check_arguments(of({"$ref": file.as_uri()}), {"x": 1})


def test_jsonschema_is_not_imported_with_the_tools():
    code = "import sys, greenroom.tools.mcp.tool, greenroom.tools.own.http; print(*sys.modules)"
    assert b"jsonschema" not in subprocess.check_output([sys.executable, "-c", code]).split()
