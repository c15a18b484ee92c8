"""An A2A task's changes of state. A task is an event log whose row has a `state`.

While its call runs, a server holds it by a lease. Once the call is a job, it follows that job.
"""

from datetime import timedelta
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.platform.runs import event_log
from greenroom.platform.runs.job_records import JobStatus, Report
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.tables import logs
from greenroom.platform.storage.types import now

LEASE = timedelta(seconds=60)  # A task that nobody renews for this long has lost its server.

State = Literal["working", "waiting", "completed", "failed", "canceled"]
OPEN: tuple[State, ...] = ("working", "waiting")

_ENDS: dict[JobStatus, State] = {"passed": "completed", "cancelled": "canceled"}


def standing() -> sa.ColumnElement[str]:
    """Returns a task's state, which is `failed` once its lease has run out."""
    abandoned = (logs.c.state == "working") & (logs.c.renewed_at < now() - LEASE)
    return sa.case((abandoned, "failed"), else_=logs.c.state)


def held(id: str) -> sa.Update:
    """Returns an update that reaches a task only while a server holds it."""
    return logs.update().filter_by(id=id, job=None).where(standing() == "working")


def attach_job(db: sa.Connection, run: str, job: str) -> bool:
    """Links a run's task, if it has one, to the job. Returns False if the task has ended."""
    db.execute(held(run).values(job=job, renewed_at=None, expires_at=None))
    return db.scalar(sa.select(logs.c.id).filter_by(id=run, job=None)) is None


def move_with_job(db: sa.Connection, job: str, state: State, **columns: Any) -> str | None:
    """Changes a job's task, and returns its id. One that has ended stays so, whatever follows."""
    task = logs.update().filter_by(job=job).where(logs.c.state.in_(OPEN)).returning(logs.c.id)
    id: str | None = db.scalar(task.values(state=state, updated_at=now(), **columns))
    return id


def end_with_job(
    db: sa.Connection, cipher: Cipher, job: str, status: JobStatus, report: Report
) -> None:
    state, answer = _ENDS.get(status, "failed"), report.result if status == "passed" else ""
    if id := move_with_job(db, job, state, expires_at=now() + event_log.KEPT_FOR):
        event_log.append(db, cipher, id, [Report(answer, report.error)])
