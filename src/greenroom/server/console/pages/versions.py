"""An agent's versions: each one whole, the difference between any two, and rolling back."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from greenroom.platform.agents.editing import diff_versions, get_spec, rollback_agent
from greenroom.platform.agents.views import get_agent
from greenroom.platform.core.shapes import Input, VersionNumber
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import Paged, console_router

router = console_router(prefix="/agents/{slug}")

Version = Annotated[int | None, Query(ge=1)]


class RollbackForm(Input):
    version: VersionNumber


@router.get("/versions")
async def show(
    request: Request,
    who: Who,
    slug: str,
    pager: Paged,
    old: Version = None,
    new: Version = None,
    view: Literal["changes", "spec"] = "changes",
) -> Response:
    """Shows one version, by default the latest, whole or as it differs from another."""
    agent = await get_agent(who, slug)
    chosen = new or agent.version
    diff = await diff_versions(who, slug, old, chosen)
    undo = await diff_versions(who, slug, agent.version, chosen) if chosen < agent.version else None
    spec = await get_spec(who, slug, chosen) if view == "spec" else None
    rows = pager.of(agent.versions[::-1][pager.window["offset"] :])
    return tab(
        request, "versions.html", agent, rows=rows, diff=diff, undo=undo, spec=spec, view=view
    )


@router.post("/rollback")
async def roll_back(who: Who, slug: str, form: Form) -> Response:
    wanted = form.read(RollbackForm)
    agent = await rollback_agent(form.showing(who, "spec", slug), slug, wanted.version)
    notice = f"Version {agent.version} has the spec of version {wanted.version}."
    return done(f"/agents/{slug}/versions", notice, agent.warnings)
