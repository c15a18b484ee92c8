"""The tables of jobs, their event logs, and what starts and follows them."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import (
    by_user,
    column,
    deadline,
    end_user,
    expires,
    metadata,
    of_agent,
)
from greenroom.platform.storage.types import Sealed, Serial, Text, Time

jobs = sa.Table(
    "jobs",
    metadata,
    column("number", Serial, primary_key=True),
    column("id", Text, unique=True),
    of_agent(index=True),
    column("env", Text),
    column("version", sa.Integer),
    column("bundle", Text),
    column("mock", sa.Boolean),
    column("task", Text),  # its start, for lists
    column("plan", sa.JSON),
    column("status", Text, index=True),
    column("report", sa.JSON, nullable=True),
    column("created_by", Text),
    column("created_at", Time),
    column("started_at", Time, nullable=True),
    column("finished_at", Time, nullable=True),
    column("resumed", sa.Integer, server_default="0"),  # how often it has been queued again
    column("idempotency", Text, nullable=True, index=True, unique=True),  # a digest, with its key's
    deadline(),
    column("notify", sa.JSON, nullable=True),  # its bundle's address and secret's name, for its env
    *end_user(),
    by_user(),
    column("trigger", Text, nullable=True),  # the name of the one that started it
    column("held", sa.Boolean, server_default=sa.false()),  # queued, with no slot of its trigger's
    column("placement", sa.JSON, nullable=True),  # where a canary's lot put it
)
expires(jobs, "transcripts", by=jobs.c.finished_at)

# What a job, or a call that its caller may go on with, has said and done.
logs = sa.Table(
    "event_logs",
    metadata,
    column("id", Text, primary_key=True),
    of_agent(),
    column("owner", Text),  # who may go on from it
    column("job", Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=True, index=True),
    column("format", sa.Integer),
    column("created_at", Time),
    deadline(),
    # Only an A2A task has these. Its `job` is the one that it became, whose log is another.
    column("conversation", Text, nullable=True),
    column("state", Text, nullable=True),
    column("updated_at", Time, nullable=True),
    column("renewed_at", Time, nullable=True),
    column("user", Text, nullable=True),  # the end user for whom its owner asked
    sa.Index(None, "owner", "conversation"),
    by_user(),
)

records = sa.Table(
    "event_log_records",
    metadata,
    column("log", Text, sa.ForeignKey("event_logs.id", ondelete="CASCADE"), primary_key=True),
    column("number", sa.Integer, primary_key=True, autoincrement=False),
    column("kind", Text),
    column("sealed", Sealed, info={"moved_from": ("hidden_rounds", "conversation_turns")}),
)

# The call that each is about is a record of its job's log.
approvals = sa.Table(
    "approvals",
    metadata,
    column("number", Serial, primary_key=True),
    column("id", Text, unique=True),
    column("job", Text, sa.ForeignKey("jobs.id", ondelete="CASCADE")),
    column("agent", Text),
    column("record", sa.Integer),
    column("call", Text),  # the id of its task, and its own
    column("caller", Text, nullable=True),  # the key that may answer without the scope
    column("status", Text),
    column("created_at", Time),
    column("expires_at", Time),
    column("answered_by", Text, nullable=True),
    column("answered_at", Time, nullable=True),
    sa.Index(None, "job", "status"),
    sa.Index(None, "status", "expires_at"),
)

# The requests that the platform sends about a job or a canary.
outbox = sa.Table(
    "outbox",
    metadata,
    column("id", Text, primary_key=True),
    column("job", Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=True, index=True),
    column("agent", Text),
    column("type", Text),
    column("sealed", Sealed),
    column("status", Text),
    column("attempts", sa.Integer),
    column("error", Text),
    column("created_at", Time),
    column("due_at", Time, nullable=True, index=True),  # set while it is pending
    column(
        "canary", Text, sa.ForeignKey("canaries.id", ondelete="CASCADE"), nullable=True, index=True
    ),
)

# The next tick of each `cron` trigger in production.
schedules = sa.Table(
    "schedules",
    metadata,
    of_agent(primary_key=True),
    column("trigger", Text, primary_key=True),
    column("cron", Text),
    column("timezone", Text),
    column("due_at", Time, index=True),
)

# What came to each trigger. A row outlives its job, so that a repeat is still known.
deliveries = sa.Table(
    "deliveries",
    metadata,
    column("id", Text, primary_key=True),  # if it was taken, a digest that its repeats share
    of_agent(),
    column("env", Text),
    column("trigger", Text),
    column("at", Time),
    column("source", Text),
    column("outcome", Text),
    column("reason", Text),
    column("job", Text, nullable=True),
    column("conversation", Text, nullable=True, index=True),  # a digest
    column("message", Text, nullable=True, index=True),  # its reply, in the outbox
    column("reply", Text, nullable=True),  # that message's status, which also outlives the job
    column("reply_error", Text),
    deadline(),
    sa.Index(None, "agent", "env", "trigger", "at"),
)

# The replies whose jobs have yet to answer.
replies = sa.Table(
    "replies",
    metadata,
    column("delivery", Text, primary_key=True),
    column("job", Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    column("record", sa.Integer),  # the number of its delivery's message in the job's log
    column("sealed", Sealed),
)

# What an unfinished job of 0.1.0 had done. Nothing is written here now.
progress = sa.Table(
    "work_progress",
    metadata,
    column("work", Text, primary_key=True),
    column("part", sa.Integer, primary_key=True, autoincrement=False),
    of_agent(),
    column("document", sa.JSON),
)

leases = sa.Table(
    "worker_leases",
    metadata,
    column("worker", Text, primary_key=True),
    column("beat", Text),  # differs after each renewal
    column("lasts_s", sa.Double),
)
