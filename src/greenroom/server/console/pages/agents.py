"""The list of agents, and adding or deleting one."""

from fastapi import Request, Response

from greenroom.platform.agents.editing import create_agent
from greenroom.platform.agents.removal import delete_agent, what_goes
from greenroom.platform.agents.views import DAYS, AgentSearch, search_agents
from greenroom.platform.registry.examples import add_example, connections_for, examples
from greenroom.platform.runs.usage import overview
from greenroom.server.api.routing import Who
from greenroom.server.console.charts import heights
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router()


@router.get("/")
async def show(request: Request, who: Who, pager: Paged, q: str = "", team: str = "") -> Response:
    totals = await overview(who)
    if not totals.agents and who.caller.has("user"):
        return await show_new(request, who, team, first=True)
    rows = pager.of(await search_agents(who, AgentSearch(q=q[:200], **pager.window)))
    return page(request, "agents.html", totals=totals, rows=rows, q=q, days=DAYS, heights=heights)


@router.get("/new")
async def show_new(request: Request, who: Who, team: str = "", first: bool = False) -> Response:
    own = [] if who.caller.has_everywhere("user") else who.caller.teams_with("user")
    chosen = team if team in own else min(own, default="")
    where = {"teams": {name: name for name in own}, "team": chosen}
    connections = await connections_for(who, chosen)
    return page(
        request, "new.html", first=first, examples=examples(), connections=connections, **where
    )


@router.post("/new")
async def create(who: Who, form: Form) -> Response:
    spec = {
        "llm": {"connection": form.pop("connection", "")},
        "instructions": form.pop("instructions", None),
        "live_writes": False,
    }
    agent = await create_agent(who, {**form, "spec": spec})
    return done(f"/agents/{agent.slug}", f"Created {agent.name}.", agent.warnings)


@router.post("/examples")
async def add(who: Who, form: Form) -> Response:
    applied = await add_example(who, form.get("file", ""), form.get("team", ""))
    names = ", ".join(agent.name for agent in applied.agents)
    return done(f"/agents/{applied.agents[0].slug}", f"Added {names}.", applied.warnings)


@router.post("/agents/{slug}/delete")
async def delete(who: Who, slug: str, form: Form) -> Response:
    lost = ", ".join(await what_goes(who, slug))
    asked = who.asking(f"Delete {slug} for good, with {lost}? Its usage stays on record.")
    gone = await delete_agent(form.showing(asked, "agent", slug), slug)
    return done("/", f"Deleted {slug}.", gone.warnings)
