"""The inbox of calls and promotions that wait for a person.

An approval keeps its place on the page once it is answered, and new ones join at the end.
"""

from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from greenroom.platform.errors import Conflict
from greenroom.platform.releases.promotions import (
    PromotionFilter,
    answer_promotion,
    get_promotion,
    list_promotions,
)
from greenroom.platform.releases.second_person import ID_PREFIX
from greenroom.platform.runs.approvals import (
    Approval,
    ApprovalFilter,
    Decision,
    answer_approval,
    approval_states,
    watch_approvals,
)
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, accepted, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import SIZE, Paged, Pager, console_router

router = console_router("any", "/approvals")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    return page(request, "approvals.html", **await _inbox(who, pager, []))


@router.get("/news")
async def show_news(
    request: Request,
    who: Who,
    pager: Paged,
    open: Annotated[tuple[str, ...], Query(max_length=SIZE)] = (),
) -> Response:
    return page(request, "parts/inbox_news.html", **await _inbox(who, pager, open))


async def _inbox(who: Who, pager: Pager, open: Sequence[str]) -> dict[str, Any]:
    """Finds what has changed for a page that shows the approvals `open` as pending."""
    rows = pager.of(await watch_approvals(who, ApprovalFilter(**pager.window), open))
    states = {each.id: each for each in await approval_states(who, open)} if open else {}
    pending = [id for id, state in states.items() if state.status == "pending"]
    new = [each for each in rows.shown if isinstance(each, Approval)][: SIZE - len(pending)]
    query = urlencode({"page": pager.page, "open": pending + [each.id for each in new]}, True)
    known = {id: states.get(id) for id in open}
    waiting = await list_promotions(who, PromotionFilter(limit=1000)) if pager.page == 1 else []
    news = {"new": new, "states": known, "promotions": waiting}
    return {"rows": rows, "next": f"/approvals/news?{query}", **news}


@router.get("/{id}")
async def review(request: Request, who: Who, id: str) -> Response:
    return page(request, "promotion.html", promotion=await get_promotion(who, id))


@router.post("/{id}")
async def answer(who: Who, id: str, form: Form) -> Response:
    if id.startswith(ID_PREFIX):
        answered = await answer_promotion(who, id, form.read(Decision))
        notice = "Approved. It goes live when someone promotes it."
        return done(f"/approvals/{id}", notice if answered.status == "allowed" else "Declined.")
    try:
        await answer_approval(who, id, form.read(Decision))
    except Conflict:
        for state in await approval_states(who, [id]):
            if state.answered_by:
                raise Conflict(
                    f"This was already answered by {state.answered_by}, who {state.status} it. "
                    "Your answer changed nothing."
                ) from None
        raise
    return accepted()
