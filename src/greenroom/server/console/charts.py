"""The geometry of the bar charts, in percent, so that they fit any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Bar:
    day: str
    height: float
    value: str


@dataclass(frozen=True)
class Chart:
    title: str
    headline: str
    top: str  # the value at the top of the axis
    bars: list[Bar]


def chart(
    title: str,
    headline: float,
    values: dict[str, float],
    label: Callable[[float], str],
    worded: Mapping[str, str] | None = None,
) -> Chart:
    """Draws a bar for each day. `worded` has those whose value a number does not say."""
    top = _round_up(max(values.values()))
    labels = {day: label(value) for day, value in values.items()} | dict(worded or {})
    bars = [Bar(_day(day), 100 * value / top, labels[day]) for day, value in values.items()]
    return Chart(title, label(headline), label(top), bars)


def heights(values: Sequence[float]) -> list[float]:
    """Scales a sparkline of requests, in which a handful of them stays low."""
    return [100 * value / max(*values, 10) for value in values]


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)


def _day(iso: str) -> str:
    day = date.fromisoformat(iso)
    return f"{day.day} {day:%b}"
