"""The tables of people and their credentials."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import column, metadata
from greenroom.platform.storage.types import Text, Time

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
