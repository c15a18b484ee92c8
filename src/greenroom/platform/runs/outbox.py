"""The platform's requests about jobs and canaries. Each is stored with the change that it tells.

Every attempt is work of its own, with an id such as `msg_x.2`, which DBOS holds until it is due.
"""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.core.shapes import View
from greenroom.platform.runs.job_records import Report
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.cipher import Cipher
from greenroom.platform.storage.queues import enqueue
from greenroom.platform.storage.tables import deliveries, outbox
from greenroom.platform.storage.types import now
from greenroom.runtime.events import ApprovalAsked
from greenroom.runtime.history import clip
from greenroom.runtime.labels import arguments_of
from greenroom.runtime.transcript import encode

# Between attempts. Together they are under the day for which a temporary job is kept.
PAUSES_S = (5, 30, 120, 600, 1800, 7200, 21600, 43200)
REPLY = "reply"  # the type of a trigger's message
_MOST_TEXT = 8000  # characters of one value in a `notify` message


@dataclass(frozen=True)
class Request:
    """A POST of JSON, which is the same at every attempt."""

    url: str
    body: str
    signer: str = ""  # the name of the secret that signs it
    headers: dict[str, str] = field(default_factory=dict)  # as a spec writes them
    format: Literal[1] = 1


class OutboxEntry(View):
    id: str = Field(description="Its `webhook-id`.")
    type: str
    status: Literal["pending", "sent", "failed"]
    attempts: int
    error: str = Field(description="Why the last attempt failed.")
    due_at: datetime | None = Field(description="When it is tried next.")

    @property
    def warning(self) -> str:
        state = "was not delivered" if self.status == "failed" else "will be sent again"
        return self.error and f"The message {self.type} ({self.id}) {state}. {self.error}"


def notify_waiting(
    db: sa.Connection, cipher: Cipher, job: Row, asked: ApprovalAsked, expires_at: datetime
) -> None:
    # A part of a call would mislead, so a long one is left to `GET /api/approvals`.
    arguments = arguments_of(asked.call) if len(asked.call.arguments) <= _MOST_TEXT else None
    approval = {"id": asked.id, "asked_by": asked.agent, "expires_at": expires_at.isoformat()}
    call = {"tool": asked.call.name, "arguments": arguments}
    _notify(db, cipher, job, "job.waiting", approval=approval | call)


def notify_ended(db: sa.Connection, cipher: Cipher, job: Row, status: str, report: Report) -> None:
    said = {"result": clip(report.result, _MOST_TEXT), "error": clip(report.error, _MOST_TEXT)}
    _notify(db, cipher, job, "job.ended", status=status, branch=report.branch or None, **said)


def _notify(db: sa.Connection, cipher: Cipher, job: Row, type: str, **facts: Any) -> None:
    if job.notify:
        data = {"job": job.id, "agent": job.agent, "env": job.env, **facts}
        request = notification(job.notify["url"], job.notify["signer"], type, data)
        add(db, cipher, job.agent, type, request, job=job.id)


def notification(url: str, signer: str, type: str, data: dict[str, Any]) -> Request:
    """Words a `notify` message as Standard Webhooks does."""
    return Request(
        url, encode({"type": type, "timestamp": now().isoformat(), "data": data}), signer
    )


def add(
    db: sa.Connection, cipher: Cipher, agent: str, type: str, request: Request, **about: str
) -> str:
    """Queues a request about a `job` or a `canary`, to go once this commits. Returns its id."""
    id = f"msg_{secrets.token_hex(12)}"
    row: dict[str, Any] = {"id": id, "agent": agent, "type": type, "status": "pending", **about}
    row |= {"attempts": 0, "error": "", "created_at": now(), "due_at": now()}
    row["sealed"] = cipher.seal(db, outbox.c.sealed, row, encode(request))
    db.execute(outbox.insert(), row)
    enqueue(db, f"{id}.0")
    return id


def entries_of(db: sa.Connection, **about: str) -> list[OutboxEntry]:
    query = sa.select(*(outbox.c[name] for name in OutboxEntry.model_fields)).filter_by(**about)
    rows = db.execute(query.order_by(outbox.c.created_at))
    return [OutboxEntry.model_validate(row) for row in rows]


def due(db: sa.Connection) -> list[str]:
    """Lists the ids of the attempts whose time has come, oldest first."""
    query = sa.select(outbox.c.id, outbox.c.attempts).where(outbox.c.due_at <= now())
    return [f"{id}.{attempts}" for id, attempts in db.execute(query.order_by(outbox.c.due_at))]


def next_due(db: sa.Connection) -> datetime | None:
    query = sa.select(outbox.c.due_at).where(outbox.c.due_at.is_not(None))
    first: datetime | None = db.scalar(query.order_by(outbox.c.due_at).limit(1))
    return first


def find(db: sa.Connection, work_id: str) -> Row | None:
    """Returns the row of an attempt that is still to be made."""
    id, _, attempts = work_id.partition(".")
    query = outbox.select().filter_by(id=id, attempts=int(attempts), status="pending")
    return db.execute(query).first()


def settle(db: sa.Connection, work_id: str, error: str, *, final: bool = False) -> None:
    """Records how an attempt went. After an `error` it queues the next, unless that is `final`."""
    if (row := find(db, work_id)) is None:
        return
    attempts, status, due_at = row.attempts + 1, "failed" if error else "sent", None
    if error and not final and row.attempts < len(PAUSES_S):
        pause_s = PAUSES_S[row.attempts]
        status, due_at = "pending", now() + timedelta(seconds=pause_s)
        enqueue(db, f"{row.id}.{attempts}", pause_s)
    columns = {"attempts": attempts, "status": status, "error": error, "due_at": due_at}
    db.execute(outbox.update().filter_by(id=row.id).values(columns))
    if row.type == REPLY:
        answered = deliveries.update().filter_by(message=row.id)
        db.execute(answered.values(reply=status, reply_error=error))
