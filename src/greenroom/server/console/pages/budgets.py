"""Budgets and rate limits. A form about an existing one says in `of` whose it is."""

from fastapi import Request, Response

from greenroom.platform.core.shapes import Page
from greenroom.platform.spending import budgets, rate_limits
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin", "/budgets")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    window = Page(**pager.window)
    money = pager.of(await budgets.list_budgets(who, window))
    rates = pager.of(await rate_limits.list_rate_limits(who, window))
    return page(request, "budgets.html", budgets=money, rates=rates)


@router.post("")
async def set_budget(who: Who, form: Form) -> Response:
    of, new = form.pop("of", None), form.read(budgets.NewBudget)
    who = form.showing(who, "budget", of) if of else who.provided(budgets.require_free, new)
    saved = await budgets.set_budget(who, new)
    return done("/budgets", "The budget is set.", saved.warnings)


@router.post("/delete")
async def delete_budget(who: Who, form: Form) -> Response:
    await budgets.delete_budget(form.showing(who, "budget", form.get("of", "")), form.get("id", ""))
    return done("/budgets", "The budget is removed.")


@router.post("/rates")
async def set_rate_limit(who: Who, form: Form) -> Response:
    of, new = form.pop("of", None), form.read(rate_limits.NewRateLimit)
    who = form.showing(who, "rate_limit", of) if of else who.provided(rate_limits.require_free, new)
    await rate_limits.set_rate_limit(who, new)
    return done("/budgets", "The rate limit is set.")


@router.post("/rates/delete")
async def delete_rate_limit(who: Who, form: Form) -> Response:
    who = form.showing(who, "rate_limit", form.get("of", ""))
    await rate_limits.delete_rate_limit(who, form.get("id", ""))
    return done("/budgets", "The rate limit is removed.")
