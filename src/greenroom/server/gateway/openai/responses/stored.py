"""A stored response as it stands now, whole or as a stream. One that is a job follows that job."""

import asyncio
from contextlib import suppress

from greenroom.platform.errors import Refusal
from greenroom.platform.runs.calls import refusal_of
from greenroom.platform.runs.responses import Responses, StoredResponse
from greenroom.runtime.call import Answer
from greenroom.server.gateway.exchange import Response
from greenroom.server.gateway.openai.responses.output import (
    Document,
    ResponseBuilder,
    ResponseEvents,
)
from greenroom.server.gateway.relay import TICK_S

# Each event of a job's stream has the same number whenever it is sent, so a client can resume.
_WAITS, _FIRST_OF_ANSWER = 2, 3


def document_of(stored: StoredResponse) -> Document:
    if not (job := stored.job):
        return stored.shown
    output, answer = _output_of(stored), job.answer
    if answer is None:
        document = output.at("queued" if job.status == "queued" else "in_progress")
    elif answer.job:  # A client polls a background response until it has ended.
        document = output.whole(answer, ())
        document |= {"status": "in_progress"} if stored.shown["background"] else {}
    elif answer.status == "cancelled":
        document = output.at("cancelled")
    elif refusal := _refusal_of(answer):
        document = output.failed(refusal)
    else:
        document = output.whole(answer, answer.pending)
    return document | {"greenroom": {"job": job.id, "status": job.status}}


async def follow(
    responses: Responses, stored: StoredResponse, response: Response, after: int = -1
) -> None:
    """Streams a job's events, from the one after `after`. Its text comes when it has ended."""
    events, told = ResponseEvents(_output_of(stored)), False

    async def send(frames: bytes, *, last: bool = False) -> None:
        each = frames.split(b"\n\n")[:-1]
        unseen = each[max(0, len(each) - (events.number - 1 - after)) :]
        await response.stream(b"".join(frame + b"\n\n" for frame in unseen), last=last)

    response.failure = events.failure
    await send(events.start())
    while stored.job and not stored.job.ended:
        if stored.job.status == "waiting" and not told:
            events.number, told = _WAITS, True
            await send(events.event("in_progress", response=document_of(stored) | {"output": []}))
        with suppress(TimeoutError):
            async with asyncio.timeout(TICK_S):
                stored = await responses.changed(stored)
        await response.stream(b"")
    events.number, document = _FIRST_OF_ANSWER, document_of(stored)
    answer = stored.job and stored.job.answer
    if answer and answer.status != "cancelled" and (refusal := _refusal_of(answer)):
        await send(events.failure(refusal), last=True)
        return
    frames = b""
    if answer and document["output"]:
        frames += events.text(answer.text) if answer.text else b""
        frames += events.finish(answer, answer.pending)
    await send(frames + events.last(document), last=True)


def _output_of(stored: StoredResponse) -> ResponseBuilder:
    assert stored.job
    link = {"greenroom": {"job": stored.job.id, "status": stored.job.status}}
    return ResponseBuilder(stored.shown | link, stored.aliases)


def _refusal_of(answer: Answer) -> Refusal | None:
    return None if answer.limit == "output" else refusal_of(answer)
