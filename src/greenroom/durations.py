"""Lengths of time as people write them."""

import re

from greenroom.errors import ConfigError

_UNITS = {
    unit: seconds
    for seconds, units in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for unit in units.split()
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?|\.[0-9]+"
_PART = rf"({_NUMBER}) *([a-z]+) *"


def parse_duration(text: str, bare_unit: str = "s") -> float:
    """Seconds in `500ms`, `10m` or `1h 30m`. A number on its own counts `bare_unit`s."""
    written = text.strip().lower()
    if re.fullmatch(_NUMBER, written):
        written += bare_unit
    parts = re.findall(_PART, written) if re.fullmatch(f"(?:{_PART})+", written) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ConfigError(f"{text!r} is not a duration: write it like 30s, 10m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not seconds:
        raise ConfigError(f"{text!r} is no time at all: give a duration above zero")
    return seconds
