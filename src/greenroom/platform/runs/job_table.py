"""A job's changes of state: it is made, stops to wait or for good, and goes on again.

Each is a step of a transaction that holds the job's row, so that they take turns.
"""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from greenroom.agents.problems import Cause
from greenroom.agents.spec.bundle import Bundle
from greenroom.models.messages import UserMessage
from greenroom.models.usage import Usage
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Busy, Conflict, NotFound
from greenroom.platform.runs import event_log, outbox, replies, task_table
from greenroom.platform.runs.job_records import JobFigures, JobPlan, JobStatus, Opening, Report
from greenroom.platform.runs.live import Live, load_live
from greenroom.platform.runs.work_table import UNFINISHED, Row, WorkTable, parts, seconds_running
from greenroom.platform.storage.agent_ids import deleted_among
from greenroom.platform.storage.queues import enqueue
from greenroom.platform.storage.tables import approvals, jobs, progress, records
from greenroom.platform.storage.types import now
from greenroom.policy.end_users import EndUser
from greenroom.runtime.events import (
    ApprovalAsked,
    Logged,
    MessageQueued,
    Outcome,
    RunFinished,
    ToolFinished,
)

TASK_SHOWN = 200
MAX_OF_A_CALLER = 100  # queued or running, for a key that may only call agents
MAX_MESSAGES, MAX_MESSAGE_BYTES = 10_000, 32 * 2**20  # of all that one job is sent


class _JobTable(WorkTable):
    """Each time that a job is queued again it is new work, with an id such as `job_x.2`."""

    def unfinished(self, db: sa.Connection) -> list[str]:
        query = sa.select(jobs.c.number, jobs.c.id, jobs.c.resumed).where(self._unfinished)
        rows = db.execute(query.filter_by(held=False))
        return [_work_id(row.id, row.resumed) for row in sorted(rows)]

    def _not_found(self) -> NotFound:
        return NotFound(
            "There is no job with this id. `greenroom jobs ls` has them.", cause=Cause("no_job")
        )

    def _is(self, work_id: str) -> sa.ColumnElement[bool]:
        id, _, resumed = work_id.partition(".")
        return (jobs.c.id == id) & (jobs.c.resumed == int(resumed or 0))


JOBS = _JobTable(jobs, "job")


def _work_id(id: str, resumed: int) -> str:
    return f"{id}.{resumed}" if resumed else id


def has_ended(status: str) -> bool:
    return status not in ("queued", "running", "waiting")


def lock_job(db: sa.Connection, id: str) -> Row:
    return db.execute(jobs.select().filter_by(id=id).with_for_update()).one()


def user_of(row: Row) -> EndUser | None:
    """Returns whom a job is for, which never changes."""
    return EndUser(row.user, row.user_believed) if row.user else None


def side_of(live: Live, row: Row) -> Live:
    """Returns what a job goes on with. It keeps the lot of the conversation that it came from."""
    if live.canary and row.placement and row.placement["canary"] == live.canary.id:
        return live.placed(row.placement["subject"])
    return live.routed(user_of(row), row.id)


def release_columns(live: Live) -> dict[str, Any]:
    """Says in a job's row what it runs."""
    bundle = live.bundle
    place = bundle.spec.notify and bundle.spec.notify.at(live.env)
    return {
        "version": live.version,
        "bundle": bundle.hash,
        "mock": bundle.is_mock(live.env),
        "notify": place and {"url": place[0], "signer": place[1]},
        "placement": live.placement and asdict(live.placement),
    }


def create_job(tx: Tx, live: Live, plan: JobPlan, task: str, **columns: Any) -> str:
    """Makes a job and its empty log. Unless it is given another `status`, it is queued."""
    id, slug = f"job_{secrets.token_hex(12)}", live.bundle.slug
    if deleted_among(tx.db, [live.bundle.agent_id]):
        raise NotFound(f"The agent '{slug}' was deleted meanwhile.")
    columns |= {"id": id, "agent": slug, "env": live.env, **release_columns(live)}
    columns |= tx.caller.user_columns()
    columns["held"] = "trigger" in columns
    if "status" not in columns:
        _require_share(tx, slug)
    shown = "" if plan.temporary else task[:TASK_SHOWN]
    JOBS.add(tx, task=shown, plan=plan.model_dump(exclude={"task", "files"}), **columns)
    event_log.open_log(tx.db, id, slug, plan.key_id, job=id, user=columns["user"])
    tx.audit("job.start", slug, job=id, env=live.env)
    if columns["held"]:
        start_held(tx.db, slug, live.env, columns["trigger"])
    return id


def send_message(tx: Tx, row: Row, message: str) -> None:
    """Adds a message to a locked job. One that has ended goes on, on what is deployed now."""
    _require_room_in(tx.db, row.id)
    if has_ended(row.status):
        if row.plan["format"] == 1:
            raise Conflict("This job ended before jobs kept their history. Start a new one.")
        JOBS.require_room(tx.db)
        _require_share(tx, row.agent)
        live = load_live(tx.db, row.agent, row.env)
        plan = row.plan | {"payer": tx.caller.key_id}
        if trigger := row.trigger and live.bundle.spec.trigger(row.trigger):
            plan["slots"] = trigger.max_concurrent
        queue_again(tx.db, row, plan=plan, **release_columns(side_of(live, row)))
    else:
        with_log(tx.platform, tx.db, row)
    event_log.append(tx.db, tx.platform.cipher, row.id, [MessageQueued(UserMessage.of(message))])
    tx.audit("job.message", row.agent, job=row.id)


def _require_share(tx: Tx, slug: str) -> None:
    """Keeps most of the queue from a key with only `invoke`, which a public page may hold."""
    if tx.caller.has("user", slug):
        return
    own = jobs.c.plan["key_id"].as_string() == tx.caller.key_id
    count = sa.select(sa.func.count(jobs.c.id)).where(jobs.c.status.in_(UNFINISHED), own)
    if tx.db.scalars(count).one() >= MAX_OF_A_CALLER:
        raise Busy(f"This key has {MAX_OF_A_CALLER} jobs queued or running. Try again later.", 30)


def _require_room_in(db: sa.Connection, id: str) -> None:
    """Refuses a message to a job that has too many, since it reads them all whenever it resumes."""
    sent = (records.c.log == id) & (records.c.kind == "message_queued")
    size = sa.func.coalesce(sa.func.sum(sa.func.length(records.c.sealed)), 0)
    count, stored = db.execute(sa.select(sa.func.count(), size).where(sent)).one()
    if count >= MAX_MESSAGES or stored > MAX_MESSAGE_BYTES:
        raise Conflict(
            f"This job has been sent {MAX_MESSAGES:,} messages, or {MAX_MESSAGE_BYTES >> 20} MB "
            "of them. Start a new one."
        )


def store_records(
    platform: Platform, db: sa.Connection, row: Row, bundle: Bundle, new: Sequence[Any]
) -> list[int]:
    """Appends a run's records to its job's log, and keeps the table of approvals in step."""
    numbers = event_log.append(db, platform.cipher, row.id, new)
    for number, record in zip(numbers, new, strict=True) if bundle.may_wait else ():
        if isinstance(record, ApprovalAsked):
            expires_at = _add_approval(db, row, bundle, number, record)
            outbox.notify_waiting(db, platform.cipher, row, record, expires_at)
        elif isinstance(record, ToolFinished):  # Its subagent may have been stopped as it waited.
            _withdraw(db, row, approvals.c.call == _call_key(record.task, record.result.call_id))
    return numbers


def _add_approval(
    db: sa.Connection, row: Row, bundle: Bundle, number: int, asked: ApprovalAsked
) -> datetime:
    """Returns the time at which it expires."""
    expires_at = now() + timedelta(seconds=bundle.spec.approvals.timeout_s)
    # A subagent's author may have kept its approvals from callers.
    deciding = (each for each in bundle.walk() if each is bundle or each.spec.scope.ask)
    by_caller = all(each.spec.approvals.by == "caller" for each in deciding)
    approval = {
        "id": asked.id,
        "job": row.id,
        "agent": row.agent,
        "record": number,
        "call": _call_key(asked.task, asked.call.id),
        "caller": row.plan["key_id"] if by_caller else None,
        "status": "pending",
        "created_at": now(),
        "expires_at": expires_at,
    }
    db.execute(approvals.insert(), approval)
    return expires_at


def _call_key(task: str | None, call_id: str) -> str:
    return f"{task or ''} {call_id}"


def _withdraw(db: sa.Connection, row: Row, *which: sa.ColumnElement[bool]) -> None:
    pending = approvals.update().filter_by(job=row.id, status="pending").where(*which)
    db.execute(pending.values(status="withdrawn", answered_at=now()))


def awaits_approval(db: sa.Connection, id: str) -> bool:
    pending = sa.select(approvals.c.id).filter_by(job=id, status="pending")
    return db.scalar(pending.limit(1)) is not None


def stop_job(
    platform: Platform,
    db: sa.Connection,
    row: Row,
    status: JobStatus,
    report: Report,
    *,
    turns: int = 0,
    goes_on: bool = False,
    unread: int = 0,
) -> None:
    """Records that a job waits or has ended, as its run has. If it `goes_on`, it is queued again.

    `unread` is the number in its log of the first message that the run has not read.
    """
    figures, ends = figures_of(row), has_ended(status) and not goes_on
    if has_ended(status):
        figures.end_run(turns)
    columns: dict[str, Any] = {"status": status}
    if ends:
        columns["finished_at"] = now()
        if row.plan.get("temporary"):
            columns["expires_at"] = now() + event_log.KEPT_FOR
        _withdraw(db, row)
    event_log.append(db, platform.cipher, row.id, [report])
    db.execute(jobs.update().filter_by(id=row.id).values(report=figures.model_dump(), **columns))
    if goes_on:
        queue_again(db, row)
    elif ends:
        task_table.end_with_job(db, platform.cipher, row.id, status, report)
        outbox.notify_ended(db, platform.cipher, row, status, report)
    else:
        task_table.move_with_job(db, row.id, "waiting")
    if row.trigger:
        if has_ended(status):
            replies.send(db, platform.cipher, row, status, report, unread if goes_on else 0)
        start_held(db, row.agent, row.env, row.trigger)


def abandon_job(
    platform: Platform, db: sa.Connection, row: Row, status: JobStatus, why: str = ""
) -> None:
    """Ends a job from outside its run. It keeps the changes that it has already reported."""
    row = with_log(platform, db, row)
    outcome = Outcome("cancelled" if status == "cancelled" else "error", "", why or "cancelled")
    event_log.append(db, platform.cipher, row.id, [RunFinished(outcome)])
    report = replace(report_of(platform, db, row), result="", error=why)
    stop_job(platform, db, row, status, report)


def queue_again(db: sa.Connection, row: Row, **columns: Any) -> None:
    columns |= {"status": "queued", "resumed": row.resumed + 1, "held": bool(row.trigger)}
    columns |= dict.fromkeys(("finished_at", "expires_at"))
    db.execute(jobs.update().filter_by(id=row.id).values(columns))
    task_table.move_with_job(db, row.id, "working")
    if row.trigger:
        start_held(db, row.agent, row.env, row.trigger)
    else:
        enqueue(db, _work_id(row.id, row.resumed + 1))


def start_held(db: sa.Connection, agent: str, env: str, trigger: str) -> None:
    """Gives a trigger's free slots to its oldest held jobs. Only then does a worker see them."""
    query = sa.select(jobs.c.id, jobs.c.resumed, jobs.c.held, jobs.c.plan).order_by(jobs.c.number)
    query = query.filter_by(agent=agent, env=env, trigger=trigger)
    rows = db.execute(query.where(jobs.c.status.in_(UNFINISHED))).all()
    taken = sum(not row.held for row in rows)
    for row in rows:
        if row.held and taken < row.plan["slots"]:
            db.execute(jobs.update().filter_by(id=row.id).values(held=False))
            enqueue(db, _work_id(row.id, row.resumed))
            taken += 1


def count_held(db: sa.Connection, agent: str, env: str, trigger: str) -> int:
    held = sa.select(sa.func.count(jobs.c.id)).filter_by(status="queued", held=True)
    return db.scalars(held.filter_by(agent=agent, env=env, trigger=trigger)).one()


def figures_of(row: Row) -> JobFigures:
    """Returns a job's figures, with the time for which it has now been running."""
    figures = JobFigures.model_validate(row.report or {})
    if row.status == "running":
        figures.duration_s = round(figures.duration_s + seconds_running(row), 3)
    return figures


def report_of(platform: Platform, db: sa.Connection, row: Row) -> Report:
    found = event_log.find(db, platform.cipher, row.id, Report.type)
    return Report(**found.document) if found else Report()


def with_log(platform: Platform, db: sa.Connection, row: Row) -> Row:
    """Gives a log to an unfinished job of format 1, which then starts from its beginning."""
    plan = JobPlan.model_validate(row.plan)
    if plan.format != 1:
        return row
    figures, said = JobFigures(), []
    for piece in parts(db, row.id).values():
        figures.add(Usage(**piece["usage"]))
        said.append(Logged(piece["text"]))
    event_log.open_log(db, row.id, row.agent, plan.key_id, job=row.id)
    opening = [Opening(plan.files), *said, MessageQueued(UserMessage.of(plan.task))]
    event_log.append(db, platform.cipher, row.id, opening)
    upgraded = plan.model_dump(exclude={"task", "files"}) | {"format": 2}
    db.execute(
        jobs.update().filter_by(id=row.id).values(plan=upgraded, report=figures.model_dump())
    )
    db.execute(progress.delete().filter_by(work=row.id))
    return lock_job(db, row.id)
