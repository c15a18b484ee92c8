"""The console's sessions and one-time links. Each stands for a key, and ends when that key does."""

import secrets
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa

from greenroom.platform.core.operations import Actor, Tx, changes
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Unauthenticated
from greenroom.platform.identity.keys import authenticate_digest, digest_of
from greenroom.platform.storage.tables import sign_ins
from greenroom.platform.storage.types import now

Kind = Literal["session", "link"]
LIFETIMES: dict[Kind, timedelta] = {"session": timedelta(hours=12), "link": timedelta(minutes=15)}


async def first_link(platform: Platform) -> str | None:
    """Returns a token for one admin session. It lands in logs, so a restart gives none."""
    key = platform.new_admin_key or (platform.first_start and platform.config.admin_token)
    return await _issue(platform, "link", digest_of(key)) if key else None


async def sign_in(platform: Platform, key: str) -> str:
    """Starts a session for a key, and returns the session's token."""
    return await _issue(platform, "session", digest_of(key.strip()))


async def sign_in_by_link(platform: Platform, link: str) -> str:
    using_it = sign_ins.delete().where(_valid("link", link)).returning(sign_ins.c.masked_key_digest)
    masked = await platform.database.record(lambda db: db.scalar(using_it))
    if masked is None:
        raise Unauthenticated("This link was already used, or has expired. Sign in with a key.")
    return await _issue(platform, "session", _mask(masked, link))


async def signed_in(platform: Platform, session: str, origin: str) -> Actor:
    query = sa.select(sign_ins.c.masked_key_digest).where(_valid("session", session))
    masked = await platform.database.read(lambda db: db.scalar(query))
    if masked is None:
        raise Unauthenticated("Your session has ended.")
    return await authenticate_digest(platform, _mask(masked, session), origin)


async def sign_out(platform: Platform, session: str) -> None:
    ending_it = sign_ins.delete().where(_valid("session", session))
    await platform.database.record(lambda db: db.execute(ending_it))


async def _issue(platform: Platform, kind: Kind, key_digest: str) -> str:
    actor = await authenticate_digest(platform, key_digest)
    if not actor.caller.has("approve"):
        actor.caller.require("view", "use the console")
    return await _store(actor, kind, key_digest)


@changes("any")
def _store(tx: Tx, kind: Kind, key_digest: str) -> str:
    token = secrets.token_urlsafe(32)
    row = {"digest": digest_of(token), "kind": kind, "masked_key_digest": _mask(key_digest, token)}
    tx.db.execute(sign_ins.delete().where(sign_ins.c.expires_at <= tx.now))
    tx.db.execute(sign_ins.insert().values(**row, expires_at=tx.now + LIFETIMES[kind]))
    if kind == "session":
        tx.audit("console.sign_in", tx.caller.key_id)
    return token


def _valid(kind: Kind, token: str) -> sa.ColumnElement[bool]:
    row = sign_ins.c
    return (row.digest == digest_of(token)) & (row.kind == kind) & (row.expires_at > now())


def _mask(key_digest: str, token: str) -> str:
    """Its own inverse. GREENROOM_ADMIN_TOKEN may be short enough to guess from a bare digest."""
    return f"{int(key_digest, 16) ^ int(digest_of(f'mask {token}'), 16):064x}"
