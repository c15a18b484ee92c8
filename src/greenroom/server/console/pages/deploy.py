"""The gate, what promotion would change, and what each environment runs."""

from fastapi import Request, Response

from greenroom.evals.results import LOST
from greenroom.platform.agents.views import get_agent
from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.releases import deployments
from greenroom.platform.releases.canary_watch import read_canary
from greenroom.platform.releases.preview import preview_promotion
from greenroom.platform.releases.shipping import Ship, release, ship
from greenroom.platform.releases.test_runs import CaseFilter, get_test_run, list_test_cases
from greenroom.server.api.routing import Who
from greenroom.server.console.formats import place
from greenroom.server.console.forms import Form, done
from greenroom.server.console.live_writes import live_write_question
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import Paged, console_router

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
    shown = {"promotion": promotion, "problems": problems, "failed": failed, "releases": releases}
    question = await live_write_question(who, slug, sub_agents=True) if obstacles else None
    own_question = question and await live_write_question(who, slug)
    questions = {"question": question, "own_question": own_question}
    return tab(request, "deploy.html", agent, tested=tested, canary=canary, **questions, **shown)


@router.post("/deploy")
async def deploy(who: Who, slug: str, form: Form) -> Response:
    then = form.pop("then", "")
    tab_shown = then if then in ("playground", "jobs") else "deploy"
    deployed = await release(who, slug, form.read(deployments.Target))
    return done(f"/agents/{slug}/{tab_shown}", _notice(deployed), deployed.warnings)


@router.post("/ship")
async def test_and_ship(who: Who, slug: str, form: Form) -> Response:
    shipped = await ship(who, slug, form.read(Ship))
    return done(f"/agents/{slug}/deploy", _notice(shipped), shipped.warnings)


@router.post("/stop")
async def stop(who: Who, slug: str, form: Form) -> Response:
    stopped = await deployments.stop(who, slug, form.read(deployments.Place))
    notice = f"{place(stopped.env).capitalize()} is stopped."
    return done(f"/agents/{slug}/deploy", notice, stopped.warnings)


def _notice(deployed: deployments.Deployed) -> str:
    if canary := deployed.canary:
        return f"Version {canary.version} now has {canary.percent}% of production."
    return f"{place(deployed.env).capitalize()} now runs version {deployed.version}."
