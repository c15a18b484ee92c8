"""Takes a client's answers to interrupts, and streams the job that its run has become.

An interrupt's id is its approval's, a dot, and how far the client has read the job's log. So
any replica knows what to send next, and a request that is repeated gets the same again.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from ag_ui import core as agui
from pydantic import Field, StrictBool, ValidationError

from greenroom.agents.problems import Problem
from greenroom.models.messages import AssistantMessage, Reasoning, Text
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Malformed, NotFound
from greenroom.platform.runs.approvals import Approval, Decision
from greenroom.platform.runs.calls import refusal_of
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.waiting_calls import answer_call, find_call, follow_call
from greenroom.runtime import events
from greenroom.runtime.call import Answer
from greenroom.runtime.events import Event, Outcome
from greenroom.server.disconnects import for_client
from greenroom.server.gateway import waiting
from greenroom.server.gateway.agui.stream import Stream
from greenroom.server.gateway.exchange import Exchange

_INTERRUPT_ID = re.compile(r"(approval_[0-9a-f]+)\.([0-9]{1,9})")


class Payload(Input):
    approved: StrictBool
    reason: Annotated[str, Field(max_length=2000)] = ""


_SCHEMA = Payload.model_json_schema()


async def interrupt(exchange: Exchange, live: Live, stream: Stream, answer: Answer) -> bytes:
    """Returns the last frames of a run that waits. If it was answered at once, it goes on."""
    call = await find_call(exchange.actor, live, answer.approvals[0].id)
    following = _follow(exchange, live, stream, call.job, after=call.first_wait)
    return await for_client(exchange.request, following)


async def resume(
    exchange: Exchange, live: Live, stream: Stream, entries: Sequence[agui.ResumeEntry]
) -> bytes:
    """Answers the interrupts and streams what follows. Returns the last frames."""
    approval, seen, answers = _read(entries)
    # A client keeps its interrupts until a run finishes, so giving up must always finish one.
    gives_up = all(entry.status == "cancelled" for entry in entries)
    try:
        call = await find_call(exchange.actor, live, approval)
    except NotFound:
        if gives_up:
            return stream.cancelled()
        raise
    if answers:
        await answer_call(exchange.actor, call.job, answers)
    stream.continue_from(call.run, call.job)
    exchange.response.add_headers({"x-request-id": call.job})
    following = _follow(exchange, live, stream, call.job, seen=seen, gives_up=gives_up)
    return await for_client(exchange.request, following)


def _read(entries: Sequence[agui.ResumeEntry]) -> tuple[str, int, dict[str, Decision | None]]:
    """Returns one of the approvals, the last record that the client has seen, and its answers."""
    answers: dict[str, Decision | None] = {}
    seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        if not (id := _INTERRUPT_ID.fullmatch(entry.interrupt_id)) or id[1] in seen:
            rule = "must be the id of an interrupt, and come only once."
            raise Malformed.of(Problem.at(("resume", index, "interruptId"), rule))
        seen[id[1]] = int(id[2])
        if entry.status == "cancelled":
            answers[id[1]] = None
        elif entry.payload is not None:
            try:
                said = Payload.model_validate(entry.payload)
            except ValidationError:
                rule = 'must be {"approved": true or false}, with at most a short "reason".'
                raise Malformed.of(Problem.at(("resume", index, "payload"), rule)) from None
            decision = Decision(decision="allow" if said.approved else "deny", reason=said.reason)
            answers[id[1]] = decision
    return next(iter(seen)), max(seen.values()), answers


async def _follow(
    exchange: Exchange,
    live: Live,
    stream: Stream,
    job: str,
    *,
    after: int = 0,
    seen: int = 0,
    gives_up: bool = False,
) -> bytes:
    """Streams a job's log until it ends or waits. The client has had the records up to `seen`."""
    looks = follow_call(exchange.actor, live, job, after)
    while not (found := await anext(looks)).waits_for:
        frames = b""
        for stored in found.records:
            event = stored.event
            if isinstance(event, events.RunFinished):
                if not (event.task or event.outcome.needs_approval):
                    return frames + _ending(stream, event.outcome, gives_up)
            elif stored.number <= seen:
                stream.recall(event)
            else:
                frames += b"".join(map(stream.of, _as_streamed(event)))
        await exchange.response.stream(frames)
    return stream.interrupted({a.id: _interrupt(a, found.waits_at) for a in found.waits_for})


def _ending(stream: Stream, outcome: Outcome, gives_up: bool) -> bytes:
    refusal = refusal_of(outcome)
    if outcome.status == "cancelled" or (refusal and gives_up):
        return stream.cancelled()
    return stream.failed(refusal) if refusal else stream.finished(outcome, outcome.pending)


def _as_streamed(event: Event) -> Iterator[Event]:
    """Yields a logged event, after a delta for each part of its message, since a log has none."""
    if isinstance(event, events.MessageAdded) and isinstance(event.message, AssistantMessage):
        for part in event.message.parts:
            if isinstance(part, Text | Reasoning):
                delta = events.TextDelta if isinstance(part, Text) else events.ReasoningDelta
                yield delta(part.text, task=event.task)
    yield event


def _interrupt(approval: Approval, seen: int) -> agui.Interrupt:
    return agui.Interrupt(
        id=f"{approval.id}.{seen}",
        reason="tool_call",
        message=waiting.question_of(approval),
        response_schema=_SCHEMA if approval.may_answer else None,
        expires_at=approval.expires_at.isoformat(),
        metadata={"greenroom": waiting.facts_of(approval)},
    )
