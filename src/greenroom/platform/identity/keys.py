"""API keys: stored as a hash, shown once."""

import hashlib
import hmac
import secrets
from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.agents.spec.fields import Name, Slug
from greenroom.platform.core.callers import SCOPES, Caller, Roles, Scope, included
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import Deleted, Input, Page, UtcTime, View
from greenroom.platform.errors import Invalid, NotFound, Unauthenticated
from greenroom.platform.identity.people import agents_of_teams, load_person, person_id
from greenroom.platform.storage.tables import keys
from greenroom.platform.storage.types import now

FROM_ENVIRONMENT = Caller("environment", "admin", Roles.of("admin"), names_users=True)


class NewKey(Input):
    name: Name
    scopes: list[Scope] = Field(min_length=1)
    agents: list[Slug] | None = Field(
        default=None, max_length=1000, description="Empty is every agent."
    )
    expires_at: UtcTime | None = None
    names_users: bool = False
    """The end users that it names are believed, and it mints their tokens. An admin key does."""
    owner: Name | None = None
    """The person whose roles bound it."""
    team: Name | None = None
    """The one team whose agents it reaches."""


class Key(View):
    id: str
    name: str
    scopes: list[Scope]
    agents: list[str]
    created_at: datetime
    expires_at: datetime | None
    names_users: bool = Field(description="As it was made. An admin key names users without it.")


class CreatedKey(Key):
    key: str = Field(repr=False)
    warnings: list[str] = Field(default_factory=list)


class Identity(View):
    key_id: str
    name: str
    scope: Scope | None
    agents: list[str]
    may_approve: bool
    names_users: bool
    user: str | None = Field(description="The end user of a token, or whom this request names.")


def digest_of(token: str) -> str:
    # Keys are 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


async def authenticate(platform: Platform, token: str | None, origin: str = "") -> Actor:
    """Returns the actor whose key this is, or raises `Unauthenticated`."""
    if not token:
        raise Unauthenticated("Send a key as `Authorization: Bearer KEY` or `X-API-Key: KEY`.")
    return await authenticate_digest(platform, digest_of(token), origin)


async def authenticate_digest(platform: Platform, digest: str, origin: str = "") -> Actor:
    """Authenticates a key of which only the digest was kept, as for a console session."""
    admin_token = platform.config.admin_token
    if admin_token and hmac.compare_digest(digest, digest_of(admin_token)):
        return Actor(platform, FROM_ENVIRONMENT, origin)

    def load(db: sa.Connection) -> Caller:
        row = db.execute(keys.select().where(keys.c.digest == digest)).first()
        if row is None or (row.generated and admin_token):
            raise Unauthenticated("This key is unknown here, or was revoked.")
        person, roles = None, Roles.of(*row.scopes, team=row.team)
        if row.owner:
            person, owners = load_person(db, row.owner)
            roles &= owners
        caller = Caller(
            row.id,
            row.name,
            roles,
            agents=frozenset(row.agents) or None,
            expires_at=row.expires_at,
            names_users=row.names_users or "admin" in roles.everywhere,
            person=person,
            team_of=agents_of_teams(db, roles),
            load=load,
        )
        return _unexpired(caller)

    return Actor(platform, _unexpired(await platform.cache.get(("key", digest), load)), origin)


def _unexpired(caller: Caller) -> Caller:
    if caller.expires_at and caller.expires_at <= now():
        raise Unauthenticated(f"This key expired at {caller.expires_at:%Y-%m-%d %H:%M} UTC.")
    return caller


def identity(actor: Actor) -> Identity:
    who = actor.caller
    return Identity(
        key_id=who.key_id,
        name=who.name,
        scope=who.scope,
        agents=sorted(who.agents or ()),
        may_approve=who.has("approve"),
        names_users=who.names_users,
        user=who.user.name if who.user else None,
    )


@changes("admin")
def create_key(tx: Tx, new: NewKey) -> CreatedKey:
    if new.expires_at and new.expires_at <= tx.now:
        raise Invalid.of(Problem("expires_at", "is in the past."))
    if new.names_users and "invoke" not in included(*new.scopes):
        raise Invalid.of(Problem("names_users", "needs a key that can call agents. Add `invoke`."))
    if new.team and "admin" in new.scopes:
        raise Invalid.of(Problem("team", "cannot limit `admin`, which is of the whole server."))
    key = _insert(tx.db, new, generated=False)
    rights = key.model_dump(include={"scopes", "agents", "names_users"})
    tx.audit("key.create", key.id, name=key.name, **rights)
    if new.agents and not key.agents:
        key.warnings.append("An admin key reaches every agent, so `agents` was left out.")
    return key


@reads("admin")
def list_keys(tx: Tx, page: Page) -> list[Key]:
    query = keys.select().order_by(keys.c.created_at, keys.c.id)
    return [Key.model_validate(row) for row in tx.db.execute(page.of(query))]


def key_names(db: sa.Connection, ids: Collection[str]) -> dict[str, str]:
    """Names those of the keys that still exist."""
    stored = db.execute(sa.select(keys.c.id, keys.c.name).where(keys.c.id.in_(ids)))
    return {FROM_ENVIRONMENT.key_id: FROM_ENVIRONMENT.name, **dict(stored.all())}


@changes("admin")
def delete_key(tx: Tx, id: str) -> Deleted:
    name = tx.db.scalar(keys.delete().where(keys.c.id == id).returning(keys.c.name))
    if name is None:
        raise NotFound("There is no key with this id. `greenroom keys ls` shows the ids.")
    tx.audit("key.delete", id, name=name)
    return Deleted(deleted=id)


def generate_admin_key(db: sa.Connection) -> str | None:
    """Makes an admin key if none works, so that nobody is locked out of their own server."""
    live = sa.or_(keys.c.expires_at.is_(None), keys.c.expires_at > now())
    if any("admin" in scopes for scopes in db.scalars(sa.select(keys.c.scopes).where(live))):
        return None
    return _insert(db, NewKey(name="admin", scopes=["admin"]), generated=True).key


def _insert(db: sa.Connection, new: NewKey, *, generated: bool) -> CreatedKey:
    key = CreatedKey(
        id=f"key_{secrets.token_hex(6)}",
        key=f"gr_{secrets.token_urlsafe(32)}",
        name=new.name,
        scopes=[scope for scope in SCOPES if scope in new.scopes],
        agents=[] if "admin" in new.scopes else sorted(set(new.agents or ())),
        created_at=now(),
        expires_at=new.expires_at,
        names_users=new.names_users,
    )
    row = key.model_dump(exclude={"key", "warnings"})
    row |= {"owner": new.owner and person_id(db, new.owner), "team": new.team}
    db.execute(keys.insert().values(**row, digest=digest_of(key.key), generated=generated))
    return key
