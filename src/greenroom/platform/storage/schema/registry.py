"""The tables of agents, their versions and bundles, and all that those name."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import column, metadata, of_agent
from greenroom.platform.storage.types import Sealed, Serial, Text, Time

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
    column("id", Text, unique=True),  # under which its runs and spending are booked
)
TEAM = agents.c.profile["team"].as_string()  # null for an agent with none

# A row stays for good, so that no later agent gets the same id.
deleted_agents = sa.Table(
    "deleted_agents",
    metadata,
    column("id", Text, primary_key=True),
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

# Each agent, joined with its current version.
current_versions = agents.join(
    versions, (versions.c.agent == agents.c.slug) & (versions.c.version == agents.c.version)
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
