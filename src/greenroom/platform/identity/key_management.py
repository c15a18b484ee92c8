"""Making, naming and revoking API keys. One is stored as a hash, and shown once."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem, did_you_mean
from greenroom.agents.spec.fields import Name, Slug
from greenroom.platform.core.callers import Caller, Scope, included
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Deleted, Input, Page, UtcTime, View, some_of
from greenroom.platform.errors import Conflict, Forbidden, Invalid, NotFound
from greenroom.platform.identity.keys import digest_of, in_order
from greenroom.platform.identity.people import admins, find_active, load_person
from greenroom.platform.identity.roles import unknown_team
from greenroom.platform.storage.tables import agents, keys, people
from greenroom.platform.storage.teams import known_teams, team_named
from greenroom.platform.storage.types import now
from greenroom.text import folded

KeyRow = sa.Row[*tuple[Any, ...]]
_WITH_OWNERS = (
    sa.select(*(each for each in keys.c if each is not keys.c.owner), people.c.name.label("owner"))
    .outerjoin(people, keys.c.owner == people.c.id)
    .order_by(keys.c.created_at, keys.c.id)
)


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
    """The person whose roles bound it, and with whom it ends. By default, the one who makes it."""
    no_owner: bool = False
    """It belongs to nobody, as a key that an ownerless key makes does anyway."""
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
    owner: str | None
    team: str | None


class CreatedKey(Key):
    key: str = Field(repr=False)
    warnings: list[str] = Field(default_factory=list)


class RevokedKey(Deleted):
    name: str


@changes("person")
def create_key(tx: Tx, new: NewKey, *, only_new_name: bool = True) -> CreatedKey:
    """Makes a key. A person makes their own, and an admin also those of others or of nobody."""
    if new.expires_at and new.expires_at <= tx.now:
        raise Invalid.of(Problem("expires_at", "is in the past."))
    if new.names_users and "invoke" not in included(*new.scopes):
        raise Invalid.of(
            Problem(
                "names_users", "needs a key that can call agents. Give it the scope invoke or user."
            )
        )
    if new.team and "admin" in new.scopes:
        raise Invalid.of(Problem("team", "cannot limit `admin`, which is of the whole server."))
    if new.team:
        new = new.model_copy(update={"team": team_named(new.team, known_teams(tx.db))})
    owner = _owner_of(tx, new)
    warnings = _beyond(tx, owner, new) if owner else []
    same = keys.select().filter_by(name=new.name, owner=owner.key_id if owner else None)
    if tx.db.execute(same).first():
        taken = f"{f'{owner.name} has' if owner else 'There is'} a key '{new.name}' already."
        if only_new_name:
            raise Conflict(f"{taken} Revoke it, or choose another name.")
        warnings.append(f"{taken} Commands now take the id of each, and not that name.")
    key = _insert(tx.db, new, owner, generated=False)
    tx.audit("key.create", key.id, name=key.name, **_rights_of(key))
    if new.agents and not key.agents:
        warnings.append("An admin key reaches every agent, so its list of agents was left out.")
    if tx.caller.has("admin"):
        warnings += unknown_team(tx.db, key.team)
    key.warnings = warnings + _absent_agents(tx, key)
    return key


def _owner_of(tx: Tx, new: NewKey) -> Caller | None:
    """Returns the person who is to own a new key, if anyone.

    A key with an owner makes only that person's, so that offboarding ends all that it made.
    """
    if new.owner and new.no_owner:
        raise Invalid.of(Problem("owner", "cannot be given for a key with no owner."))
    caller = tx.caller
    own = caller.person.id if caller.person else None
    is_other = new.no_owner or folded(new.owner or "").strip() not in ("", own, folded(caller.name))
    if not is_other and own:  # with no look-up, since a name can be another person's id
        return load_person(tx.db, own)
    if own and not (caller.signed_in and caller.has("admin")):
        raise Forbidden(
            "A key for someone else, or with no owner, takes an admin's sign-in or an admin key "
            "that has no owner itself."
        )
    return load_person(tx.db, find_active(tx.db, new.owner).id) if new.owner else None


def _beyond(tx: Tx, owner: Caller, new: NewKey) -> list[str]:
    """Refuses what the owner cannot give. An admin may ask for it ahead, and is warned."""
    if new.names_users and not owner.names_users:
        raise Invalid.of(Problem("names_users", "needs a key of an admin, or one with no owner."))
    held = owner.roles.in_team(new.team) if new.team else owner.roles.anywhere()
    if not (lacking := [scope for scope in in_order(new.scopes) if scope not in held]):
        return []
    where = f" in the team '{new.team}'" if new.team else ""
    lacks = f"{owner.name} has no role{where} that includes {' or '.join(lacking)}"
    if not tx.caller.has("admin"):
        raise Invalid.of(Problem("scopes", f"asks for too much: {lacks}."))
    return [f"{lacks}, so the key lacks that too until they have one."]


def _absent_agents(tx: Tx, key: Key) -> list[str]:
    known = sa.select(agents.c.slug).where(tx.caller.visible(agents.c.slug, "any"))
    slugs = set(tx.db.scalars(known)) if key.agents else set()
    if not (absent := [slug for slug in key.agents if slug not in slugs]):
        return []
    return tx.warn(
        f"There is no agent {some_of([repr(slug) for slug in absent])}. The key will reach "
        f"whichever agent gets that slug.{did_you_mean(absent[0], slugs)}"
    )


@reads("person")
def list_keys(tx: Tx, page: Page) -> list[Key]:
    """Lists every key for an admin, and their own for anyone else."""
    return [Key.model_validate(row) for row in tx.db.execute(page.of(_open_to(tx.caller)))]


@reads("person")
def get_key(tx: Tx, name: str) -> Key:
    return Key.model_validate(find_key(tx, name))


def find_key(tx: Tx, name: str) -> KeyRow:
    """Finds a key by its id, its name or `OWNER/NAME`, among those that the caller may list."""
    name, stored = name.strip(), sa.func.trim(keys.c.name)
    by_name = (stored == name) | (people.c.name + "/" + stored == name)
    for named in (keys.c.id == name, by_name):
        if len(rows := tx.db.execute(_open_to(tx.caller).where(named)).all()) == 1:
            return rows[0]
    if not rows:
        names = (row.name for row in tx.db.execute(_open_to(tx.caller)))
        raise NotFound(f"There is no key '{name[:100]}'.{did_you_mean(name, names)}")
    each = [f"{r.id} ({r.owner or 'no owner'}, made {r.created_at:%Y-%m-%d %H:%M})" for r in rows]
    raise Conflict(f"{len(rows)} keys are named '{name}'. Give the id of one: {some_of(each)}.")


@changes("person")
def delete_key(tx: Tx, id: str) -> RevokedKey:
    """Revokes a key, which is given by its id, its name or `OWNER/NAME`."""
    row = find_key(tx, id)
    remove_key(tx, row)
    return RevokedKey(deleted=row.id, name=row.name, warnings=last_admin_key(tx, [row]))


def keys_of(db: sa.Connection, person: str) -> Sequence[KeyRow]:
    return db.execute(_WITH_OWNERS.where(keys.c.owner == person)).all()


def remove_key(tx: Tx, row: KeyRow) -> None:
    tx.db.execute(keys.delete().filter_by(id=row.id))
    tx.audit("key.delete", row.id, name=row.name, **_rights_of(Key.model_validate(row)))


def last_admin_key(tx: Tx, removed: Sequence[KeyRow]) -> list[str]:
    """Warns if an admin key was among those removed, and no other works."""
    was_admins = tx.caller.has("admin") and any("admin" in row.scopes for row in removed)
    if not was_admins or tx.platform.config.admin_token or _has_admin_key(tx.db):
        return []
    can_sign_in = tx.platform.config.identity_provider and admins(tx.db)
    left = "Only admins who sign in can" if can_sign_in else "Nobody can"
    return tx.warn(
        f"This is the last admin key. {left} manage the server until it is started again, "
        "which prints a new one."
    )


def generate_admin_key(db: sa.Connection) -> str | None:
    """Makes an admin key if none works, so that nobody is locked out of their own server."""
    if _has_admin_key(db):
        return None
    return _insert(db, NewKey(name="admin", scopes=["admin"]), None, generated=True).key


def _has_admin_key(db: sa.Connection) -> bool:
    live = sa.or_(keys.c.expires_at.is_(None), keys.c.expires_at > now())
    owners = {row.owner for row in db.execute(keys.select().where(live)) if "admin" in row.scopes}
    return None in owners or any(row.id in owners for row in admins(db))


def _open_to(caller: Caller) -> sa.Select[*tuple[Any, ...]]:
    if caller.has("admin"):
        return _WITH_OWNERS
    return _WITH_OWNERS.where(keys.c.owner == caller.key_id)


def _rights_of(key: Key) -> dict[str, Any]:
    return key.model_dump(
        mode="json", include=Key.model_fields.keys() - {"id", "name", "created_at"}
    )


def _insert(db: sa.Connection, new: NewKey, owner: Caller | None, *, generated: bool) -> CreatedKey:
    key = CreatedKey(
        id=f"key_{secrets.token_hex(6)}",
        key=f"gr_{secrets.token_urlsafe(32)}",
        name=new.name,
        scopes=in_order(new.scopes),
        agents=[] if "admin" in new.scopes else sorted(set(new.agents or ())),
        created_at=now(),
        expires_at=new.expires_at,
        names_users=new.names_users,
        owner=owner.name if owner else None,
        team=new.team,
    )
    row = key.model_dump(exclude={"key", "warnings"}) | {"owner": owner.key_id if owner else None}
    db.execute(keys.insert().values(**row, digest=digest_of(key.key), generated=generated))
    return key
