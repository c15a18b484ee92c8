"""Sign-ins: the console's sessions, the command line's logins, and the tokens that start one.

A session stands for a key or for a person, and a login for a person. Each ends when that does.
Starting one changes nobody's rights, so it is only recorded, and no cache is emptied.
"""

import secrets
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Actor, Tx, audit_entry, changes
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import Input, View
from greenroom.platform.errors import Forbidden, Unauthenticated
from greenroom.platform.identity.accounts import Account, admit
from greenroom.platform.identity.keys import authenticate_digest, digest_of
from greenroom.platform.identity.people import load_person
from greenroom.platform.storage.tables import audit, sign_ins
from greenroom.platform.storage.types import now

Kind = Literal["session", "link", "login", "code"]
LIFETIMES: dict[Kind, timedelta] = {
    "session": timedelta(hours=12),
    "link": timedelta(minutes=15),
    "login": timedelta(days=7),
    "code": timedelta(minutes=5),
}
LOGIN_PREFIX = "grl_"

_CREDENTIALS: dict[Kind, str] = {"session": "console", "login": "command line"}
_ACTIONS: dict[Kind, str] = {"session": "console.sign_in", "login": "cli.sign_in"}
_ENDED: dict[Kind, str] = {
    "session": "Your session has ended.",
    "login": "Your login has ended. Run `greenroom login URL` again.",
}


class LoginCode(Input):
    code: Annotated[str, Field(max_length=200)]
    """What the console sent to the command line."""
    verifier: Annotated[str, Field(max_length=200)]
    """The secret whose SHA-256 the command line gave to the console."""

    @property
    def bound(self) -> str:
        """Returns the two as the one secret that `allow_login` stored."""
        return f"{self.code} {digest_of(self.verifier)}"


class Login(View):
    token: str = Field(repr=False)
    expires_at: datetime


class SignedOut(View):
    person: str


async def first_link(platform: Platform) -> str | None:
    """Returns a token for one admin session. It lands in logs, so a restart gives none."""
    key = platform.new_admin_key or (platform.first_start and platform.config.admin_token)
    return await _issue_for_key(platform, "link", digest_of(key)) if key else None


async def sign_in(platform: Platform, key: str) -> str:
    """Starts a session for a key, and returns the session's token."""
    if not key.strip():
        raise Unauthenticated("Enter a key.")
    return await _issue_for_key(platform, "session", digest_of(key.strip()))


async def sign_in_by_link(platform: Platform, link: str) -> str:
    using_it = sign_ins.delete().where(_valid("link", link)).returning(sign_ins.c.masked_key_digest)
    masked = await platform.database.record(lambda db: db.scalar(using_it))
    if masked is None:
        raise Unauthenticated("This link was already used, or has expired. Sign in with a key.")
    return await _issue_for_key(platform, "session", _mask(masked, link))


async def sign_in_by_account(platform: Platform, account: Account) -> str:
    """Starts a session for the person whom the identity provider has vouched for."""
    person, token = await admit(platform, account), secrets.token_urlsafe(32)
    await platform.database.record(lambda db: _store_for_person(db, "session", token, person))
    return token


async def signed_in(platform: Platform, session: str, origin: str) -> Actor:
    query = sign_ins.select().where(_valid("session", session))
    row = await platform.database.read(lambda db: db.execute(query).first())
    if row is None:
        raise Unauthenticated(_ENDED["session"])
    if row.person:
        return await _as_person(platform, "session", session, origin)
    return await authenticate_digest(platform, _mask(row.masked_key_digest, session), origin)


async def sign_out(platform: Platform, session: str) -> None:
    ending_it = sign_ins.delete().where(_valid("session", session))
    await platform.database.record(lambda db: db.execute(ending_it))


async def allow_login(actor: Actor, challenge: str) -> str:
    """Returns a one-time code, which only the command line that made the challenge can use."""
    if not actor.caller.signed_in:
        raise Forbidden("This browser is signed in with a key. Sign out, and in as yourself.")
    person, code = actor.caller.key_id, secrets.token_urlsafe(32)
    bound = f"{code} {challenge}"
    await actor.platform.database.record(lambda db: _store_for_person(db, "code", bound, person))
    return code


async def start_login(platform: Platform, given: LoginCode) -> Login:
    """Exchanges a one-time code for a login, whose token is sent as a key is."""
    token = secrets.token_urlsafe(32)
    using_it = sign_ins.delete().where(_valid("code", given.bound)).returning(sign_ins.c.person)

    def exchange(db: sa.Connection) -> Login:
        if (person := db.scalar(using_it)) is None:
            raise Unauthenticated("This code was used, has expired, or is another login's.")
        expires_at = _store_for_person(db, "login", LOGIN_PREFIX + token, person)
        return Login(token=LOGIN_PREFIX + token, expires_at=expires_at)

    return await platform.database.record(exchange)


async def authenticate_login(platform: Platform, token: str, origin: str = "") -> Actor:
    return await _as_person(platform, "login", token, origin)


@changes("any")
def end_login(tx: Tx, token: str) -> SignedOut:
    """Ends the command line's login that made this request."""
    if not tx.db.execute(sign_ins.delete().where(_valid("login", token))).rowcount:
        raise Forbidden("A key is not a login, and works until it is revoked.")
    tx.audit("cli.sign_out", tx.caller.name)
    return SignedOut(person=tx.caller.name)


async def _as_person(platform: Platform, kind: Kind, token: str, origin: str) -> Actor:
    def load(db: sa.Connection) -> Caller:
        row = db.execute(sign_ins.select().where(_valid(kind, token))).first()
        if row is None:
            raise Unauthenticated(_ENDED[kind])
        person = load_person(db, row.person)
        return replace(person, credential=_CREDENTIALS[kind], expires_at=row.expires_at, load=load)

    caller = await platform.cache.get((kind, digest_of(token)), load)
    if caller.expires_at and caller.expires_at <= now():
        raise Unauthenticated(_ENDED[kind])
    return Actor(platform, caller, origin)


async def _issue_for_key(platform: Platform, kind: Kind, key_digest: str) -> str:
    caller = (await authenticate_digest(platform, key_digest)).caller
    if not caller.has("approve"):
        caller.require("view", "use the console")
    token = secrets.token_urlsafe(32)
    masked = _mask(key_digest, token)
    await platform.database.record(lambda db: _store(db, kind, token, caller.as_of(db), masked))
    return token


def _store_for_person(db: sa.Connection, kind: Kind, token: str, person: str) -> datetime:
    caller = replace(load_person(db, person), credential=_CREDENTIALS.get(kind, ""))
    return _store(db, kind, token, caller, "")


def _store(db: sa.Connection, kind: Kind, token: str, caller: Caller, masked: str) -> datetime:
    """Stores a sign-in, and returns when it expires."""
    person, expires_at = caller.key_id if caller.signed_in else None, now() + LIFETIMES[kind]
    row = {"digest": digest_of(token), "kind": kind, "masked_key_digest": masked, "person": person}
    db.execute(sign_ins.delete().where(sign_ins.c.expires_at <= now()))
    db.execute(sign_ins.insert().values(**row, expires_at=expires_at))
    if action := _ACTIONS.get(kind):
        target = caller.name if person else caller.key_id
        db.execute(audit.insert(), audit_entry(caller, now(), action, target, {}))
    return expires_at


def _valid(kind: Kind, token: str) -> sa.ColumnElement[bool]:
    row = sign_ins.c
    return (row.digest == digest_of(token)) & (row.kind == kind) & (row.expires_at > now())


def _mask(key_digest: str, token: str) -> str:
    """Masks a key's digest with a token, or unmasks it.

    GREENROOM_ADMIN_TOKEN may be short enough to guess from a bare digest.
    """
    return f"{int(key_digest, 16) ^ int(digest_of(f'mask {token}'), 16):064x}"
