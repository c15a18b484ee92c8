"""Test runs: one in full, the others in a list, and each case by version."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response

from greenroom.evals.results import LOST
from greenroom.platform.agents.views import get_agent
from greenroom.platform.errors import NotFound
from greenroom.platform.releases.test_runs import (
    CaseFilter,
    TestCase,
    TestRunFilter,
    case_history,
    get_test_run,
    list_test_cases,
    list_test_runs,
)
from greenroom.platform.releases.testing import TestOrder, cancel_test, start_test
from greenroom.server.api.routing import Who
from greenroom.server.console.conversation import recorded
from greenroom.server.console.forms import Form, done
from greenroom.server.console.live_writes import live_write_question
from greenroom.server.console.rendering import tab
from greenroom.server.console.routing import Paged, PageNumber, Pager, console_router

router = console_router(prefix="/agents/{slug}/tests")

MOST_TRANSCRIPTS = 50  # with more, a page holds only those of the case that is open
Shown = Literal["all", "failed", "changed"]
_FILTERS: dict[Shown, dict[str, Any]] = {
    "all": {},
    "failed": {"status": LOST},
    "changed": {"changed": True},
}


class _CasePager(Pager):
    parameter = "cases"

    def __init__(self, request: Request, cases: PageNumber = 1) -> None:
        super().__init__(request, cases)
        self._url = self._url.remove_query_params("case")


@router.get("")
@router.get("/{id}")
async def show(
    request: Request,
    who: Who,
    slug: str,
    pager: Paged,
    case_pager: Annotated[_CasePager, Depends()],
    id: str = "",
    case: str = "",
    shown: Annotated[Shown, Query(alias="show")] = "all",
) -> Response:
    """Shows a run, by default the latest, with the named case or the first failure open."""
    agent = await get_agent(who, slug)
    if not (id := id or (agent.last_test.id if agent.last_test else "")):
        return tab(
            request, "tests.html", agent, run=None, question=await live_write_question(who, slug)
        )
    run = await get_test_run(who, id, whole=False)
    if run.agent != slug:
        raise NotFound(f"'{slug}' has no test run with this id.")
    if run.ended and agent.last_test and not agent.last_test.finished_at:
        agent = await get_agent(who, slug)  # it ended between the two reads
    wanted = CaseFilter(failures_first=True, **_FILTERS[shown], **case_pager.window)
    cases = case_pager.of(await list_test_cases(who, id, wanted))
    opened = case or next((each.name for each in cases.shown if each.status in LOST), "")
    whole = sum(each.result.repeat for each in cases.shown if each.result) <= MOST_TRANSCRIPTS
    if whole:
        cases = case_pager.of(
            await list_test_cases(who, id, wanted.model_copy(update={"trials": True}))
        )
    listed = await _with_evidence(who, id, opened, cases.shown)
    return tab(
        request,
        "tests.html",
        agent,
        run=run,
        cases=cases,
        listed=listed,
        shown=shown,
        whole=whole,
        opened=opened,
        rows=pager.of(await list_test_runs(who, TestRunFilter(agent=slug, **pager.window))),
        history=await case_history(who, slug, [each.name for each in listed]),
        recorded=recorded,
        question=await live_write_question(who, slug) if run.ended else None,
    )


async def _with_evidence(who: Who, run_id: str, name: str, cases: list[TestCase]) -> list[TestCase]:
    """Gives the named case its trials, and puts it first if it is on another page."""
    found = await list_test_cases(who, run_id, CaseFilter(name=name, trials=True, limit=1))
    if found and any(each.name == name for each in cases):
        return [found[0] if each.name == name else each for each in cases]
    return found + cases


@router.post("")
async def start(who: Who, slug: str, form: Form) -> Response:
    who = form.showing(form.showing(who, "spec", slug), "stage", slug)  # It stages the agent.
    run = await start_test(who, slug, TestOrder(), whole=False)
    return done(f"/agents/{slug}/tests/{run.id}")


@router.post("/{id}/cancel")
async def cancel(who: Who, slug: str, id: str, form: Form) -> Response:
    run = await cancel_test(who, id, whole=False)
    back = f"{slug}/deploy" if form.get("then") == "deploy" else f"{run.agent}/tests/{run.id}"
    return done(f"/agents/{back}", "The run is cancelled.")
