"""The rules for when a promotion needs a second person."""

from fastapi import Request, Response

from greenroom.platform.core.shapes import Page
from greenroom.platform.releases import promotion_rules
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin", "/promotion-rules")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    rows = pager.of(await promotion_rules.list_promotion_rules(who, Page(**pager.window)))
    return page(request, "promotion_rules.html", rows=rows)


@router.post("")
async def save(who: Who, form: Form) -> Response:
    editing, name = form.pop("editing", ""), form.pop("name", "")
    form["agent" if form.pop("of", "") == "agent" else "team"] = editing or name
    rule = form.read(promotion_rules.NewRule)
    if editing:
        who = form.showing(who, "promotion_rule", editing)
    else:
        who = who.provided(promotion_rules.require_no_rule, rule)
    saved = await promotion_rules.put_promotion_rule(who, rule)
    return done("/promotion-rules", "The rule is saved.", saved.warnings)
