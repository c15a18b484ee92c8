"""Keeps responses for callers that name an earlier one in place of sending its history.

A response is an event log of one record, with only the messages that it added and the ids of the
responses before it. One that is a job has its answer in that job's log.
"""

import asyncio
import re
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Literal, TypeVar

import sqlalchemy as sa

from greenroom.agents.problems import Problem
from greenroom.models.messages import AssistantMessage, Message, Text, ToolCall, UserMessage
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.errors import Conflict, Malformed, NotFound, TooLong
from greenroom.platform.runs import event_log
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.hidden_turns import MAX_RESTORED, hidden_in
from greenroom.platform.runs.job_records import JobPlan, JobStatus, Opening, Report
from greenroom.platform.runs.job_table import create_job
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.owners import Owner, owner_of
from greenroom.platform.runs.suspension import waiting_note
from greenroom.platform.runs.waiting_calls import cancel_call
from greenroom.platform.runs.work_table import poll_again
from greenroom.platform.storage.tables import jobs, logs
from greenroom.runtime import events
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.transcript import decode, encode, history

MAX_CHAIN = 100  # The next response holds the whole history, so that none has more to read.
MAX_SIZE = 32 * 2**20  # characters of a conversation that may go on, as in the largest request
PATIENCE_S = 2.0  # for a response that another replica has answered and not yet written
# The latest conversations stay in memory: this many, with this many characters, for this long.
RECENT, RECENT_ROOM, RECENT_S = 1000, 16 * 2**20, 3600

_ID = re.compile(r"resp_[0-9a-f]{24}")
_UNKNOWN = "This key has no stored response '{}' here. One is kept for a day."
_PREVIOUS = "previous_response_id"
_ENDS = ("run_finished", "approval_asked", "approval_answered", Report.type)
_HISTORY = ("run_started", "history_replaced", "message", "tool_finished")

T = TypeVar("T")
Document = dict[str, Any]


class NoResponse(NotFound):
    """Refuses an id that names none of the caller's stored responses."""


class NoPrevious(NoResponse):
    """Refuses a follow-up whose conversation is not stored, or not all of it."""


@dataclass(frozen=True, slots=True)
class Earlier:
    """The conversation up to the end of a response."""

    messages: Sequence[Message] = ()
    system: str = ""
    chain: tuple[str, ...] = ()  # the responses that hold `messages`, if any do
    size: int = 0  # in characters, roughly


@dataclass(frozen=True, slots=True)
class Asked:
    earlier: Earlier
    call: Call  # with all of `earlier.messages`
    system: str  # the part of its system text that a follow-up inherits


@dataclass(frozen=True, slots=True)
class _Record:
    shown: Document  # as the protocol has it
    system: str
    chain: tuple[str, ...]
    messages: tuple[Message, ...]
    aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    type: Literal["response"] = "response"


@dataclass(frozen=True, slots=True)
class JobState:
    id: str
    status: JobStatus
    answer: Answer | None  # None while it works. One that waits names its job.
    ended_at: int = 0  # the number of the record that ended its first run

    @property
    def ended(self) -> bool:
        return bool(self.ended_at)


@dataclass(frozen=True, slots=True)
class StoredResponse:
    id: str
    shown: Document  # Of a job, only what was known before it ran.
    aliases: Mapping[str, Mapping[str, str]]  # the caller's own names for its tools
    job: JobState | None


def new_id() -> str:
    """Makes an id that is not the run's. A team sees those, and a page's key is public."""
    return f"resp_{secrets.token_hex(12)}"


class _Recent:
    """Holds the conversations that this process answered last, so a follow-up makes no query."""

    def __init__(self) -> None:
        self._held = OrderedDict[str, tuple[Owner, float, Earlier]]()
        self._size = 0

    def add(self, id: str, owner: Owner, conversation: Earlier) -> None:
        self._held[id] = owner, time.monotonic() + RECENT_S, conversation
        self._size += conversation.size
        while self._size > RECENT_ROOM or len(self._held) > RECENT:
            self._size -= self._held.popitem(last=False)[1][2].size

    def take(self, id: str, asker: Owner) -> Earlier | None:
        """Gives a conversation to the very caller that had it. The database judges any other."""
        owner, until, conversation = self._held.get(id) or (None, 0, Earlier())
        if owner != asker or time.monotonic() > until:
            return None
        del self._held[id]
        self._size -= conversation.size
        return conversation


class Responses:
    """Stores and finds the responses of one owner."""

    def __init__(self, actor: Actor, live: Live) -> None:
        self._actor, self._slug, self._owner = actor, live.bundle.slug, owner_of(actor, live)
        # Before the run, so that what is deleted during it is not held again after it.
        self._recent = actor.platform.cache.until_change(_Recent)

    def keep(
        self, id: str, shown: Document, asked: Asked, answer: Answer, calls: Sequence[ToolCall]
    ) -> None:
        """Queues a response to be written. Its conversation is kept for a day from now."""
        record = _record_of(shown, asked, said := _said(answer, calls))
        slug, job = self._slug, answer.job or None
        log = event_log.short_log(
            id, slug, self._owner, record, job=job, renews=_needed(record, asked)
        )
        self._actor.platform.short_logs.add(id, log, len(log.text))
        if not job:
            size = len(log.text) + (asked.earlier.size if record.chain else 0)
            whole = Earlier([*asked.call.messages, *said], asked.system, (*record.chain, id), size)
            self._recent.add(id, self._owner, whole)

    async def start_job(
        self,
        live: Live,
        id: str,
        shown: Document,
        aliases: Mapping[str, Mapping[str, str]],
        asked: Asked,
        call: Call,
    ) -> StoredResponse:
        """Queues `call` as a job, which is the response `id`."""
        await admit(self._actor, self._slug)
        record = replace(_record_of(shown, asked, ()), aliases=aliases)
        return await _start_job(self._actor, live, id, record, call, _needed(record, asked))

    async def find(self, id: str) -> StoredResponse:
        return (await self.find_all([id]))[0]

    async def find_all(self, ids: Collection[str]) -> list[StoredResponse]:
        return await _once_written(self._actor, ids, partial(_find, self._actor, self._owner, ids))

    async def recall(self, id: str) -> Earlier:
        if earlier := self._recent.take(id, self._owner):
            return earlier
        look = partial(_recall, self._actor, self._owner, id)
        try:
            earlier = await _once_written(self._actor, [id], look)
        except NoResponse as unknown:
            raise NoPrevious(str(unknown), [Problem(_PREVIOUS, str(unknown))]) from None
        if earlier is None:
            fault = "An earlier response of this conversation is gone. Send the whole input."
            raise NoPrevious(fault, [Problem(_PREVIOUS, fault)])
        if earlier.size > MAX_SIZE:
            raise TooLong(f"This conversation is over {MAX_SIZE >> 20} MB. Start a new one.")
        return earlier

    async def changed(self, stored: StoredResponse) -> StoredResponse:
        """Returns a response once its job no longer stands as given."""
        look = partial(_find, self._actor, self._owner, [stored.id])
        while (found := (await poll_again(self._actor.platform, look))[0]) == stored:
            pass
        return found

    async def cancel(self, stored: StoredResponse) -> StoredResponse:
        if not stored.job:
            raise Malformed("Only a response that is a job can be cancelled: set `background`.")
        if not stored.job.ended:
            await cancel_call(self._actor, stored.job.id)
        return await self.find(stored.id)

    async def delete(self, stored: StoredResponse) -> None:
        """Deletes a response. If it is a job, that is cancelled and stays as the team's record."""
        if stored.job:
            await self.cancel(stored)
        await _delete(self._actor, self._owner, stored.id)


async def agent_of(actor: Actor, id: str) -> str:
    """Finds the agent of a response that was asked for with no agent's address."""

    async def look() -> str:
        query = sa.select(logs.c.agent).filter_by(id=id).where(actor.caller.visible(logs.c.agent))
        slug: str | None = await actor.platform.database.read(lambda db: db.scalar(query))
        if slug is None:
            raise NoResponse(_UNKNOWN.format(id))
        return slug

    return await _once_written(actor, [id], look)


async def _once_written(actor: Actor, ids: Collection[str], look: Callable[[], Awaitable[T]]) -> T:
    """Looks again for a while, as a client may hold an id before its response is written."""
    if odd := next((id for id in ids if not _ID.fullmatch(id)), None):
        raise NoResponse(_UNKNOWN.format(odd[:100]))
    deadline, pause_s, queued = time.monotonic() + PATIENCE_S, 0.02, actor.platform.short_logs
    if any(map(queued.holds, ids)):
        await queued.flush()
    turn: AbstractAsyncContextManager[None] = nullcontext()
    while True:
        try:
            async with turn:
                return await look()
        except NoResponse:
            if time.monotonic() > deadline:
                raise
        turn = actor.platform.polls
        await asyncio.sleep(pause_s := min(pause_s * 1.5, 0.1))


def _record_of(shown: Document, asked: Asked, said: Sequence[Message]) -> _Record:
    chain = asked.earlier.chain if len(asked.earlier.chain) < MAX_CHAIN else ()
    new = asked.call.messages[len(asked.earlier.messages) if chain else 0 :]
    return _Record(shown, asked.system, chain, (*new, *said))


def _needed(record: _Record, asked: Asked) -> list[str]:
    """Lists the logs that a follow-up reads beside this record, which must be kept as long."""
    return [*record.chain, *hidden_in(asked.earlier.messages)[-MAX_RESTORED:]]


def _said(answer: Answer, calls: Sequence[ToolCall]) -> Sequence[Message]:
    """Returns the messages to store for an answer.

    A round with the caller's calls is kept as it was shown. Their ids lead to the rest.
    """
    if answer.job:
        return [AssistantMessage((Text(waiting_note(answer)),))]
    if calls:
        return [AssistantMessage((Text(answer.text), *calls) if answer.text else (*calls,))]
    return without_reasoning(answer.added)


@changes("invoke")
def _start_job(
    tx: Tx, live: Live, id: str, record: _Record, call: Call, needed: Sequence[str]
) -> StoredResponse:
    *before, last = call.messages
    given: list[events.Event] = [events.HistoryReplaced(tuple(call.messages), "fork")]
    if isinstance(last, UserMessage):
        given = [events.HistoryReplaced(tuple(before), "fork")] if before else []
        given.append(events.MessageQueued(last))
    plan = JobPlan(key_id=tx.caller.key_id, temporary=not live.keeps_text)
    job = create_job(tx, live, plan, last.text)
    opening = Opening(
        system=call.system,
        output=call.output,
        client_tools=tuple(call.client_tools),
        attachments=tuple(call.files),
    )
    event_log.append(tx.db, tx.platform.cipher, job, [opening, *given])
    owner = owner_of(Actor(tx.platform, tx.caller), live)
    log = event_log.short_log(id, live.bundle.slug, owner, record, job=job, renews=needed)
    event_log.write_short_logs(tx.platform.cipher, tx.db, [log])
    return StoredResponse(id, record.shown, record.aliases, JobState(job, "queued", None))


@changes("invoke")
def _delete(tx: Tx, owner: Owner, id: str) -> None:
    """Deletes a stored response. As a change, it makes every process forget its cached ones."""
    for document, _ in _load(tx, owner, [id]).values():
        hidden = hidden_in(decode(_Record, document).messages[-1:])
        tx.db.execute(logs.delete().where(logs.c.id.in_([id, *hidden]), event_log.kept_for(owner)))


def _load(tx: Tx, owner: Owner, ids: Collection[str]) -> dict[str, tuple[Document, str | None]]:
    """Returns the record and the job of each of these that the owner has."""
    own = sa.select(logs.c.id, logs.c.job).where(logs.c.id.in_(ids), event_log.kept_for(owner))
    job_of = {row.id: row.job for row in tx.db.execute(own)}
    if len(job_of) > 1:
        event_log.require_readable(tx.db, job_of.keys())
    found = event_log.read_whole(tx.db, tx.platform.cipher, job_of.keys()) if job_of else {}
    return {id: (found[id][0].document, job) for id, job in job_of.items()}


@reads("invoke")
def _find(tx: Tx, owner: Owner, ids: Collection[str]) -> list[StoredResponse]:
    found = _load(tx, owner, ids)
    if missing := set(ids) - found.keys():
        raise NoResponse(_UNKNOWN.format(min(missing)))
    return [
        StoredResponse(id, record["shown"], record["aliases"], _state(tx, job) if job else None)
        for id, (record, job) in found.items()
    ]


@reads("invoke")
def _recall(tx: Tx, owner: Owner, id: str) -> Earlier | None:
    """Returns None if a response before this one has been deleted."""
    if not (found := _load(tx, owner, [id])):
        raise NoResponse(_UNKNOWN.format(id))
    document, job = found[id]
    record, state = decode(_Record, document), _state(tx, job) if job else None
    if state and state.ended and state.answer and state.answer.status not in ("error", "cancelled"):
        messages = _history(tx, state.id, state.ended_at, state.answer.pending)
        return Earlier(messages, record.system, (), len(encode(messages)))
    if state and not state.ended and record.shown["background"]:
        refusal = Conflict(f"The response {id} has not ended. Wait for it, or cancel it.")
        refusal.repeatable = False
        raise refusal
    chain = _load(tx, owner, record.chain) if record.chain else {}
    if len(chain) < len(record.chain):
        return None
    records = [*(decode(_Record, chain[each][0]) for each in record.chain), record]
    messages = [message for each in records for message in each.messages]
    # A job's response goes with the job, so no other may lean on it.
    return Earlier(
        messages, record.system, () if job else (*record.chain, id), len(encode(messages))
    )


def _state(tx: Tx, job: str) -> JobState:
    """Returns the state of a response that has become a job.

    A response is its job's first run, whatever follow-ups the job is sent later.
    """
    status = tx.db.scalars(sa.select(jobs.c.status).filter_by(id=job)).one()
    asked: dict[str, events.ApprovalAsked] = {}
    outcome = None
    for stored in event_log.read(tx.db, tx.platform.cipher, job, _ENDS):
        if stored.document["type"] == Report.type:
            if outcome and not outcome.needs_approval:
                ended = {each.name: getattr(outcome, each.name) for each in fields(outcome)}
                return JobState(job, status, Answer(**ended), stored.number)
        elif isinstance(event := stored.event, events.ApprovalAsked):
            asked[event.id] = event
        elif isinstance(event, events.ApprovalAnswered):
            asked.pop(event.id, None)
        elif isinstance(event, events.RunFinished) and not event.task:
            outcome = event.outcome
    if status == "waiting" and outcome:
        waits = Answer("waiting", "", usage=outcome.usage, approvals=(*asked.values(),), job=job)
        return JobState(job, status, waits)
    return JobState(job, status, None)


def _history(tx: Tx, job: str, until: int, pending: Sequence[ToolCall]) -> list[Message]:
    log = event_log.read(tx.db, tx.platform.cipher, job, _HISTORY)
    messages, _ = history(s.event for s in log if s.number < until and not s.document["task"])
    if not pending:
        return without_reasoning(messages)
    # The log has no results for these, and `history` would call them interrupted.
    theirs = {call.id for call in pending}
    last = max(n for n, message in enumerate(messages) if message.role == "assistant")
    own = (m for m in messages[last:] if not (m.role == "tool" and m.call_id in theirs))
    return [*messages[:last], *own]
