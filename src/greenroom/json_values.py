"""Reads JSON that someone else sent. Memory goes by its number of values, not by its bytes."""

from typing import Any

from pydantic_core import from_json

MAX_VALUES = 250_000
TOO_MANY_VALUES = f"it has more than {MAX_VALUES:,} values"

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{'))


def read_json(data: bytes) -> Any:
    """Raises `ValueError` for too many values, over 200 levels, and text that cannot be stored."""
    if has_too_many_values(data):
        raise ValueError(TOO_MANY_VALUES)
    return from_json(data.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)


def has_too_many_values(data: bytes) -> bool:
    return len(data) > MAX_VALUES and count_values(data) > MAX_VALUES


def count_values(data: bytes) -> int:
    """Counts commas and opening brackets outside strings. Past the limit, it may count too few."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _ALL_BUT_MARKS)
    if (least := marks.count(b'"') // 4) > MAX_VALUES:  # A value and its key have four quotes.
        return least
    return sum(map(len, marks.split(b'"')[::2]))
