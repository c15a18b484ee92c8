"""Checks a document against the schema, and words every problem for the person who must fix it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from greenroom.agents.limits import unstorable
from greenroom.agents.problems import Cause, Lines, Location, Problem, SpecError, did_you_mean
from greenroom.agents.spec.fields import NamedFault, PartFaults, Section, as_new, sections_in
from greenroom.agents.spec.rules import broken_rules
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import BuiltinTool

S = TypeVar("S", bound=Section)

_MAX_PROBLEMS = 200
_TAGS = ("<name>", "<inline>", "<http>", "<builtin>", "<case>", "<dataset>", "[key]")
_MESSAGES = {
    "missing": "is required.",
    "model_type": "must be a mapping of fields.",
    "dict_type": "must be a mapping.",
    "list_type": "must be a list, such as [a, b].",
    "string_type": "must be text. Put it in quotes if it has a ':' or starts with '[' or '{{'.",
    "string_too_long": "must have at most {max_length} characters.",
    "too_long": "must have at most {max_length} entries.",
    "greater_than_equal": "must be at least {ge:.0f}.",
    "less_than_equal": "must be at most {le:.0f}.",
    "finite_number": "must be a finite number.",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number."),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number, such as 0.5."),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false."),
}


def validate_spec(raw: Any, lines: Lines | None = None, *, slug: str | None = None) -> Spec:
    """Checks a spec, or raises `SpecError`. Given its `slug`, an agent cannot list itself."""
    return validate(Spec, raw, lines, broken_rules(raw, slug) if isinstance(raw, dict) else ())


def validate(
    section: type[S],
    raw: Any,
    lines: Lines | None = None,
    broken: Iterable[tuple[Location, str]] = (),
) -> S:
    """Checks any section, such as a catalog entry. `broken` adds problems that were found apart."""
    problems = unstorable(raw, lines)
    known = {location for location, _ in problems}
    causes: dict[str, Cause] = {}  # by message
    try:
        with as_new():
            valid = section.model_validate(raw)
    except ValidationError as error:
        for details in error.errors(include_url=False)[:_MAX_PROBLEMS]:
            if isinstance(fault := details.get("ctx", {}).get("error"), NamedFault):
                causes[str(fault)] = fault.cause
            problems += [
                problem for problem in _explain(section, details) if problem[0] not in known
            ]
    except UnicodeEncodeError:  # pydantic cannot word an error about text that is not Unicode
        if not problems:
            raise
    problems += broken
    if problems:
        raise SpecError(
            replace(Problem.at(where, message, lines), cause=causes.get(message))
            for where, message in problems[:_MAX_PROBLEMS]
        )
    return valid


def _explain(root: type[Section], error: ErrorDetails) -> Iterator[tuple[Location, str]]:
    location = tuple(step for step in error["loc"] if step not in _TAGS)
    context, kind, given = error.get("ctx", {}), error["type"], error["input"]
    if isinstance(cause := context.get("error"), PartFaults):
        yield from (((*location, key), message) for key, message in cause.faults)
    elif kind == "value_error":
        yield location, str(cause)
    elif kind == "extra_forbidden":
        yield location, "is not a known field." + _field_hint(root, error["loc"])
    elif kind in ("literal_error", "enum"):
        choices = context["expected"].split("'")[1::2]
        yield location, f"must be {context['expected']}.{did_you_mean(str(given), choices)}"
    elif kind == "tool_type":
        yield (
            (*location, "type"),
            error["msg"] + did_you_mean(str(given["type"]), ("builtin", "http")),
        )
    elif "<http>" in error["loc"][-2:] and (name := _builtin_meant(kind, given)):
        yield (
            location,
            f"{_MESSAGES[kind]} For the built-in, write {{type: builtin, name: {name}}}.",
        )
    elif kind == "string_type" and given is None:
        yield location, "is blank. Remove it, or put text such as 'null' or '#1' in quotes."
    elif kind in _MESSAGES:
        yield location, _MESSAGES[kind].format(**context)
    else:
        yield location, error["msg"] + "."


def _builtin_meant(kind: str, tool: Any) -> str | None:
    name = tool.get("name") if isinstance(tool, dict) else tool
    builtins = get_args(BuiltinTool.model_fields["name"].annotation)
    return str(name) if kind in ("missing", "model_type") and name in builtins else None


def _field_hint(root: type[Section], location: Location) -> str:
    *holders, unknown = location
    sections = [root]
    for step in holders:
        if step in ("<http>", "<builtin>"):
            sections = [s for s in sections if s.__name__.lower().startswith(str(step)[1:-1])]
        elif step in ("<case>", "<dataset>"):
            sections = sections[-1:]  # A dataset has every field of a case.
        elif isinstance(step, str) and step not in _TAGS:
            sections = sections_in(field_names(sections[0])[step].annotation)
    fields = field_names(sections[0])
    homes = [
        name
        for name, field in fields.items()
        if any(unknown in inner.model_fields for inner in sections_in(field.annotation))
    ]
    elsewhere = " or ".join(f"`{home}`" for home in homes)
    return (
        did_you_mean(str(unknown), fields)
        or (elsewhere and f" It belongs under {elsewhere}.")
        or f" The fields here are {', '.join(fields)}."
    )


def field_names(section: type[Section]) -> dict[str, FieldInfo]:
    """Lists a section's fields, by the names that a document uses."""
    return {field.alias or name: field for name, field in section.model_fields.items()}
