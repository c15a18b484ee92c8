"""An agent's calls, and the steps of one."""

from typing import Literal

from fastapi import Request, Response

from greenroom.platform.agents.views import get_agent
from greenroom.platform.runs.run_search import RunFilter, get_run, list_runs
from greenroom.server.api.routing import Who
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import Paged, console_router

router = console_router(prefix="/agents/{slug}")


@router.get("/runs")
async def show(
    request: Request,
    who: Who,
    slug: str,
    pager: Paged,
    env: Literal["stage", "prod", ""] = "",
    status: str = "",
    user: str = "",
) -> Response:
    agent = await get_agent(who, slug)
    wanted = RunFilter(
        agent=slug, env=env or None, status=status or None, user=user or None, **pager.window
    )
    rows = pager.of(await list_runs(who, wanted))
    return tab(request, "runs.html", agent, rows=rows, env=env, status=status, user=user)


@router.get("/runs/{id}")
async def show_one(request: Request, who: Who, slug: str, id: str) -> Response:
    run = await get_run(who, id)
    return tab(request, "run.html", await get_agent(who, run.agent), run=run)
