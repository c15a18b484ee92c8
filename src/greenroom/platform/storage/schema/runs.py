"""The tables of runs, their text, totals and signals, and of what agents remember."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import (
    by_user,
    column,
    deadline,
    end_user,
    expires,
    fades,
    metadata,
    of_agent,
    only_where,
)
from greenroom.platform.storage.schema.releases import canaries
from greenroom.platform.storage.types import Serial, Text, Time

# One narrow row for each call, which outlives its agent: this is the record of what was spent.
runs = sa.Table(
    "runs",
    metadata,
    column("id", Text, primary_key=True),
    column("agent", Text),  # its id, as in the shares, the totals and `spending`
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
