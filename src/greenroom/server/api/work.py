"""Work that takes its time: test runs, shipping, and jobs with their approvals and triggers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response
from fastapi.responses import StreamingResponse

from greenroom.evals.traffic_report import TrafficReport
from greenroom.platform.agents import run_cases
from greenroom.platform.releases import (
    promotion_rules,
    promotions,
    shipping,
    test_runs,
    testing,
    traffic,
)
from greenroom.platform.runs import approvals, jobs
from greenroom.platform.runs.work_table import WorkEvent
from greenroom.platform.triggers import operations as triggers
from greenroom.platform.triggers.deliveries import Delivery
from greenroom.server.api.routing import KeyedRouter, Who, calls, needs
from greenroom.server.disconnects import for_client
from greenroom.server.errors import as_refusal, body_of
from greenroom.server.gateway.exchange import KEEP_ALIVE, KEEP_ALIVE_S, STREAM_HEADERS, frame

router = KeyedRouter("work")
router.expose("GET /jobs", jobs.list_jobs)
router.expose("GET /jobs/{id}", jobs.read_job, "get_job")
router.expose("GET /jobs/{id}/log", jobs.read_log, "read_job_log")
router.expose("POST /jobs/{id}/cancel", jobs.cancel_job)
router.expose("GET /approvals", approvals.list_approvals)
router.expose("POST /approvals/{id}", approvals.answer_approval)
router.expose("GET /promotions", promotions.list_promotions)
router.expose("GET /promotions/{id}", promotions.get_promotion)
router.expose("POST /promotions/{id}", promotions.answer_promotion)
router.expose("GET /promotion-rules", promotion_rules.list_promotion_rules)
router.expose("PUT /promotion-rules", promotion_rules.put_promotion_rule)
router.expose("GET /triggers", triggers.list_triggers)

STREAM: dict[str, Any] = {"responses": {200: {"content": {"text/event-stream": {}}}}}
_FULL_RUN = testing.TestOrder()
_ANY_VERSION = shipping.Ship()


async def _wants_results(prefer: Annotated[str, Header()] = "") -> bool:
    """Says whether the caller wants a run's results.

    This is a header, since an earlier server ignores one but refuses an unknown query parameter.
    """
    return "return=minimal" not in prefer.replace('"', "").replace(" ", "").lower()


Whole = Annotated[bool, Depends(_wants_results)]


@router.get("/tests/{id}", **calls(test_runs.get_test_run))
async def get_test_run(who: Who, id: str, whole: Whole) -> test_runs.TestRun:
    return await test_runs.get_test_run(who, id, whole)


@router.post("/tests/{id}/cancel", **calls(testing.cancel_test))
async def cancel_test(who: Who, id: str, whole: Whole) -> test_runs.TestRun:
    return await testing.cancel_test(who, id, whole)


@router.post("/agents/{slug}/test", **needs("user", testing.start_test.__doc__))
async def test_agent(
    who: Who,
    slug: str,
    request: Request,
    response: Response,
    whole: Whole,
    order: testing.TestOrder = _FULL_RUN,
    wait: bool = True,
) -> test_runs.TestRun:
    if wait:
        return await for_client(request, testing.run_test(who, slug, order, whole))
    response.status_code = 202
    return await testing.start_test(who, slug, order, whole)


@router.post(
    "/agents/{slug}/test/traffic",
    response_model=TrafficReport,
    **needs("user", traffic.compare_on_traffic.__doc__),
)
async def test_on_traffic(
    who: Who, slug: str, order: traffic.TrafficOrder, request: Request, stream: bool = False
) -> Any:
    if stream:
        return await event_stream(traffic.compare_in_steps(who, slug, order))
    return await for_client(request, traffic.compare_on_traffic(who, slug, order))


@router.post("/runs/{id}/case/draft", **needs("view", run_cases.draft_case.__doc__))
async def draft_case(who: Who, id: str, new: run_cases.NewCase) -> run_cases.RunCase:
    return await run_cases.draft_case(who, id, new)


@router.post("/runs/{id}/case", **needs("user", run_cases.save_case.__doc__))
async def save_case(who: Who, id: str, new: run_cases.NewCase) -> run_cases.RunCase:
    return await run_cases.save_case(who, id, new)


@router.get("/tests/{id}/events", **needs("view", test_runs.follow_test_run.__doc__), **STREAM)
async def follow_test_run(who: Who, id: str, whole: Whole) -> Response:
    return await event_stream(test_runs.follow_test_run(who, id, whole=whole))


@router.post(
    "/agents/{slug}/ship",
    response_model=shipping.Shipped,
    **needs("release", shipping.ship.__doc__),
)
async def ship(
    who: Who,
    slug: str,
    request: Request,
    whole: Whole,
    order: shipping.Ship = _ANY_VERSION,
    stream: bool = False,
) -> Any:
    if stream:
        return await event_stream(shipping.ship_in_steps(who, slug, order, whole=whole))
    return await for_client(request, shipping.ship(who, slug, order))


@router.post("/agents/{slug}/job", **needs("user", jobs.submit_job.__doc__))
async def submit_job(
    who: Who,
    slug: str,
    order: jobs.JobOrder,
    request: Request,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> jobs.Job:
    return await for_client(request, jobs.submit_job(who, slug, order, idempotency_key))


@router.post("/jobs/{id}/messages", **needs("invoke", jobs.follow_up.__doc__))
async def follow_up(
    who: Who, id: str, sent: jobs.FollowUp, request: Request
) -> jobs.Job | jobs.JobBrief:
    return await for_client(request, jobs.follow_up(who, id, sent))


@router.post("/agents/{slug}/triggers/{name}/fire", **needs("user", triggers.fire.__doc__))
async def fire_trigger(who: Who, slug: str, name: str, firing: triggers.Firing) -> Delivery:
    return await triggers.fire(who, slug, name, firing)


@router.get("/jobs/{id}/events", **needs("view", jobs.follow_job.__doc__), **STREAM)
async def follow_job(who: Who, id: str) -> Response:
    return await event_stream(jobs.follow_job(who, id))


async def event_stream(stream: AsyncGenerator[WorkEvent]) -> StreamingResponse:
    """Sends server-sent events. A refusal before the first is a status, later `refused`."""
    first = await anext(stream)
    headers = {name.decode(): value.decode() for name, value in STREAM_HEADERS}
    return StreamingResponse(_frames(first, stream), headers=headers)


async def _frames(
    event: WorkEvent | None, stream: AsyncGenerator[WorkEvent]
) -> AsyncIterator[bytes]:
    while event:
        yield _named(*event)
        coming = asyncio.ensure_future(anext(stream, None))
        try:
            while not (await asyncio.wait([coming], timeout=KEEP_ALIVE_S))[0]:
                yield KEEP_ALIVE
            event = coming.result()
        except Exception as error:
            refusal = as_refusal(error)
            event = "refused", {"status": refusal.status, **body_of(refusal)}
        finally:
            coming.cancel()


def _named(name: str, data: dict[str, Any]) -> bytes:
    return b"event: %b\n%b" % (name.encode(), frame({"type": name, **data}))
