"""Jobs as their callers see them: starting one, reading and following it, and following it up."""

import hashlib
import json
from collections.abc import AsyncGenerator, Iterable
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from greenroom.agents.problems import Cause, SpecError
from greenroom.agents.spec.fields import NUMERIC
from greenroom.agents.spec.kinds import Env
from greenroom.errors import ConfigError
from greenroom.models.messages import UserMessage
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Conflict, Forbidden, Invalid
from greenroom.platform.registry.versions import current
from greenroom.platform.runs import event_log
from greenroom.platform.runs.approvals import Approval, approvals_of
from greenroom.platform.runs.calls import admit
from greenroom.platform.runs.job_records import JobPlan, JobStatus, Opening
from greenroom.platform.runs.job_table import (
    JOBS,
    TASK_SHOWN,
    create_job,
    figures_of,
    has_ended,
    lock_job,
    report_of,
    send_message,
    user_of,
)
from greenroom.platform.runs.live import Live, live_agent
from greenroom.platform.runs.outbox import OutboxEntry, entries_of
from greenroom.platform.runs.owners import jobs_open_to
from greenroom.platform.runs.waiting_calls import cancel_call
from greenroom.platform.runs.work_table import UNFINISHED, Row, WorkEvent, poll_again
from greenroom.platform.storage.tables import jobs
from greenroom.platform.storage.types import MAX_INTEGER
from greenroom.policy.end_users import believed_name
from greenroom.runtime.call import Repo
from greenroom.runtime.events import MessageQueued, Notice
from greenroom.runtime.served.job_log import SHOWN_KINDS, JobLog
from greenroom.runtime.served.jobs import check_job, check_task

_MAX_IDEMPOTENCY_KEY = 255
_PAGE_CHARACTERS = 4_000_000


class JobOrder(Input):
    task: str
    env: Env = "stage"
    files: dict[str, str] = Field(default_factory=dict)
    """The job's workspace: text, by relative path."""
    repo: str | None = None
    """One of the agent's `sandbox.repos`. Without it and without `files`, the first."""
    ref: str | None = None
    """The branch, tag or commit to start from. Without it, the default branch."""
    base: str | None = None
    """What `ref` would be merged into. AGENTS.md files are read there."""
    timeout_s: Annotated[float, NUMERIC] | None = None
    user: str | None = None
    """The end user whom it is for."""
    wait: bool = True
    """Answers when the job has ended or is waiting. Otherwise at once, with the job queued."""


class FollowUp(Input):
    message: str
    wait: bool = True
    """Answers when the job has ended or is waiting. Otherwise at once."""


class JobBrief(View):
    """All that a key with only `invoke` learns of a job that it caused."""

    id: str
    status: JobStatus
    result: str


class JobSummary(View):
    id: str
    agent: str
    env: Env
    version: int
    bundle: str
    task: str = Field(description=f"Its first {TASK_SHOWN} characters.")
    status: JobStatus
    mock: bool
    created_by: str
    trigger: str | None = Field(description="The trigger that started it.")
    user: str | None = Field(description="The end user whom it is for.")
    user_believed: bool
    created_at: datetime
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return has_ended(self.status)


class JobState(JobSummary):
    approvals: list[Approval] = Field(default=[], description="Those that are pending.")


class Job(JobState):
    result: str = ""
    error: str = ""
    diff: str = ""
    files_changed: list[str] = Field(default=[])
    repo: str = ""
    ref: str = ""
    base: str = ""
    commit: str = Field(default="", description="The commit that `diff` starts from.")
    branch: str | None = Field(default=None, description="Where its changes were pushed.")
    logs: str
    turns: int = 0
    tokens_in: int
    tokens_out: int
    cost_usd: float | None
    duration_s: float
    warnings: list[str] = Field(default=[])
    outbox: list[OutboxEntry] = Field(
        default=[], description="What `notify` and `reply` have sent."
    )


class JobFilter(Page):
    agent: str | None = None
    status: JobStatus | None = None
    user: str | None = None


class LogPage(BaseModel):
    after: int = Field(default=0, ge=0, le=MAX_INTEGER, description="The last number already read.")
    limit: int = Field(default=1000, ge=1, le=1000)


class LogEntry(View):
    number: int
    event: dict[str, Any] = Field(description="As a line of a session's transcript has it.")


async def submit_job(
    actor: Actor, slug: str, order: JobOrder, idempotency_key: str | None = None
) -> Job:
    """Gives a task to a deployed agent. The job goes on if its caller leaves.

    A request that repeats an earlier one's `Idempotency-Key` gets that one's job.
    """
    actor = actor.needing("user")
    actor.caller.require_agents([slug])
    if len(idempotency_key or "") > _MAX_IDEMPOTENCY_KEY:
        raise Invalid(f"An Idempotency-Key has at most {_MAX_IDEMPOTENCY_KEY} characters.")
    actor = actor.naming(order.user)
    whose = actor.caller.key_id, believed_name(actor.caller.user)
    once = _digest(*whose, slug, idempotency_key) if idempotency_key else None
    if not (id := once and await _earlier(actor, order, once)):
        live = (await live_agent(actor, slug, order.env)).routed(actor.caller.user)
        await admit(actor, slug)
        job = await _queue(actor, live, order, once)
        if not order.wait:
            return job
        id = job.id
    if order.wait:
        await until_stopped(actor, id)
    return await get_job(actor, id)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _request_of(order: JobOrder) -> str:
    return _digest(order.model_dump(exclude={"wait"}))


@reads("user")
def _earlier(tx: Tx, order: JobOrder, once: str) -> str | None:
    row = tx.db.execute(sa.select(jobs.c.id, jobs.c.plan).filter_by(idempotency=once)).first()
    if row and row.plan["request"] != _request_of(order):
        raise Invalid(
            f"This Idempotency-Key started {row.id}, with another request. Use a new key."
        )
    return row.id if row else None


@changes("user")
def _queue(tx: Tx, live: Live, order: JobOrder, once: str | None) -> Job:
    if id := once and _earlier.within(tx, order, once):
        return get_job.within(tx, id)
    current(tx, live.bundle.slug)
    repo = Repo(order.repo or "", order.ref or "", order.base or "")
    try:
        files = check_job(live.bundle, order.task, order.files, order.timeout_s, repo)
    except SpecError as error:
        raise Invalid.of(*error.errors) from None
    except ConfigError as error:
        raise Invalid(str(error)) from None
    plan = JobPlan(key_id=tx.caller.key_id, timeout_s=order.timeout_s)
    plan.repo, plan.ref, plan.base = repo.url, repo.ref, repo.base
    plan.request = _request_of(order) if once else ""
    id = create_job(tx, live, plan, order.task, idempotency=once)
    opening = [Opening(files), MessageQueued(UserMessage.of(order.task))]
    event_log.append(tx.db, tx.platform.cipher, id, opening)
    return get_job.within(tx, id)


async def follow_up(actor: Actor, id: str, sent: FollowUp) -> Job | JobBrief:
    """Sends a job a message. A running job reads it at its next step.

    One that has ended goes on with its history and files, on what its environment runs now.
    It stays its first user's.
    """
    row = await _own_row(actor, id)
    await admit(_for_its_user(actor, row), row.agent)
    await _deliver(actor, id, sent.message)
    if sent.wait:
        await until_stopped(actor, id)
    return await read_job(actor, id)


def _for_its_user(actor: Actor, row: Row) -> Actor:
    """Returns the actor that sends a follow-up for the job's end user.

    A follow-up acts with the tools and the memory of the job's user, so it must be believed.
    """
    caller = actor.caller
    if not row.user_believed:
        return actor
    if not (caller.names_users or caller.token_env):
        raise Forbidden(
            "This job acts for an end user. A follow-up needs that user's token, an admin key, "
            "or a key made with --names-users.",
            cause=Cause("job_of_end_user"),
        )
    if caller.user and caller.user.name != row.user:
        raise Conflict("This job is another end user's, and a follow-up cannot change that.")
    return replace(actor, caller=replace(caller, user=user_of(row)))


@changes("invoke")
def _deliver(tx: Tx, id: str, message: str) -> None:
    _own_row.within(tx, id)
    row = lock_job(tx.db, id)
    try:
        check_task(message, "message")
    except ConfigError as error:
        raise Invalid(str(error)) from None
    send_message(tx, row, message)


@reads("invoke")
def _own_row(tx: Tx, id: str) -> Row:
    """Finds a job for a caller who may read all jobs of its agent, or who caused this one."""
    if not tx.caller.has("user"):
        plan = tx.db.scalar(sa.select(jobs.c.plan).filter_by(id=id).where(jobs_open_to(tx.caller)))
        if not plan or plan["key_id"] != tx.caller.key_id:
            raise Forbidden("A key needs the user scope for a job that it did not cause.")
    return JOBS.find(tx, id, "id", "status", "user", "user_believed")


async def until_stopped(actor: Actor, id: str) -> JobStatus:
    """Returns a job's status once it has ended or is waiting."""
    look = partial(_own_row, actor, id)
    row = await look()
    while row.status in UNFINISHED:
        row = await poll_again(actor.platform, look)
    status: JobStatus = row.status
    return status


@reads("view")
def list_jobs(tx: Tx, wanted: JobFilter) -> list[JobSummary]:
    """Lists jobs, newest first."""
    query = sa.select(*(jobs.c[name] for name in JobSummary.model_fields))
    query = query.where(tx.caller.visible(jobs.c.agent), *wanted.matching(jobs))
    rows = tx.db.execute(wanted.of(query.order_by(jobs.c.number.desc())))
    return [JobSummary.model_validate(row) for row in rows]


@reads("any")
def read_job(tx: Tx, id: str) -> Job | JobBrief:
    """Returns a job. While it runs, this has its log and its usage so far.

    A key with only `invoke` gets the `status` and `result` of a job that it caused.
    """
    if tx.caller.has("view"):
        return get_job.within(tx, id)
    row = _own_row.within(tx, id)
    result = report_of(tx.platform, tx.db, row).result if has_ended(row.status) else ""
    return JobBrief(id=id, status=row.status, result=result)


@reads("view")
def get_job(tx: Tx, id: str) -> Job:
    row = JOBS.find(tx, id)
    plan, figures = JobPlan.model_validate(row.plan), figures_of(row)
    report = asdict(report_of(tx.platform, tx.db, row))
    if not has_ended(row.status):
        report |= {"result": "", "error": ""}  # of an earlier run
    log, warnings = JobLog(), dict[str, None]()
    for stored in event_log.read(tx.db, tx.platform.cipher, id, SHOWN_KINDS):
        log.hear(event := stored.event)
        if isinstance(event, Notice):
            warnings[event.text] = None
    sent = entries_of(tx.db, job=id)
    warnings |= dict.fromkeys(entry.warning for entry in sent if entry.warning)
    facts: dict[str, Any] = {"logs": log.text, "warnings": list(warnings), "outbox": sent}
    facts["approvals"] = approvals_of(tx, id)
    facts |= {"repo": report["repo"] or plan.repo, "ref": plan.ref, "base": plan.base}
    facts |= {"branch": report["branch"] or None, **figures.model_dump()}
    released = row.report if plan.format == 1 else None  # which has all of this itself
    return Job.model_validate({**report, **facts, **(released or {}), **row._mapping})


@reads("view")
def read_log(tx: Tx, id: str, page: LogPage) -> list[LogEntry]:
    """Returns a job's events in order. A page may be short: read on until one is empty."""
    JOBS.find(tx, id, "id")
    entries, room = [], _PAGE_CHARACTERS
    for stored in islice(
        event_log.read(tx.db, tx.platform.cipher, id, after=page.after), page.limit
    ):
        entries.append(LogEntry(number=stored.number, event=stored.document))
        if (room := room - len(str(stored.document))) < 0:
            break
    return entries


@changes("user")
def cancel_job(tx: Tx, id: str) -> Job:
    """Cancels a job, and withdraws its approvals. A follow-up can have it go on."""
    JOBS.find(tx, id, "id")
    if has_ended((row := lock_job(tx.db, id)).status):
        raise Conflict(f"This job has ended: its status is {row.status}.")
    cancel_call.within(tx, id)
    return get_job.within(tx, id)


async def follow_job(actor: Actor, job_id: str) -> AsyncGenerator[WorkEvent]:
    """Streams a job from its start: `log`, `job` for each new status or approval, and `done`."""
    said: list[str] = []
    log, shown, told = JobLog(said.append), None, 0
    job, new = await _progress(actor, job_id, after := 0)
    while not job.ended:
        for stored in new:
            log.hear(stored.event)
            after = stored.number
        if shown is None:
            yield "job", (shown := job).model_dump(mode="json")
        if text := "".join(said):
            yield "log", {"text": text}
        if job != shown:  # after the log, which has what led to it
            yield "job", (shown := job).model_dump(mode="json")
        said[:], told = [], told + len(text)
        job, new = await poll_again(actor.platform, partial(_progress, actor, job_id, after))
    ended = await get_job(actor, job_id)
    if rest := ended.logs[told:]:
        yield "log", {"text": rest}
    yield "done", ended.model_dump(mode="json")


@reads("view")
def _progress(tx: Tx, id: str, after: int) -> tuple[JobState, Iterable[event_log.Stored]]:
    job = JobState.model_validate(JOBS.find(tx, id, *JobSummary.model_fields))
    if job.ended:
        return job, ()
    job.approvals = approvals_of(tx, id)
    return job, list(event_log.read(tx.db, tx.platform.cipher, id, SHOWN_KINDS, after))
