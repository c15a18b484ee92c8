"""Approvals: the calls that jobs wait with, and the one answer that each gets."""

import hashlib
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Cause
from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Conflict, Forbidden, NotFound
from greenroom.platform.runs import event_log
from greenroom.platform.runs.job_table import lock_job, queue_again
from greenroom.platform.runs.owners import jobs_open_to
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.tables import approvals, jobs
from greenroom.runtime.events import ApprovalAnswered, ApprovalAsked
from greenroom.runtime.labels import arguments_of

NOBODY = Caller("", "the time limit", Roles.of("admin"))  # who denies what was not answered
_AT_ONCE = 100  # expired in one transaction

ApprovalStatus = Literal["pending", "allowed", "denied", "expired", "withdrawn"]


class Approval(View):
    id: str
    job: str
    agent: str
    env: str
    user: str | None = Field(description="The end user whom the job is for.")
    user_believed: bool
    asked_by: str = Field(description="The agent itself, or the subagent that made the call.")
    tool: str
    arguments: dict[str, Any]
    reason: str = Field(description="Why the call waits.")
    diff: str | None = Field(description="What an edit would change.")
    status: ApprovalStatus
    created_at: datetime
    expires_at: datetime
    answered_by: str | None
    answered_at: datetime | None
    may_answer: bool = Field(description="Whether this key may answer it.")


class ApprovalState(View):
    """How an approval stands, without its call."""

    id: str
    status: ApprovalStatus
    expires_at: datetime
    answered_by: str | None


class ApprovalFilter(Page):
    id: str | None = None
    agent: str | None = None
    job: str | None = None


class Decision(Input):
    decision: Literal["allow", "deny"]
    reason: Annotated[str, Field(max_length=2000)] = ""
    """For the audit log. With `deny`, the model reads it too."""


@reads("any")
def list_approvals(tx: Tx, wanted: ApprovalFilter) -> list[Approval]:
    """Lists the pending approvals, oldest first. An `invoke` key sees those that it may answer."""
    return [each for each in watch_approvals.within(tx, wanted) if isinstance(each, Approval)]


@reads("any")
def watch_approvals(
    tx: Tx, wanted: ApprovalFilter, known: Collection[str] = ()
) -> list[Approval | ApprovalState]:
    """Lists the pending approvals, giving only the state of those that the reader knows already."""
    query = _pending(tx).where(approvals.c.expires_at > tx.now)
    query = query.where(_seen_by(tx.caller), *wanted.matching(approvals))
    rows = tx.db.execute(wanted.of(query)).all()
    return [_state(tx, row) if row.id in known else _shown(tx, row) for row in rows]


@reads("any")
def approval_states(tx: Tx, ids: Collection[str]) -> list[ApprovalState]:
    """Says how these stand, pending or not. One that is gone or hidden is left out."""
    query = _with_jobs(tx).where(approvals.c.id.in_(ids), _seen_by(tx.caller))
    return [_state(tx, row) for row in tx.db.execute(query)]


def approvals_of(tx: Tx, job: str) -> list[Approval]:
    """Lists a job's pending approvals, for a caller who may see that job."""
    rows = tx.db.execute(_pending(tx).where(approvals.c.job == job)).all()
    # With the time in the query, SQLite would go through those of all jobs.
    return [_shown(tx, row) for row in rows if row.expires_at > tx.now]


@changes("any")
def answer_approval(tx: Tx, id: str, answer: Decision) -> Approval:
    """Allows or denies a call, and has its job go on. A second answer is refused with 409.

    It needs the `approve` scope or, where the agent has `approvals.by: caller`, the job's own key.
    """
    query = _with_jobs(tx).where(approvals.c.id == id)
    row = tx.db.execute(query).first()
    if row is None or not _may_answer(tx.caller, row):
        tx.caller.require("approve", "answer this approval")
        if row is None or tx.caller.is_outside(row.agent):
            raise NotFound(
                "There is no approval with this id. `greenroom approvals ls` has them.",
                cause=Cause("no_approval"),
            )
        if tx.caller.has("any", row.agent):
            tx.caller.require_agents([row.agent], "approve")
        raise Forbidden("This key is limited to other agents than this approval's.")
    job = lock_job(tx.db, row.job)
    row = tx.db.execute(query).one()  # Its worker may have withdrawn it meanwhile.
    if row.status != "pending" or row.expires_at <= tx.now:
        raise Conflict(f"This approval can no longer be answered: {_fate(row)}.")
    _settle(tx, job, row, "allowed" if answer.decision == "allow" else "denied", answer.reason)
    return _shown(tx, tx.db.execute(query).one())


@changes("any")
def answer_approvals(tx: Tx, answers: Mapping[str, Decision]) -> list[Approval]:
    """Answers several at once, or none of them."""
    return [answer_approval.within(tx, id, answer) for id, answer in answers.items()]


def next_expiry(db: sa.Connection) -> datetime | None:
    query = sa.select(approvals.c.expires_at).filter_by(status="pending")
    first: datetime | None = db.scalar(query.order_by(approvals.c.expires_at).limit(1))
    return first


@changes("admin")
def expire_approvals(tx: Tx) -> None:
    """Denies some of those whose time has run out."""
    due = approvals.select().filter_by(status="pending").where(approvals.c.expires_at <= tx.now)
    for found in tx.db.execute(due.limit(_AT_ONCE)).all():
        job = lock_job(tx.db, found.job)
        if row := tx.db.execute(due.filter_by(id=found.id)).first():
            _settle(tx, job, row, "expired", "")


def _settle(tx: Tx, job: Row, row: Row, status: ApprovalStatus, reason: str) -> None:
    by = None if status == "expired" else tx.caller.name
    settled = approvals.update().filter_by(id=row.id)
    tx.db.execute(settled.values(status=status, answered_by=by, answered_at=tx.now))
    answered = ApprovalAnswered(row.id, status == "allowed", by or "", reason)
    event_log.append(tx.db, tx.platform.cipher, job.id, [answered])
    if job.status == "waiting":
        queue_again(tx.db, job)
    call = _asked(tx, row).call
    what: dict[str, Any] = {"arguments": arguments_of(call)}
    if job.plan["temporary"]:  # The audit log must not keep text that production does not.
        what = {"arguments_sha256": hashlib.sha256(call.arguments.encode()).hexdigest()}
    action = {"allowed": "allow", "denied": "deny"}.get(status, "expire")
    about = {"approval": row.id, "job": job.id, "tool": call.name, "reason": reason}
    about |= {"user": job.user} if job.user else {}  # by which an erasure finds the entry
    tx.audit(f"approval.{action}", row.agent, **about, **what)


def _fate(row: Row) -> str:
    if row.answered_by:
        return f"it was {row.status} by {row.answered_by}"
    return "its call has ended" if row.status == "withdrawn" else "its time has run out"


def _seen_by(caller: Caller) -> sa.ColumnElement[bool]:
    where_it_has = partial(caller.visible, approvals.c.agent)
    return where_it_has("view") | where_it_has("approve") | (where_it_has("invoke") & _own(caller))


def _own(caller: Caller) -> sa.ColumnElement[bool]:
    """Finds the approvals that a caller may answer without the scope."""
    return (approvals.c.caller == caller.key_id) & jobs_open_to(caller)


def _state(tx: Tx, row: Row) -> ApprovalState:
    state = ApprovalState.model_validate(row)
    if state.status == "pending" and state.expires_at <= tx.now:
        state.status = "expired"  # before a worker has noticed
    return state


def _may_answer(caller: Caller, row: Row) -> bool:
    return caller.has("approve", row.agent) or (bool(row.own) and caller.has("invoke", row.agent))


def _with_jobs(tx: Tx) -> sa.Select[*tuple[Any, ...]]:
    of_job = (jobs.c.env, jobs.c.user, jobs.c.user_believed, _own(tx.caller).label("own"))
    return sa.select(approvals, *of_job).join(jobs, jobs.c.id == approvals.c.job)


def _pending(tx: Tx) -> sa.Select[*tuple[Any, ...]]:
    return _with_jobs(tx).where(approvals.c.status == "pending").order_by(approvals.c.number)


def _asked(tx: Tx, row: Row) -> ApprovalAsked:
    """Reads the call from the job's log, which is also where the job will take it from."""
    found = event_log.find(tx.db, tx.platform.cipher, row.job, "approval_asked", row.record)
    asked = found and found.event
    assert isinstance(asked, ApprovalAsked)
    return asked


def _shown(tx: Tx, row: Row) -> Approval:
    asked = _asked(tx, row)
    call = {"tool": asked.call.name, "arguments": arguments_of(asked.call), "diff": asked.diff}
    why = {"asked_by": asked.agent, "reason": asked.reason}
    may = {"may_answer": _may_answer(tx.caller, row)}
    return Approval.model_validate({**row._mapping, **call, **why, **may})
