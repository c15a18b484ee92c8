"""The record of what came to each trigger, and why it was taken or not. It holds none of a body."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.shapes import View
from greenroom.platform.runs.job_records import JobStatus
from greenroom.platform.storage.database import Database, upsert
from greenroom.platform.storage.tables import deliveries, jobs
from greenroom.platform.storage.types import now

KEPT_FOR = timedelta(days=30)  # and so for how long a repeat is known
MOST_UNTAKEN = 50  # for each trigger and environment

Source = Literal["webhook", "cron", "fire"]
Outcome = Literal["taken", "repeat", "ignored", "refused"]


class Delivery(View):
    agent: str
    env: Env
    trigger: str
    at: datetime
    source: Source
    outcome: Outcome
    reason: str = Field(description="Why it was taken, or not.")
    job: str | None = None
    job_status: JobStatus | None = Field(default=None, description="Null once the job has expired.")
    reply: Literal["pending", "sent", "failed"] | None = Field(
        default=None, description="Null if there is none to send."
    )
    reply_error: str = Field(default="", description="Why the last attempt to send it failed.")


@dataclass(frozen=True)
class Arrival:
    """Says which trigger something came to, and how."""

    agent: str
    env: Env
    trigger: str
    source: Source

    def digest(self, *values: str) -> str:
        """Returns a key for these values that only this trigger has."""
        key = json.dumps([self.agent, self.env, self.trigger, *values])
        return hashlib.sha256(key.encode()).hexdigest()

    @property
    def place(self) -> dict[str, str]:
        return {"agent": self.agent, "env": self.env, "trigger": self.trigger}


def note(
    db: sa.Connection, came: Arrival, outcome: Outcome, reason: str, id: str = "", **columns: Any
) -> Delivery:
    """Records a delivery. Of those that start nothing, only the latest are kept."""
    row = dict.fromkeys(("job", "conversation", "reply", "message")) | came.place | columns
    row |= {"id": id or secrets.token_hex(16), "at": now(), "expires_at": now() + KEPT_FOR}
    row |= {"source": came.source, "outcome": outcome, "reason": reason, "reply_error": ""}
    upsert(db, deliveries, [row])
    if outcome != "taken":
        own = sa.select(deliveries.c.id).filter_by(**came.place)
        untaken = own.where(deliveries.c.outcome != "taken").order_by(deliveries.c.at.desc())
        db.execute(deliveries.delete().where(deliveries.c.id.in_(untaken.offset(MOST_UNTAKEN))))
    return Delivery.model_validate(row)


async def note_stranger(database: Database, came: Arrival, reason: str) -> None:
    """Records an unsigned request. A flood of them is one row for each reason."""
    id = came.digest("stranger", reason)
    await database.record(lambda db: note(db, came, "refused", reason, id))


def first_job(db: sa.Connection, id: str) -> str | None:
    """Returns the job of the delivery that was taken under this id."""
    job: str | None = db.scalar(sa.select(deliveries.c.job).filter_by(id=id))
    return job


def job_of_conversation(db: sa.Connection, conversation: str) -> str | None:
    """Returns the job in which a conversation goes on, unless that has expired."""
    query = sa.select(jobs.c.id).join(deliveries, deliveries.c.job == jobs.c.id)
    query = query.where(deliveries.c.conversation == conversation)
    job: str | None = db.scalar(query.order_by(deliveries.c.at.desc()).limit(1))
    return job


def latest(db: sa.Connection, agent: str, env: Env, trigger: str, most: int) -> list[Delivery]:
    """Lists a trigger's latest deliveries, newest first."""
    query = deliveries.select().filter_by(agent=agent, env=env, trigger=trigger)
    query = query.add_columns(jobs.c.status.label("job_status"))
    query = query.outerjoin(jobs, jobs.c.id == deliveries.c.job).order_by(deliveries.c.at.desc())
    return [Delivery.model_validate(row) for row in db.execute(query.limit(most))]
