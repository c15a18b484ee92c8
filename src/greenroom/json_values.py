"""Reads JSON that someone else sent, within a limit on its number of values.

Parsing needs memory for each value, so a limit on bytes alone is not enough.
"""

from typing import Any

from pydantic_core import from_json

MAX_VALUES = 250_000
TOO_MANY_VALUES = f"it has more than {MAX_VALUES:,} values"

_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{'))


def read_json(data: bytes) -> Any:
    """Parses JSON. Raises `ValueError` for too many values, over 200 levels or broken text."""
    if has_too_many_values(data):
        raise ValueError(TOO_MANY_VALUES)
    return from_json(data.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)


def has_too_many_values(data: bytes | str, most: int = MAX_VALUES) -> bool:
    if len(data) <= most:
        return False
    encoded = data.encode(errors="replace") if isinstance(data, str) else data
    return count_values(encoded, most) > most


def count_values(data: bytes, most: int = MAX_VALUES) -> int:
    """Counts commas and opening brackets outside strings. Past `most`, it may count too few."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _ALL_BUT_MARKS)
    if (least := marks.count(b'"') // 4) > most:  # A value and its key have four quotes.
        return least
    return sum(map(len, marks.split(b'"')[::2]))
