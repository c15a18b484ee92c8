"""The audit log."""

from fastapi import Request, Response

from greenroom.platform.identity.audit import AuditFilter, list_audit
from greenroom.server.api.routing import Who
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin")


@router.get("/audit")
async def show(
    request: Request,
    who: Who,
    pager: Paged,
    person: str = "",
    q: str = "",
    target: str = "",
    action: str = "",
) -> Response:
    wanted = AuditFilter(person=person, q=q[:200], **pager.window)
    wanted.target, wanted.action = target.strip() or None, action.strip() or None
    return page(request, "audit.html", rows=pager.of(await list_audit(who, wanted)), wanted=wanted)
