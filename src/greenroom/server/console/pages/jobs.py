"""An agent's jobs, and one job as a conversation that goes on."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from greenroom.agents.spec.kinds import ENVS
from greenroom.platform.agents.views import get_agent
from greenroom.platform.errors import NotFound
from greenroom.platform.runs import jobs
from greenroom.platform.runs.job_records import JobStatus
from greenroom.platform.runs.job_watch import JobNews, watch_job
from greenroom.platform.runs.live import live_agent
from greenroom.platform.storage.types import MAX_INTEGER
from greenroom.runtime import events
from greenroom.runtime.transcript import decode_event
from greenroom.server.api.routing import Who
from greenroom.server.console.conversation import ConversationView
from greenroom.server.console.formats import indented, place
from greenroom.server.console.forms import Form, accepted, done
from greenroom.server.console.rendering import page, tab
from greenroom.server.console.routing import Paged, console_router
from greenroom.text import printable

router = console_router(prefix="/agents/{slug}/jobs")

Number = Annotated[int, Field(ge=0, le=MAX_INTEGER)]  # of an event in a job's log


@router.get("")
async def show(
    request: Request, who: Who, slug: str, pager: Paged, status: JobStatus | Literal[""] = ""
) -> Response:
    agent = await get_agent(who, slug)
    wanted = jobs.JobFilter(agent=slug, status=status or None, **pager.window)
    rows = pager.of(await jobs.list_jobs(who, wanted))
    # A job runs what is deployed, which may not be the latest version.
    envs = [env for env in ENVS if getattr(agent, env)]
    specs = [(await live_agent(who, slug, env)).bundle.spec for env in envs]
    repos = (repo for s in specs if s.sandbox_settings for repo in s.sandbox_settings.repos)
    form = {
        "places": {env: place(env).capitalize() for env in envs},
        "repos": list(dict.fromkeys(repos)),
        "has_workspace": any(s.harness or (s.sandbox and s.kind == "chat") for s in specs),
    }
    return tab(request, "jobs.html", agent, rows=rows, status=status, **form)


@router.get("/{id}")
async def show_one(request: Request, who: Who, id: str) -> Response:
    news = await watch_job(who, id)
    return tab(request, "job.html", await get_agent(who, news.job.agent), **_told(news))


@router.get("/{id}/news")
async def show_news(
    request: Request,
    who: Who,
    id: str,
    after: Number = 0,
    open: Annotated[tuple[Number, ...], Query(max_length=10_000)] = (),
) -> Response:
    return page(request, "agent/job_news.html", **_told(await watch_job(who, id, after, open)))


def _told(news: JobNews) -> dict[str, Any]:
    """Works out what the new events change, and the address of those that come after them."""
    said, logged = ConversationView(), []
    for stored in news.again:
        said.see(stored.event, stored.number)
    said.changed.clear()
    for stored in news.new:
        match event := stored.event:
            case events.Logged(text):
                logged.append((stored.number, text))
            case events.RunFinished(outcome, task=None) if not outcome.needs_approval:
                said.stop(_why_it_stopped(outcome), stored.number)
            case _:
                said.see(event, stored.number)
    query = urlencode({"after": news.read_to, "open": said.unfinished()}, True)
    address = f"/agents/{news.job.agent}/jobs/{news.job.id}/news?{query}"
    return {"news": news, "said": said, "logged": logged, "next": address}


def _why_it_stopped(outcome: events.Outcome) -> str:
    if outcome.status == "cancelled":
        return "It was cancelled."
    return outcome.reason and f"It stopped: {outcome.reason}"


@router.get("/{id}/text")
async def show_whole(who: Who, id: str, number: Number = 0) -> Response:
    """Gives the arguments or the result that the conversation has shortened."""
    for entry in await jobs.read_log(who, id, jobs.LogPage(after=max(0, number - 1), limit=1)):
        match decode_event(entry.event):
            case events.ToolStarted(call) | events.ApprovalAsked(call=call):
                return PlainTextResponse(printable(indented(call.arguments)))
            case events.ToolFinished(result=result):
                return PlainTextResponse(printable(result.text))
    raise NotFound("This job has no call or result with this number.")


@router.get("/{id}/patch")
async def download_patch(who: Who, id: str) -> Response:
    job = await jobs.get_job(who, id)
    saved_as = {"Content-Disposition": f'attachment; filename="{job.id}.patch"'}
    return PlainTextResponse(job.diff, headers=saved_as)


@router.post("")
async def start(who: Who, slug: str, form: Form) -> Response:
    form["wait"] = False
    job = await jobs.submit_job(who, slug, form.read(jobs.JobOrder, documents=["files"]))
    return done(f"/agents/{slug}/jobs/{job.id}")


@router.post("/{id}/messages")
async def follow_up(who: Who, id: str, form: Form) -> Response:
    form["wait"] = False
    await jobs.follow_up(who, id, form.read(jobs.FollowUp))
    return accepted()


@router.post("/{id}/cancel")
async def cancel(who: Who, id: str) -> Response:
    await jobs.cancel_job(who, id)
    return accepted()
