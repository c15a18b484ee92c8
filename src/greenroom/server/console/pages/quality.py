"""An agent's monitors and feedback over time, by version."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Request, Response

from greenroom.platform.agents.views import get_agent
from greenroom.platform.runs.quality import DayRate, Quality, QualityFilter, Signal, get_quality
from greenroom.server.api.routing import Who
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import console_router

router = console_router(prefix="/agents/{slug}")

_OLDER = 3  # The three newest versions have a colour each, and all before them share this one.


@dataclass(frozen=True)
class Dot:
    version: int
    counts: DayRate
    x: float  # in percent


@router.get("/quality")
async def show(
    request: Request, who: Who, slug: str, wanted: Annotated[QualityFilter, Query()]
) -> Response:
    agent, quality = await get_agent(who, slug), await get_quality(who, slug, wanted)
    signals = [*quality.monitors, quality.feedback]
    versions = sorted({each.version for signal in signals for each in signal.versions})
    return tab(
        request,
        "quality.html",
        agent,
        quality=quality,
        days=wanted.days,
        colours={version: min(n, _OLDER) for n, version in enumerate(reversed(versions))},
        dots=lambda signal: list(_dots(signal, quality)),
    )


def _dots(signal: Signal, quality: Quality) -> Iterator[Dot]:
    """Places a dot for each day and version. Those of one day stand side by side."""
    by_day: dict[int, list[tuple[int, DayRate]]] = {}
    for each in reversed(signal.versions):
        for counts in (day for day in each.days if day.rate is not None):
            by_day.setdefault((counts.day - quality.since).days, []).append((each.version, counts))
    slot = 100 / ((quality.until - quality.since).days + 1)
    for day, found in by_day.items():
        for place, (version, counts) in enumerate(found):
            yield Dot(version, counts, round((day + (place + 0.5) / len(found)) * slot, 3))
