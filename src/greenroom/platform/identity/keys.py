"""Whose an API key is, and what it may do: never more than its owner may now."""

import hashlib
import hmac
from collections.abc import Collection

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.core.callers import SCOPES, Caller, Roles, Scope
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import View
from greenroom.platform.errors import Unauthenticated
from greenroom.platform.identity.people import agents_of_teams, load_person
from greenroom.platform.storage.tables import audit, keys, people
from greenroom.platform.storage.types import now

FROM_ENVIRONMENT = Caller("environment", "admin", Roles.of("admin"), names_users=True)


class Identity(View):
    key_id: str
    name: str
    person: str | None = Field(description="Who signed in, or owns the key.")
    scope: Scope | None = Field(description="The highest in any team.")
    teams: dict[str, list[Scope]] = Field(description="What it has in single teams.")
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
        owner = load_person(db, row.owner) if row.owner else None
        roles = Roles.of(*row.scopes, team=row.team)
        names_users = row.names_users or "admin" in row.scopes
        if owner:
            roles, names_users = roles & owner.roles, names_users and owner.names_users
        caller = Caller(
            row.id,
            owner.name if owner else row.name,
            roles,
            agents=frozenset(row.agents) or None,
            expires_at=row.expires_at,
            names_users=names_users,
            person=owner.person if owner else None,
            credential=f"key {row.name}" if owner else "",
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
        person=who.person.name if who.person else None,
        scope=who.scope,
        teams={team: in_order(held) for team, held in sorted(who.roles.teams.items())},
        agents=sorted(who.agents or ()),
        may_approve=who.has("approve"),
        names_users=who.names_users,
        user=who.user.name if who.user else None,
    )


def key_names(db: sa.Connection, ids: Collection[str]) -> dict[str, str]:
    """Names the keys and sign-ins with these ids. The audit log remembers a revoked key's."""
    owner, name = (audit.c.detail[field].as_string() for field in ("owner", "name"))
    revoked = sa.func.coalesce(owner + "/", "") + name + " (revoked)"
    named = sa.union_all(
        sa.select(keys.c.id, sa.func.coalesce(people.c.name + "/", "") + keys.c.name)
        .outerjoin(people, keys.c.owner == people.c.id)
        .where(keys.c.id.in_(ids)),
        sa.select(people.c.id, people.c.name).where(people.c.id.in_(ids)),
        sa.select(audit.c.target, revoked).where(
            audit.c.target.in_(ids), audit.c.action == "key.delete"
        ),
    )
    return {FROM_ENVIRONMENT.key_id: FROM_ENVIRONMENT.name, **dict(db.execute(named).all())}


def in_order(scopes: Collection[Scope]) -> list[Scope]:
    return [scope for scope in SCOPES if scope in scopes]
