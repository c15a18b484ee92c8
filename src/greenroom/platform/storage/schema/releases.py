"""The tables of test runs, promotions, deployments and canaries."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import column, expires, metadata, of_agent
from greenroom.platform.storage.types import Serial, Text, Time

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
