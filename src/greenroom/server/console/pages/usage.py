"""Charts of an agent's requests, tokens, cost and latency."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from greenroom.amounts import money
from greenroom.platform.agents.views import get_agent, last_days
from greenroom.platform.runs.usage import Grouping, Totals, UsageFilter, total_usage, usage
from greenroom.platform.storage.types import now
from greenroom.server.api.routing import Who
from greenroom.server.console.charts import chart
from greenroom.server.console.formats import milliseconds, number, whole
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import console_router

_TABLES: tuple[Grouping, ...] = ("agent", "model", "channel")

router = console_router(prefix="/agents/{slug}")


@router.get("/usage")
async def show(
    request: Request,
    who: Who,
    slug: str,
    days: Annotated[int, Query(ge=1, le=366)] = 30,
    env: Literal["stage", "prod", ""] = "",
) -> Response:
    agent = await get_agent(who, slug)
    span: dict[str, Any] = {"agent": slug, "days": days, "env": env or None, "limit": 1000}
    rows = {row.group: row for row in await usage(who, UsageFilter(by="day", **span))}

    def daily(measure: Callable[[Totals], float]) -> dict[str, float]:
        return {day: measure(rows[day]) if day in rows else 0 for day in last_days(now(), days)}

    total = await total_usage(who, UsageFilter(**span))
    tokens = daily(lambda day: day.tokens_in + day.tokens_out)
    costs = {day: money(row.cost_usd, row.unpriced) for day, row in rows.items()}
    cost = chart("Cost", total.cost_usd, daily(lambda day: day.cost_usd), money, costs)
    latency = daily(lambda day: day.p95_duration_ms or 0)
    idle = {day: "no calls" for day in latency if day not in rows}
    slowest = chart("Latency, p95", 0, latency, milliseconds, idle)
    charts = [
        chart("Requests", total.requests, daily(lambda day: day.requests), whole),
        chart("Tokens", sum(tokens.values()), tokens, number),
        replace(cost, headline=money(total.cost_usd, total.unpriced)),
        replace(slowest, headline=milliseconds(total.p95_duration_ms)),
    ]
    tables = {by.capitalize(): await usage(who, UsageFilter(by=by, **span)) for by in _TABLES}
    shown = {"total": total, "charts": charts, "tables": tables}
    return tab(request, "usage.html", agent, **shown, days=days, env=env)
