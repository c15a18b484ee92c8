"""Checks a call's arguments, or an answer, against a JSON Schema that a user or a server wrote.

Import it on first use, as jsonschema is slow to load. The check runs on the event loop, so it
fetches nothing and has a time limit.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from greenroom.tools.tool import ToolError
from greenroom.tools.workspace.matching import has_huge_repeats

_LIMIT_S = 0.2  # of processor time, for one call
_MOST_DEPTH = 40  # of references within references
_MOST_FAULTS = 5
_FAULT_CHARACTERS = 400

Faults = Iterable[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Faults]  # given the validator, value, instance and schema


class Uncheckable(ToolError):
    """The schema is broken, or takes too long for these arguments."""

    def __init__(self, cause: str, fix: str) -> None:
        """`cause` goes on from "the schema". `fix` is for a model."""
        self.cause = cause
        super().__init__(
            "the call was not made, as its arguments cannot be checked: "
            f"the tool's schema {cause}. {fix}."
        )


@dataclass
class _Budget:
    deadline: float
    depth: int = 0

    def seconds_left(self) -> float:
        if (left := self.deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return left


_budget: ContextVar[_Budget] = ContextVar("budget")


def check_arguments(schema: dict[str, Any], arguments: dict[str, Any]) -> None:
    """Checks arguments, and raises a `ToolError` that says what to correct, or `Uncheckable`."""
    try:
        json.dumps(arguments, allow_nan=False)
    except ValueError:  # NaN would pass every minimum and maximum
        raise ToolError("NaN and Infinity are not JSON. Send numbers and call again.") from None
    if faults := schema_faults(schema, arguments):
        raise ToolError(f"bad arguments ({'; '.join(faults)}). Correct them and call again.")


def schema_faults(schema: dict[str, Any], value: Any) -> list[str]:
    """Describes the first few ways in which a value breaks a schema, or raises `Uncheckable`."""
    try:
        validator = _validator(json.dumps(schema))
        _budget.set(_Budget(time.thread_time() + _LIMIT_S))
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
    return Uncheckable(f"is broken ({_clipped(cause)})", "Tell the user")


def _described(fault: ValidationError) -> str:
    """Says where the fault is and what it is, and for `anyOf` what each choice wanted."""
    fault = best_match([fault])
    where = ".".join(map(str, fault.absolute_path))
    what = ", and ".join(dict.fromkeys(each.message for each in fault.context or [fault]))
    return _clipped(f"{where}: {what}" if where else what)


def _clipped(text: str) -> str:
    half = _FAULT_CHARACTERS // 2
    return text if len(text) <= _FAULT_CHARACTERS else f"{text[:half]}…{text[-half:]}"


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    dialect = validators.validator_for(json.loads(text), default=Draft202012Validator)
    # At a `$schema`, jsonschema would change to its own keywords, which have no time limit.
    schema = json.loads(text, object_hook=_without_dialect)
    for fault in dialect(dialect.META_SCHEMA).iter_errors(schema):
        raise _broken(_described(fault))
    # With a registry of our own, jsonschema follows no `$ref` to an address or a file.
    return _bounded(dialect, '"patternProperties"' in text)(schema, registry=Registry())


def _without_dialect(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(part.get("$schema"), str):
        del part["$schema"]
    return part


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
    extend: Any = validators.extend
    return extend(dialect, {name: keyword for name, keyword in own.items() if name in stock})


def _matches(pattern: str, text: str) -> bool:
    if has_huge_repeats(pattern):
        raise _broken(f"the repeat counts of {pattern} are too large")
    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise _broken(f"{pattern} is no regular expression: {error}") from None
    return bool(compiled.search(text, timeout=_budget.get().seconds_left()))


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
    budget = _budget.get()
    budget.seconds_left()
    if budget.depth >= _MOST_DEPTH:
        raise Uncheckable(f"goes over {_MOST_DEPTH} references deep", "Nest them less")
    budget.depth += 1
    faults = list(stock(validator, target, instance, schema))
    budget.depth -= 1
    return faults


def _unsupported(validator: Any, value: Any, instance: Any, schema: Any) -> Faults:
    raise Uncheckable(
        "has unevaluatedProperties as well as patternProperties",
        "Tell the user to write additionalProperties instead",
    )
