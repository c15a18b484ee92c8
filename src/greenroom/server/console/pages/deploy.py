"""The gate, what promotion would change, and what each environment runs."""

from collections.abc import Coroutine
from typing import Any

from fastapi import Request, Response

from greenroom.evals.results import LOST
from greenroom.platform.agents.views import AgentView, get_agent
from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.releases import deployments
from greenroom.platform.releases.canary_watch import read_canary
from greenroom.platform.releases.gate import MissingPass
from greenroom.platform.releases.preview import preview_promotion, preview_restore
from greenroom.platform.releases.second_person import PromotionWaiting
from greenroom.platform.releases.shipping import Ship, release, ship
from greenroom.platform.releases.test_runs import (
    CaseFilter,
    TestRun,
    TestRunFilter,
    get_test_run,
    list_test_cases,
    list_test_runs,
)
from greenroom.server.api.routing import Who
from greenroom.server.console.formats import place
from greenroom.server.console.forms import Form, done
from greenroom.server.console.live_writes import live_write_question
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import Paged, console_router
from greenroom.server.disconnects import for_client

router = console_router(prefix="/agents/{slug}")

NAMED_FAILURES = 10  # of each run


@router.get("/deploy")
async def show(request: Request, who: Who, slug: str, pager: Paged) -> Response:
    try:
        canary = await read_canary(who, slug)  # first, as a look may end it
    except NotFound:
        canary = None
    agent = await get_agent(who, slug)
    releases = pager.of(await deployments.list_releases(who, slug, Page(**pager.window)))
    try:
        promotion, problems = await preview_promotion(who, slug), []
    except Invalid as refusal:
        promotion, problems = None, refusal.errors
    obstacles = promotion.gate.obstacles if promotion else []
    worst = CaseFilter(status=list(LOST), failures_first=True, limit=NAMED_FAILURES)
    failed = {
        id: (await get_test_run(who, id, whole=False), await list_test_cases(who, id, worst))
        for each in obstacles
        if (id := each.run)
    }
    runs = promotion.gate.runs if promotion else []
    full = [run.id for run in runs if run.full and run.ended and run.version == agent.version]
    tested = await get_test_run(who, full[-1], whole=False) if full else None
    shown: dict[str, Any] = {
        "promotion": promotion,
        "problems": problems,
        "failed": failed,
        "releases": releases,
    }
    shown["running"] = await _unfinished_runs(who, agent, obstacles)
    question = await live_write_question(who, slug, sub_agents=True) if obstacles else None
    own_question = question and await live_write_question(who, slug)
    questions = {"question": question, "own_question": own_question}
    return tab(request, "deploy.html", agent, tested=tested, canary=canary, **questions, **shown)


async def _unfinished_runs(
    who: Who, agent: AgentView, obstacles: list[MissingPass]
) -> list[TestRun]:
    """Finds the runs under way of the agent, and of the subagents that the gate waits for."""
    latest = [agent.last_test]
    for slug in sorted({each.agent for each in obstacles} - {agent.slug}):
        latest += await list_test_runs(who, TestRunFilter(agent=slug, limit=1))
    return [await get_test_run(who, run.id, whole=False) for run in latest if run and not run.ended]


@router.get("/deploy/{bundle}")
async def show_release(request: Request, who: Who, slug: str, bundle: str) -> Response:
    agent = await get_agent(who, slug)
    return tab(request, "release.html", agent, release=await preview_restore(who, slug, bundle))


@router.post("/deploy")
async def deploy(request: Request, who: Who, slug: str, form: Form) -> Response:
    then = form.pop("then", "")
    back = f"/agents/{slug}/{then if then in ('playground', 'jobs') else 'deploy'}"
    who, target = who.asking(form.pop("question", "")), form.read(deployments.Target)
    who = form.showing(who, target.env, slug)
    if target.note:  # It replaces the one that the reviewer has.
        who = form.showing(who, "request", slug)
    return await _released(request, back, release(who, slug, target))


@router.post("/ship")
async def test_and_ship(request: Request, who: Who, slug: str, form: Form) -> Response:
    who = who.asking(form.pop("question", ""))
    who = form.showing(form.showing(who, "stage", slug), "prod", slug)
    return await _released(request, f"/agents/{slug}/deploy", ship(who, slug, form.read(Ship)))


async def _released(
    request: Request, back: str, work: Coroutine[Any, Any, deployments.Deployed]
) -> Response:
    """Waits for a release, which goes no further than its test run if the browser leaves."""
    try:
        deployed = await for_client(request, work)
    except PromotionWaiting:
        return done(back, "It waits for a second person. Production is unchanged.")
    return done(back, _notice(deployed), deployed.warnings)


@router.post("/stop")
async def stop(who: Who, slug: str, form: Form) -> Response:
    where = form.read(deployments.Place)
    stopped = await deployments.stop(form.showing(who, where.env, slug), slug, where)
    notice = f"{place(stopped.env).capitalize()} is stopped."
    return done(f"/agents/{slug}/deploy", notice, stopped.warnings)


def _notice(deployed: deployments.Deployed) -> str:
    if canary := deployed.canary:
        return f"Version {canary.version} now has {canary.percent}% of production."
    return f"{place(deployed.env).capitalize()} now runs version {deployed.version}."
