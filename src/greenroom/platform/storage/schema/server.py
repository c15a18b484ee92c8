"""The tables of the server as a whole: its state, its settings and its audit log."""

import sqlalchemy as sa

from greenroom.platform.storage.audit_text import searched_of_insert
from greenroom.platform.storage.schema.columns import column, metadata
from greenroom.platform.storage.types import Serial, Text, Time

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
