"""Every table. After a change here, `python scripts/new_migration.py WHAT` writes its migration."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.platform.storage.audit_text import searched_of_insert
from greenroom.platform.storage.types import Sealed, Serial, Text, Time

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def column(name: str, *args: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *args, nullable=nullable, **options)


def of_agent(**options: Any) -> sa.Column[str]:
    """Returns the column that has a row deleted with its agent."""
    return column("agent", Text, sa.ForeignKey("agents.slug", ondelete="CASCADE"), **options)


def end_user() -> tuple[sa.Column[str], sa.Column[bool]]:
    """Returns the columns that say whom a row is for, and whether that name was believed."""
    believed = column("user_believed", sa.Boolean, server_default=sa.false())
    return column("user", Text, nullable=True), believed


def only_where(holds: sa.ClauseElement, *columns: str | sa.Column[Any]) -> sa.Index:
    """Returns an index of some rows, which the others cost nothing."""
    return sa.Index(None, *columns, sqlite_where=holds, postgresql_where=holds)


def by_user(*then: str) -> sa.Index:
    """Returns the index that finds one end user's rows."""
    return only_where(sa.text('"user" IS NOT NULL'), "user", *then)


Kept = Literal["transcripts", "usage", "scratch"]  # as long as that setting says, or for a day


@dataclass(frozen=True)
class Expiry:
    kind: Kept
    by: sa.Column[Any]  # a time, in the table or in one that it refers to


def expires(table: sa.Table, kind: Kept, *, by: sa.Column[Any]) -> None:
    """Marks a table that grows with use, so that retention deletes its old rows."""
    table.info["expiry"] = Expiry(kind, by)


def fades(text: sa.Column[Any], *, by: sa.Column[Any]) -> None:
    """Marks a column of text, which retention clears with the transcripts while its row stays."""
    text.info["fades_by"] = by
    only_where(sa.text(f"{text.name} IS NOT NULL"), by)


def deadline() -> sa.Column[Any]:
    """Returns the column whose time, where it is set, has retention delete the row."""
    return column("expires_at", Time, nullable=True, index=True, info={"deadline": True})


# One row. Raising `revision` locks out other writers and tells other processes to drop caches.
state = sa.Table(
    "platform_state",
    metadata,
    column("id", sa.Integer, primary_key=True, autoincrement=False),
    column("revision", sa.BigInteger),
    column("vault_fingerprint", Text),
)

# What processes keep in memory across other changes, each with a number that rises when it changes.
outdated = sa.Table(
    "outdated",
    metadata,
    column("name", Text, primary_key=True),
    column("number", sa.BigInteger, index=True),
)

settings = sa.Table(
    "settings",
    metadata,
    column("name", Text, primary_key=True),
    column("value", sa.JSON),
)

keys = sa.Table(
    "api_keys",
    metadata,
    column("id", Text, primary_key=True),
    column("digest", Text, unique=True),
    column("name", Text),
    column("scopes", sa.JSON),
    column("agents", sa.JSON),
    column("generated", sa.Boolean),  # made at start, not by an admin
    column("created_at", Time),
    column("expires_at", Time, nullable=True),
    column("names_users", sa.Boolean, server_default=sa.false()),
    column("owner", Text, nullable=True),  # a person's id
    column("team", Text, nullable=True),  # to which it is limited
)

people = sa.Table(
    "people",
    metadata,
    column("id", Text, primary_key=True),
    column("name", Text, unique=True),
    # Who they are at the identity provider. Until that is known, `email` says whom to expect.
    column("issuer", Text, nullable=True),
    column("subject", Text, nullable=True),
    column("email", Text, nullable=True, index=True),  # verified, and in lower case
    column("groups", sa.JSON),  # as the provider gave them at the last sign-in
    column("admitted_at", Time),  # when they were added, or last let back in
    column("signed_in_at", Time, nullable=True),
    column("offboarded_at", Time, nullable=True),
    sa.UniqueConstraint("issuer", "subject"),
)

roles = sa.Table(
    "roles",
    metadata,
    column("holder_type", Text, primary_key=True),  # "person" or "group"
    column("holder", Text, primary_key=True),  # a person's id, or a group's name
    column("team", Text, primary_key=True),  # empty for the whole server
    column("role", Text, primary_key=True),
    column("granted_at", Time),
)

# Sessions, logins, and the one-time tokens that start one. Each stands for a key or a person.
sign_ins = sa.Table(
    "sign_ins",
    metadata,
    column("digest", Text, primary_key=True),
    column("kind", Text),
    column("masked_key_digest", Text),  # empty for a person's
    column("expires_at", Time),
    column("person", Text, nullable=True),
)

secrets = sa.Table(
    "secrets",
    metadata,
    column("name", Text, primary_key=True),
    column("sealed", Sealed),
    column("hosts", sa.JSON),
    column("updated_at", Time),
    column("teams", sa.JSON, server_default="[]"),  # whose agents may use it. Empty is all.
)

# The secrets that sign webhooks, each for one agent and one direction.
signers = sa.Table(
    "signing_secrets",
    metadata,
    column("secret", Text, sa.ForeignKey("secrets.name", ondelete="CASCADE"), primary_key=True),
    of_agent(),
    column("direction", Text),
)

catalog = sa.Table(
    "catalog",
    metadata,
    column("kind", Text, primary_key=True),
    column("name", Text, primary_key=True),
    column("entry", sa.JSON),
    column("applied", sa.Boolean),  # last written by an apply file
    column("updated_by", Text),
    column("updated_at", Time),
)

# By address too: a bundle that froze an earlier address keeps the key that belongs there.
connection_keys = sa.Table(
    "connection_keys",
    metadata,
    column("name", Text, primary_key=True),
    column("base_url", Text, primary_key=True),
    column("sealed", Sealed),
)

agents = sa.Table(
    "agents",
    metadata,
    column("slug", Text, primary_key=True),
    column("profile", sa.JSON),  # name, objective, owner and the like, which have no versions
    column("version", sa.Integer),
    column("created_at", Time),
    column("updated_at", Time),
    column("uid", Text, unique=True),  # under which its runs and spending are booked
)
TEAM = agents.c.profile["team"].as_string()  # null for an agent with none

# A row stays for good, so that no later agent gets the same uid.
deleted_agents = sa.Table(
    "deleted_agents",
    metadata,
    column("uid", Text, primary_key=True),
    column("slug", Text, index=True),
    column("team", Text),  # for its runs in flight, and for a copy in a lead's bundle
    column("deleted_at", Time),
    column("swept", sa.Boolean),  # none of its runs has a trace or a signal left
)

# The set that each agent was last saved in by `apply --prune`.
set_members = sa.Table(
    "set_members",
    metadata,
    of_agent(primary_key=True),
    column("name", Text, index=True),
    column("teams", sa.JSON),  # of all the agents in that apply, with "" for none
)

versions = sa.Table(
    "agent_versions",
    metadata,
    of_agent(primary_key=True),
    column("version", sa.Integer, primary_key=True, autoincrement=False),
    column("spec", sa.JSON),
    column("source", Text),
    column("created_by", Text),
    column("created_at", Time),
)

# The cases of each agent's spec that were saved on the server, and that no file has had yet.
saved_cases = sa.Table(
    "saved_cases",
    metadata,
    column("id", Text, primary_key=True),  # of the run that it was made of, or one of its own
    of_agent(index=True),
    column("name", Text),
    column("created_by", Text),
    column("created_at", Time),
)

# The subagents and catalog skills that each agent's current version names.
links = sa.Table(
    "agent_links",
    metadata,
    of_agent(primary_key=True),
    column("kind", Text, primary_key=True),
    column("name", Text, primary_key=True),
    sa.Index(None, "kind", "name"),
)

bundles = sa.Table(
    "bundles",
    metadata,
    of_agent(primary_key=True),
    column("hash", Text, primary_key=True),
    column("version", sa.Integer),  # the latest that froze to this hash
    column("document", sa.JSON),
    column("created_at", Time),
)

# Uploaded content, by its hash. A file stays while a row of the next three tables holds it.
files = sa.Table(
    "files",
    metadata,
    column("ref", Text, primary_key=True),
    column("size", sa.Integer),
    column("data", sa.LargeBinary),
)

file_uploads = sa.Table(
    "file_uploads",
    metadata,
    column("key_id", Text, primary_key=True),
    column("ref", Text, sa.ForeignKey("files.ref"), primary_key=True, index=True),
    column("uploaded_at", Time),
)

# The files of all an agent's versions and bundles, those within folders too.
agent_files = sa.Table(
    "agent_files",
    metadata,
    of_agent(primary_key=True),
    column("member", Text, primary_key=True),  # the agent itself, or a subagent in its bundle
    column("ref", Text, sa.ForeignKey("files.ref"), primary_key=True, index=True),
)

catalog_files = sa.Table(
    "catalog_files",
    metadata,
    column("kind", Text, primary_key=True),
    column("name", Text, primary_key=True),
    column("ref", Text, sa.ForeignKey("files.ref"), primary_key=True, index=True),
    sa.ForeignKeyConstraint(["kind", "name"], ["catalog.kind", "catalog.name"], ondelete="CASCADE"),
)

deployments = sa.Table(
    "deployments",
    metadata,
    of_agent(primary_key=True),
    column("env", Text, primary_key=True),
    column("bundle", Text),
    column("version", sa.Integer),
    column("mock", sa.Boolean),
    column("credentials", sa.JSON),  # "secret:NAME" and "connection:NAME", which it needs to run
    column("deployed_by", Text),
    column("deployed_at", Time),
)

# Every deploy to production.
releases = sa.Table(
    "releases",
    metadata,
    column("id", Serial, primary_key=True),
    of_agent(index=True),
    column("bundle", Text),
    column("version", sa.Integer),
    column("deployed_by", Text),
    column("deployed_at", Time),
)

# Who changed each part of a bundle: a "spec", a "description", or an entry of the catalog.
edits = sa.Table(
    "edits",
    metadata,
    column("number", Serial, primary_key=True),
    column("kind", Text),
    column("name", Text),
    of_agent(nullable=True, index=True),
    column("version", sa.Integer, nullable=True),  # of a spec
    column("author", Text),  # a person's id, or that of a key with no owner
    column("author_name", Text),
    column("at", Time),
    sa.Index(None, "kind", "name"),
)

# When a promotion needs a second person. An agent's rule is of its name, and outlives it.
promotion_rules = sa.Table(
    "promotion_rules",
    metadata,
    column("holder_type", Text, primary_key=True),  # "team" or "agent"
    column("holder", Text, primary_key=True),
    column("when", Text),
)

# Each promotion that has waited for a second person. An agent has at most one that is pending.
promotions = sa.Table(
    "promotions",
    metadata,
    column("number", Serial, primary_key=True),
    column("id", Text, unique=True),
    of_agent(index=True),
    column("version", sa.Integer),
    column("bundle", Text),
    column("against_bundle", Text, nullable=True),  # the last that production ran
    column("agents", sa.JSON),  # the slugs in the bundle
    column("authors", sa.JSON),
    column("why", Text),
    column("note", Text),
    column("status", Text, index=True),
    column("asked_by", Text),
    column("created_at", Time),
    column("answered_by", Text, nullable=True),
    column("answered_at", Time, nullable=True),
    column("reason", Text),
)

# Each bundle that has had a share of production. An agent has at most one that is running.
canaries = sa.Table(
    "canaries",
    metadata,
    column("number", Serial, primary_key=True),
    column("id", Text, unique=True),  # also the salt of its subjects' digests
    of_agent(index=True),
    column("bundle", Text),
    column("version", sa.Integer),
    column("mock", sa.Boolean),
    column("credentials", sa.JSON),  # as in `deployments`
    column("percent", sa.Integer),
    column("against_bundle", Text),  # production's, which cannot change while it runs
    column("against_version", sa.Integer),
    column("tally", sa.JSON),  # of both sides, in a size that traffic does not change
    column("status", Text, index=True),
    column("reason", Text),  # why it ended
    column("deployed_by", Text),
    column("deployed_at", Time),
    column("ended_by", Text, nullable=True),
    column("ended_at", Time, nullable=True),
)

# What each user or conversation has added to a canary's tally.
canary_subjects = sa.Table(
    "canary_subjects",
    metadata,
    column("canary", Text, sa.ForeignKey("canaries.id", ondelete="CASCADE"), primary_key=True),
    column("subject", Text, primary_key=True),  # a digest
    column("scores", sa.JSON),
)
expires(canary_subjects, "scratch", by=canaries.c.ended_at)

test_runs = sa.Table(
    "test_runs",
    metadata,
    column("number", Serial, primary_key=True),  # orders runs, whatever each machine's clock says
    column("id", Text, unique=True),
    of_agent(),
    column("version", sa.Integer),
    column("bundle", Text),
    column("models", Text),  # the environment whose model, connection and harness ran the cases
    column("full", sa.Boolean),  # no case was left out
    column("mock", sa.Boolean, server_default=sa.false()),
    column("plan", sa.JSON, nullable=True),  # what a worker is to do
    column("status", Text, index=True),
    column("summary", Text),
    column("report", sa.JSON, nullable=True),  # its warnings, totals and comparisons
    column("created_by", Text),
    column("created_at", Time),
    column("started_at", Time, nullable=True),
    column("finished_at", Time, nullable=True),
    column("behaviour", Text, nullable=True),  # its bundle's digest, by agents/spec/behaviour.py
    # Set once its failures count for the gate: the number of the latest pass before it ended, or 0.
    column("overrules", sa.BigInteger, nullable=True),
    sa.Index(None, "agent", "bundle"),
)

test_cases = sa.Table(
    "test_cases",
    metadata,
    column("run", Text, sa.ForeignKey("test_runs.id", ondelete="CASCADE"), primary_key=True),
    column("place", sa.Integer, primary_key=True, autoincrement=False),
    column("name", Text),
    column("passed_before", sa.Boolean, nullable=True),  # in the last bundle that production ran
    column("change", Text, nullable=True),  # since that bundle
    # The rest is null until the case has a verdict, which may be before all its trials have ended.
    column("dataset", Text, nullable=True),
    column("status", Text, nullable=True),
    column("ended", sa.Integer, nullable=True),  # counts the run's cases as they end, from 1
    column("result", sa.JSON, nullable=True),  # without its trials
    column("baseline", sa.JSON, nullable=True),
    sa.Index(None, "run", "name"),
    sa.Index(None, "run", "status"),
    sa.Index(None, "run", "ended"),
)

test_trials = sa.Table(
    "test_trials",
    metadata,
    column("run", Text, sa.ForeignKey("test_runs.id", ondelete="CASCADE"), primary_key=True),
    column("place", sa.Integer, primary_key=True, autoincrement=False),
    column("baseline", sa.Boolean, primary_key=True),
    column("number", sa.Integer, primary_key=True, autoincrement=False),
    column("priced_usd", sa.Double),  # what is known of its cost, with its judge's
    column("document", sa.JSON),
)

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

# One narrow row for each call, which outlives its agent: this is the record of what was spent.
runs = sa.Table(
    "runs",
    metadata,
    column("id", Text, primary_key=True),
    column("agent", Text),  # its uid, as in the shares, the totals and `spending`
    column("env", Text),
    column("bundle", Text),
    column("version", sa.Integer),
    column("channel", Text),
    column("key_id", Text),
    column("model", Text),
    column("status", Text),
    column("tokens_in", sa.BigInteger),
    column("tokens_out", sa.BigInteger),
    column("cost_usd", sa.Double, nullable=True),  # null when a price is unknown
    column("duration_ms", sa.Integer),
    column("started_at", Time, index=True),
    column("day", Text),  # of `started_at`; the two databases share no function for it
    *end_user(),
    column("failed", sa.Boolean, server_default=sa.false()),  # its caller got an error
    column("part_of", Text, nullable=True),  # the id of its job or test run
    sa.Index(None, "agent", "started_at"),
    sa.Index(None, "bundle", "started_at"),
    only_where(sa.column("failed", sa.Boolean) == sa.true(), "failed", "started_at"),
    only_where(sa.text("part_of IS NOT NULL"), "part_of"),
    by_user("started_at"),
)
expires(runs, "usage", by=runs.c.started_at)

# What each agent spent on each model, unless `runs.agent` spent all of it on `runs.model`.
run_shares = sa.Table(
    "run_shares",
    metadata,
    column("id", Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    column("agent", Text, primary_key=True),
    column("model", Text, primary_key=True),
    column("tokens_in", sa.BigInteger),
    column("tokens_out", sa.BigInteger),
    column("cost_usd", sa.Double, nullable=True),
)

run_traces = sa.Table(
    "run_traces",
    metadata,
    column("id", Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    column("trace", sa.JSON),
)
expires(run_traces, "transcripts", by=runs.c.started_at)

# A row for each run whose text is kept. `terms` is indexed as that of `notes` is.
run_texts = sa.Table(
    "run_texts",
    metadata,
    column("number", Serial, primary_key=True),
    column("id", Text, sa.ForeignKey("run_traces.id", ondelete="CASCADE"), unique=True),
    column("asked", Text),  # the start of its last message, for lists
    column("terms", Text),
)

# One process's running totals of an agent's runs, for a day or, in the dimension "hour", an hour.
run_totals = sa.Table(
    "run_totals",
    metadata,
    column("dimension", Text, primary_key=True),  # as `GET /api/usage` has it in `by`
    column("agent", Text, primary_key=True),  # the one that was called
    column("ends_at", Time, primary_key=True, index=True),
    column("env", Text, primary_key=True),
    column("value", Text, primary_key=True),
    column("writer", sa.BigInteger, primary_key=True, autoincrement=False),
    column("requests", sa.BigInteger),
    column("errors", sa.BigInteger),
    column("cancelled", sa.BigInteger),
    column("tokens_in", sa.BigInteger),
    column("tokens_out", sa.BigInteger),
    column("unpriced", sa.BigInteger),
    column("duration_ms", sa.BigInteger),
    column("cost_usd", sa.Double),
    column("durations", sa.JSON),  # a count for each bucket of metering/latency.py
)
expires(run_totals, "usage", by=run_totals.c.ends_at)

# The end users who were erased in the last days.
erasures = sa.Table(
    "erasures",
    metadata,
    column("digest", Text, primary_key=True),
    column("at", Time),
    deadline(),
)

run_feedback = sa.Table(
    "run_feedback",
    metadata,
    column("id", Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    column("score", sa.Integer),  # 1 is good and 0 is bad
    column("comment", Text, nullable=True),
    column("at", Time),
)
fades(run_feedback.c.comment, by=run_feedback.c.at)

# What each monitor made of a run.
run_verdicts = sa.Table(
    "run_verdicts",
    metadata,
    column("id", Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    column("monitor", Text, primary_key=True),
    column("status", Text),  # "passed", "failed", or "error" where the monitor could not tell
    column("reason", Text, nullable=True),  # null where text is not kept, as it may quote the run
    column("at", Time),
    column("kind", Text, server_default=""),  # of the check that decided it, such as "judge"
    column("bundle", Text, server_default=""),  # which has the monitor: production's at the time
)
fades(run_verdicts.c.reason, by=run_verdicts.c.at)

# The two tables above, counted by their runs' days and versions.
signal_totals = sa.Table(
    "signal_totals",
    metadata,
    of_agent(primary_key=True),
    column("env", Text, primary_key=True),
    column("day", Text, primary_key=True),
    column("version", sa.Integer, primary_key=True, autoincrement=False),
    column("monitor", Text, primary_key=True),  # empty for feedback, where 1 counts as passed
    column("passed", sa.BigInteger),
    column("failed", sa.BigInteger),
    column("error", sa.BigInteger),
    column("day_ends", Time),
)
expires(signal_totals, "usage", by=signal_totals.c.day_ends)

# The runs on both sides of a canary.
canary_runs = sa.Table(
    "canary_runs",
    metadata,
    column("id", Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    column("canary", Text, sa.ForeignKey("canaries.id", ondelete="CASCADE")),
    column("subject", Text),
    column("percent", sa.Integer),
    column("on_canary", sa.Boolean),
    column("cost_usd", sa.Double, nullable=True),  # before any monitor's judge added to the run's
    column("due", sa.Boolean),  # it may have a signal that the canary's tally lacks
    column("counted", sa.JSON, nullable=True),  # whether it passed each that the tally has
    sa.Index(None, "canary", "due"),
)
expires(canary_runs, "scratch", by=canaries.c.ended_at)

# Agents' memory. storage/text_search.py indexes `terms`, on SQLite with triggers, which a migration
# that copies this table must make again.
notes = sa.Table(
    "notes",
    metadata,
    column("id", Serial, primary_key=True),
    column("space", Text),  # who shares it: "org", "team:NAME" or "agent:SLUG"
    column("env", Text),
    # Set for an agent's own notes, which go with it.
    column("owner", Text, sa.ForeignKey("agents.slug", ondelete="CASCADE"), nullable=True),
    column("content", Text),
    column("terms", Text),
    column("digest", Text),
    column("written_by", Text),
    column("created_at", Time),
    column("user", Text, nullable=True),  # the one end user who can recall it
    column("told_by", Text, nullable=True),  # the end user of the run that wrote it
    sa.UniqueConstraint("space", "env", "digest"),
    by_user("space"),
)

budgets = sa.Table(
    "budgets",
    metadata,
    column("id", Text, primary_key=True),
    column("scope_type", Text),
    column("scope", Text),
    column("window", Text),
    column("amount_usd", sa.Double),
    column("hard_stop", sa.Boolean),
    column("refuse_unpriced", sa.Boolean),
    column("announced", Time, nullable=True),  # the start of the last window that was spent
    sa.UniqueConstraint("scope_type", "scope", "window"),
)

rate_limits = sa.Table(
    "rate_limits",
    metadata,
    column("id", Text, primary_key=True),
    column("scope_type", Text),
    column("scope", Text),
    column("window", Text),
    column("requests", sa.Integer),
    column("since", Time),  # the start of the window that `used` counts
    column("used", sa.Integer),  # requests or, with `per_user`, users
    column("per_user", sa.Boolean, server_default=sa.false()),
    sa.UniqueConstraint("scope_type", "scope", "window", "per_user"),
)

# What each end user has used of a rate limit with `per_user`. A row goes after its window.
user_rates = sa.Table(
    "user_rates",
    metadata,
    column("id", Text, sa.ForeignKey("rate_limits.id", ondelete="CASCADE"), primary_key=True),
    column("who", Text, primary_key=True),  # a digest
    column("since", Time),
    column("used", sa.Integer),
    deadline(),
)

# One process's running total for a scope and a day, whether it has a budget or not.
spending = sa.Table(
    "spending",
    metadata,
    column("scope_type", Text, primary_key=True),
    column("scope", Text, primary_key=True),
    column("day", sa.Date, primary_key=True),
    column("writer", Text, primary_key=True),
    column("cost_usd", sa.Double),
    column("unpriced_calls", sa.BigInteger),
)

audit = sa.Table(
    "audit",
    metadata,
    column("id", Serial, primary_key=True),
    column("at", Time),
    column("actor", Text, index=True),
    column("key_id", Text),
    column("action", Text),
    column("target", Text, index=True),
    column("detail", sa.JSON),
    column("credential", Text, nullable=True),  # set where the actor is a person
    column("searched", Text, server_default="", default=searched_of_insert),
)
