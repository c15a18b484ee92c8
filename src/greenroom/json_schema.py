"""Makes jsonschema's validators ones that can be stopped. Import it on first use: it is slow."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from greenroom.threads import end_if_stopped

_FAULT_CHARACTERS = 400
_MOST_UNEVALUATED = 2000  # members of a value. jsonschema takes quadratic time for them.

Faults = Iterable[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Faults]  # given the validator, value, instance and schema

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def time_limit(cpu_s: float) -> Iterator[None]:
    """Makes this module's validators raise `TimeoutError` after so much processor time."""
    token = _deadline.set(time.thread_time() + cpu_s)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    end_if_stopped()
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def fault_in(schema: Any, dialect: Any = Draft202012Validator) -> ValidationError | None:
    """Finds the first way in which a schema is not one."""
    return next(_meta_validator(dialect).iter_errors(schema), None)


@cache
def _meta_validator(dialect: Any) -> Any:
    return stoppable(dialect, {})(dialect.META_SCHEMA)


def stoppable(dialect: Any, keywords: Mapping[str, Keyword]) -> Any:
    """Returns a dialect with these keywords, which looks at the time at each part of a schema."""
    stock = dialect.VALIDATORS
    own: dict[str, Keyword] = {"uniqueItems": _unique_items}
    for name in ("unevaluatedItems", "unevaluatedProperties"):
        own[name] = partial(_of_few_members, stock.get(name))
    extend: Any = validators.extend
    made = extend(
        dialect, {name: each for name, each in {**own, **keywords}.items() if name in stock}
    )
    stock_evolve, stock_descend = made.evolve, made.descend

    def evolve(self: Any, **changes: Any) -> Any:
        seconds_left()
        # At a `$schema`, jsonschema would change back to its own keywords.
        if isinstance(schema := changes.get("schema", self.schema), dict) and "$schema" in schema:
            changes["schema"] = {key: part for key, part in schema.items() if key != "$schema"}
        return stock_evolve(self, **changes)

    def descend(self: Any, *args: Any, **options: Any) -> Faults:
        seconds_left()
        return map(_shortened, stock_descend(self, *args, **options))

    made.evolve, made.descend = evolve, descend
    return made


def clipped(text: str) -> str:
    half = _FAULT_CHARACTERS // 2
    return text if len(text) <= _FAULT_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def _shortened(fault: ValidationError) -> ValidationError:
    """Shortens a fault's message.

    `anyOf` keeps a fault for each of its choices, and each quotes the whole value.
    """
    fault.message, fault.args = clipped(fault.message), ()
    return fault


def _unique_items(validator: Any, wanted: Any, instance: Any, schema: Any) -> Faults:
    if wanted and isinstance(instance, list) and len(set(map(_key, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _key(value: Any) -> Hashable:
    """Makes a key that is equal for equal JSON values: 1 is 1.0, and not true.

    A sender cannot choose its hash.
    """
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_key, value))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _of_few_members(
    stock: Keyword, validator: Any, part: Any, instance: Any, schema: Any
) -> Faults:
    if isinstance(instance, dict | list) and len(instance) > _MOST_UNEVALUATED:
        raise TimeoutError
    return stock(validator, part, instance, schema)
