"""Numbers and times, as the pages show them."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from greenroom.platform.storage.types import now
from greenroom.runtime.labels import dollars


def money(cost: float | None) -> str:
    if cost is None:
        return "unpriced"
    if cost >= 1000:
        return f"${cost:,.0f}"
    return dollars(cost) if cost else "$0"


def number(count: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= max(size * 0.99995, 10_000):
            return f"{count / size:.1f}".removesuffix(".0") + unit
    return f"{count:,.0f}"


def seconds(length: float) -> str:
    if length < 0.9995:
        return f"{length * 1000:.0f} ms"
    if length < 59.95:
        return f"{length:.1f} s"
    return "{} min {} s".format(*divmod(round(length), 60))


def milliseconds(length: float) -> str:
    return seconds(length / 1000)


def ago(time: datetime) -> str:
    passed = (now() - time).total_seconds()
    if not -60 < passed < 7 * 86_400:
        return f"{time.day} {time:%b %Y}"
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if passed >= size:
            return f"{passed // size:.0f} {unit} ago"
    return "just now"


def indented(text: str) -> str:
    """JSON for reading. Any other text stays as it is."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return (
        json.dumps(value, indent=2, ensure_ascii=False) if isinstance(value, dict | list) else text
    )


def place(env: str) -> str:
    return "production" if env == "prod" else env


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (money, number, seconds, milliseconds, ago, indented, place)
}
