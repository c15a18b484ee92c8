"""Checks a call's arguments, or an answer, against a JSON Schema that a user or a server wrote.

Import it on first use, as jsonschema is slow to load. A call's check runs on the event loop, so
it fetches nothing and has a short time limit.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from greenroom.json_schema import (
    Faults,
    Keyword,
    clipped,
    fault_in,
    seconds_left,
    stoppable,
    time_limit,
)
from greenroom.regexes import has_huge_repeats, has_recursion
from greenroom.tools.tool import ToolError

_LIMIT_S = 0.2  # of processor time, for one call
_SCHEMA_LIMIT_S = 0.5  # for the check of a schema itself, which is made once
_LONGEST_PATTERN = 10_000
_MOST_DEPTH = 40  # of references within references
_MOST_FAULTS = 5


class Uncheckable(ToolError):
    """The schema is broken, or takes too long for these arguments."""

    def __init__(self, cause: str, fix: str) -> None:
        """`cause` goes on from "the schema". `fix` is for a model."""
        self.cause = cause
        super().__init__(
            "the call was not made, as its arguments cannot be checked: "
            f"the tool's schema {cause}. {fix}."
        )


_depth = ContextVar("depth", default=0)


def check_arguments(schema: dict[str, Any], arguments: dict[str, Any]) -> None:
    """Checks arguments, and raises a `ToolError` that says what to correct, or `Uncheckable`."""
    try:
        json.dumps(arguments, allow_nan=False)
    except ValueError:  # NaN would pass every minimum and maximum
        raise ToolError("NaN and Infinity are not JSON. Send numbers and call again.") from None
    if faults := schema_faults(schema, arguments):
        raise ToolError(f"bad arguments ({'; '.join(faults)}). Correct them and call again.")


def schema_faults(schema: dict[str, Any], value: Any, cpu_s: float = _LIMIT_S) -> list[str]:
    """Describes the first few ways in which a value breaks a schema, or raises `Uncheckable`."""
    try:
        if isinstance(validator := _validator(json.dumps(schema)), str):
            raise _broken(validator)
        with time_limit(cpu_s):
            faults = list(islice(validator.iter_errors(value), _MOST_FAULTS))
    except Uncheckable:
        raise
    except TimeoutError:
        raise Uncheckable("takes too long to apply", "Try shorter values") from None
    except Unresolvable as error:
        raise _broken(f"the $ref {error.ref} is not within it") from None
    except Exception as error:  # what a `$ref` points at need not be a schema
        raise _broken(f"{type(error).__name__}: {error}") from None
    return list(map(_described, faults))


def _broken(cause: str) -> Uncheckable:
    return Uncheckable(f"is broken ({clipped(cause)})", "Tell the user")


def _described(fault: ValidationError) -> str:
    """Says where the fault is and what it is, and for `anyOf` what each choice wanted."""
    fault = best_match([fault])
    where = ".".join(map(str, fault.absolute_path))
    what = ", and ".join(dict.fromkeys(each.message for each in fault.context or [fault]))
    return clipped(f"{where}: {what}" if where else what)


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    """Returns a schema's validator, or else what is wrong with it, so that this too is cached."""
    schema = json.loads(text)
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    with suppress(TimeoutError), time_limit(_SCHEMA_LIMIT_S):  # A large one fails where it is used.
        if fault := fault_in(schema, dialect):
            return _described(fault)
    # With a registry of our own, jsonschema follows no `$ref` to an address or a file.
    return _bounded(dialect, '"patternProperties"' in text)(schema, registry=Registry())


@cache
def _bounded(dialect: Any, has_name_patterns: bool) -> Any:
    """Returns a dialect whose every keyword ends in time."""
    stock = dialect.VALIDATORS
    own: dict[str, Keyword] = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional_properties, stock["additionalProperties"]),
        "multipleOf": _multiple_of,
    }
    for name in ("$ref", "$dynamicRef", "$recursiveRef"):
        own[name] = partial(_reference, stock.get(name))
    if has_name_patterns:  # jsonschema would match those itself
        own["unevaluatedProperties"] = _unsupported
    return stoppable(dialect, own)


def _matches(pattern: str, text: str) -> bool:
    if len(pattern) > _LONGEST_PATTERN:
        raise _broken(f"a pattern has more than {_LONGEST_PATTERN:,} characters")
    if has_huge_repeats(pattern):
        raise _broken(f"the repeat counts of {pattern} are too large")
    if has_recursion(pattern):
        raise _broken(f"{pattern} calls itself or one of its groups")
    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise _broken(f"{pattern} is no regular expression: {error}") from None
    return bool(compiled.search(text, timeout=seconds_left(), concurrent=True))


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern}")


def _pattern_properties(validator: Any, by_pattern: Any, instance: Any, schema: Any) -> Faults:
    for name in instance if isinstance(instance, dict) else ():
        for pattern, part in by_pattern.items():
            if _matches(pattern, name):
                yield from validator.descend(instance[name], part, path=name)


def _additional_properties(
    stock: Keyword, validator: Any, allowed: Any, instance: Any, schema: Any
) -> Faults:
    if not isinstance(instance, dict):
        return ()
    patterns = schema.get("patternProperties", ())
    rest = {k: v for k, v in instance.items() if not any(_matches(each, k) for each in patterns)}
    return stock(validator, allowed, rest, {"properties": schema.get("properties", {})})


def _multiple_of(validator: Any, step: float, instance: Any, schema: Any) -> Faults:
    """Divides in decimal, where 19.99 is a multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError(f"{instance} is not a multiple of {step}")


def _reference(stock: Keyword, validator: Any, target: str, instance: Any, schema: Any) -> Faults:
    if _depth.get() >= _MOST_DEPTH:
        raise Uncheckable(f"goes over {_MOST_DEPTH} references deep", "Nest them less")
    outer = _depth.set(_depth.get() + 1)
    try:
        return list(stock(validator, target, instance, schema))
    finally:
        _depth.reset(outer)


def _unsupported(validator: Any, value: Any, instance: Any, schema: Any) -> Faults:
    raise Uncheckable(
        "has unevaluatedProperties as well as patternProperties",
        "Tell the user to write additionalProperties instead",
    )
