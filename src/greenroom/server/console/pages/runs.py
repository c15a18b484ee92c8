"""The search of an agent's runs, and one run with its conversation, signals and steps."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field, model_validator

from greenroom.platform.agents.views import get_agent
from greenroom.platform.core.settings import KeptText, keeps_production_text, put_kept_text
from greenroom.platform.metering.conversation import conversation_in
from greenroom.platform.runs.quality import get_rubrics
from greenroom.platform.runs.run_search import RunFilter, get_run, list_runs
from greenroom.server.api.routing import Who
from greenroom.server.console.conversation import stored
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import SIZE, console_router
from greenroom.text import folded

router = console_router(prefix="/agents/{slug}")


class Search(RunFilter):
    """Reads the search form, which sends its empty fields too, and names its last day."""

    last_day: date | None = Field(None, lt=date.max)

    @model_validator(mode="before")
    @classmethod
    def _filled(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value != ""}


@router.get("/runs")
async def show(
    request: Request, who: Who, slug: str, search: Annotated[Search, Query()]
) -> Response:
    agent = await get_agent(who, slug)
    # One row more than is shown tells whether there are older ones.
    fixed: dict[str, Any] = {"agent": slug, "limit": SIZE + 1}
    monitors = [each["name"] for each in agent.spec.get("monitors", ())]
    if search.monitor and search.monitor not in monitors:
        alike = (name for name in monitors if folded(name) == folded(search.monitor))
        fixed["monitor"] = next(alike, search.monitor)
    if search.last_day:
        fixed["until"] = datetime.combine(search.last_day + timedelta(days=1), time(tzinfo=UTC))
    runs = await list_runs(who, search.model_copy(update=fixed))
    url = request.url.remove_query_params("before")
    return tab(
        request,
        "runs.html",
        agent,
        runs=runs[:SIZE],
        search=search,
        narrowed=search.model_dump(exclude_defaults=True, exclude={"before"}).keys(),
        newest=search.before and f"?{url.query}",
        older=runs[SIZE:] and f"?{url.include_query_params(before=runs[SIZE - 1].id).query}",
        keeps_text=await keeps_production_text(who, slug),
    )


@router.post("/runs/text")
async def keep_text(who: Who, slug: str, form: Form) -> Response:
    await put_kept_text(form.showing(who, "text", slug), slug, form.read(KeptText))
    return done(f"/agents/{slug}/runs", "Production now keeps this agent's text.")


@router.get("/runs/{id}")
async def show_one(request: Request, who: Who, slug: str, id: str) -> Response:
    run = await get_run(who, id)
    said = conversation_in(dict(run))
    entries = stored(said.messages, waits=run.status == "waiting") if said else []
    agent = await get_agent(who, run.agent)
    rubrics = await get_rubrics(who, id) if run.verdicts else {}
    return tab(request, "run.html", agent, run=run, said=said, entries=entries, rubrics=rubrics)
