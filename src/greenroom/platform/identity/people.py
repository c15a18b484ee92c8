"""People: who they are, apart from their credentials, and the roles that they have now."""

import heapq
import secrets
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, Field

from greenroom.agents.problems import Problem, did_you_mean
from greenroom.agents.spec.fields import Name, matching
from greenroom.platform.core.callers import Caller, Person, Roles, Scope, included
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Conflict, Invalid, NotFound, Unauthenticated
from greenroom.platform.storage.tables import TEAM, agents, people, roles, sign_ins
from greenroom.text import folded, is_unseen

Role = Literal["view", "user", "release", "approve", "admin"]
PersonRow = sa.Row[Any]
ID_PREFIX = "per_"


def plain_name(name: str) -> str:
    """Returns a name with nothing unseen in it, which is also one part of an address."""
    seen = "".join(each for each in name.replace("/", "-") if not is_unseen(each))
    return " ".join(seen.split()).lstrip(".")


def _checked_name(name: str) -> str:
    if plain_name(name) != name.strip():
        raise ValueError("cannot begin with `.`, or have `/` or an unseen character in it.")
    return name.strip()


class Link(Input):
    """Says which account at the identity provider is a person's."""

    email: Annotated[Name, matching(r"\s*[^@\s]+@[^@\s]+\s*", "an e-mail address")] | None = None
    """The first account that signs in with this address, verified, becomes theirs."""
    subject: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """The provider's id of the account, which is `sub` in its tokens."""


class NewPerson(Link):
    name: Annotated[Name, AfterValidator(_checked_name)]


class HeldRole(View):
    role: Role
    team: str | None = Field(description="Null is the whole server.")
    group: str | None = Field(description="The group that gives it. Null if it is their own.")


class PersonView(View):
    id: str
    name: str
    email: str | None
    subject: str | None
    groups: list[str] = Field(description="As the provider gave them at the last sign-in.")
    roles: list[HeldRole]
    signed_in_at: datetime | None
    offboarded_at: datetime | None


class SavedPerson(PersonView):
    warnings: list[str] = Field(default_factory=list)


class PeopleFilter(Page):
    q: str = Field(default="", description="Part of a name, an e-mail address or a group.")


def load_person(db: sa.Connection, id: str) -> Caller:
    """Loads a person with the roles that they have now. Refuses one who was offboarded."""
    row = db.execute(people.select().filter_by(id=id, offboarded_at=None)).first()
    if row is None:
        raise Unauthenticated("This person was offboarded.")
    held: dict[str, frozenset[Scope]] = defaultdict(frozenset)
    for grant in db.execute(_grants_of([row])):
        held[grant.team] |= included(grant.role)
    theirs = Roles(held.pop("", frozenset()), dict(held))
    return Caller(
        row.id,
        row.name,
        theirs,
        names_users="admin" in theirs.everywhere,
        person=Person(row.id, row.name),
        team_of=agents_of_teams(db, theirs),
        load=lambda db: load_person(db, id),
    )


def agents_of_teams(db: sa.Connection, held: Roles) -> dict[str, str]:
    """Returns the team of each agent in the teams that these roles name."""
    if not held.teams:
        return {}
    return dict(db.execute(sa.select(agents.c.slug, TEAM).where(TEAM.in_(held.teams))).all())


def find_person(db: sa.Connection, name: str) -> PersonRow:
    """Finds a person by id, or by name in any case."""
    name = name.strip()
    for column in (people.c.id, people.c.name):
        if row := db.execute(people.select().where(column == name)).first():
            return row
    names = taken_names(db)
    if spelt := names.get(folded(name)):
        return find_person(db, spelt)
    raise NotFound(f"There is no person '{name[:100]}'.{did_you_mean(name, names.values())}")


def find_active(db: sa.Connection, name: str) -> PersonRow:
    row = find_person(db, name)
    if row.offboarded_at:
        raise Conflict(f"{row.name} was offboarded. Let them back in first.")
    return row


def taken_names(db: sa.Connection) -> dict[str, str]:
    """Returns each name by its folded form, since `Ana` must not pass for `ana`."""
    return {folded(name): name for name in db.scalars(sa.select(people.c.name))}


def new_row(name: str, now: datetime) -> dict[str, Any]:
    return {"id": ID_PREFIX + secrets.token_hex(6), "name": name, "groups": [], "admitted_at": now}


def admins(db: sa.Connection) -> list[PersonRow]:
    """Lists the people who are admins now."""
    holders = sa.select(roles.c.holder_type, roles.c.holder).filter_by(role="admin")
    given = set(map(tuple, db.execute(holders)))
    active = people.select().filter_by(offboarded_at=None).order_by(people.c.name)
    return [row for row in db.execute(active) if not given.isdisjoint(_as_holder(row))]


def views_of(db: sa.Connection, rows: Sequence[PersonRow]) -> list[PersonView]:
    given = defaultdict(list)
    for grant in db.execute(_grants_of(rows).order_by(roles.c.team, roles.c.role)):
        group = grant.holder if grant.holder_type == "group" else None
        held = HeldRole(role=grant.role, team=grant.team or None, group=group)
        given[grant.holder_type, grant.holder].append(held)
    return [
        PersonView(**row._mapping, roles=[each for who in _as_holder(row) for each in given[who]])
        for row in rows
    ]


@reads("admin")
def list_people(tx: Tx, wanted: PeopleFilter) -> list[PersonView]:
    """Lists people, each with their roles and where those come from."""
    part = folded(wanted.q.strip())
    # Neither database folds text as we do, so names are read in batches, and whole rows by page.
    searched = (people.c.email, people.c.groups) if part else ()
    query = sa.select(people.c.id, people.c.name, *searched).execution_options(yield_per=1000)
    found = (
        (folded(row.name), row.id)
        for row in tx.db.execute(query)
        if not part or any(part in folded(t) for t in (row.name, row.email or "", *row.groups))
    )
    ids = [id for _, id in heapq.nsmallest(wanted.offset + wanted.limit, found)[wanted.offset :]]
    rows = {row.id: row for row in tx.db.execute(people.select().where(people.c.id.in_(ids)))}
    return views_of(tx.db, [rows[id] for id in ids])


@reads("admin")
def get_person(tx: Tx, name: str) -> PersonView:
    return views_of(tx.db, [find_person(tx.db, name)])[0]


@reads("any")
def own_standing(tx: Tx) -> tuple[PersonView | None, list[str]]:
    """Returns the person who is signed in, and the admins whom they can ask for a role."""
    if not tx.caller.signed_in:
        return None, []
    [person] = views_of(tx.db, [find_person(tx.db, tx.caller.key_id)])
    return person, [row.name + f" ({row.email})" * bool(row.email) for row in admins(tx.db)]


@changes("admin")
def add_person(tx: Tx, new: NewPerson) -> SavedPerson:
    """Adds a person before their first sign-in, or as the owner of keys alone."""
    if taken := taken_names(tx.db).get(folded(new.name)):
        raise Conflict(f"There is already a person '{taken}'.")
    row = new_row(new.name, tx.now)
    account = _account_of(tx, row["id"], new)
    tx.db.execute(people.insert().values(row | account))
    tx.audit("person.add", new.name, **changed({}, account))
    saved = SavedPerson(**dict(get_person.within(tx, row["id"])))
    if tx.platform.config.identity_provider and not (new.email or new.subject):
        saved.warnings.append(
            f"With no e-mail address or subject, {new.name} can own keys and cannot sign in."
        )
    return saved


@changes("admin")
def link_person(tx: Tx, name: str, link: Link) -> PersonView:
    """Gives a person another account at the provider, or none. That ends their sign-ins."""
    row = find_person(tx.db, name)
    account = _account_of(tx, row.id, link)
    if link.subject == row.subject:  # At another issuer, it may be someone else's.
        account["issuer"] = row.issuer
    if difference := changed({each: row._mapping[each] for each in account}, account):
        tx.db.execute(people.update().filter_by(id=row.id).values(**account))
        if (row.issuer, row.subject) != (account["issuer"], account["subject"]):
            tx.db.execute(people.update().filter_by(id=row.id).values(groups=[]))
            tx.db.execute(sign_ins.delete().filter_by(person=row.id))
        tx.audit("person.link", row.name, **difference)
    return get_person.within(tx, row.id)


def _account_of(tx: Tx, id: str, link: Link) -> dict[str, str | None]:
    provider = tx.platform.config.identity_provider
    if link.subject and not provider:
        raise Invalid.of(Problem("subject", "needs an identity provider. This server has none."))
    issuer = provider.issuer if provider and link.subject else None
    email = link.email and link.email.strip().lower()
    others = sa.select(people.c.name).where(people.c.id != id)
    if issuer and (other := tx.db.scalar(others.filter_by(issuer=issuer, subject=link.subject))):
        raise Invalid.of(Problem("subject", f"is already {other}'s."))
    if email and (other := tx.db.scalar(others.filter_by(email=email))):
        raise Invalid.of(Problem("email", f"is already {other}'s."))
    return {"issuer": issuer, "subject": link.subject, "email": email}


def _as_holder(row: PersonRow) -> list[tuple[str, str]]:
    return [("person", row.id), *(("group", group) for group in row.groups)]


def _grants_of(rows: Sequence[PersonRow]) -> sa.Select[*tuple[Any, ...]]:
    ids, groups = [row.id for row in rows], {group for row in rows for group in row.groups}
    own = (roles.c.holder_type == "person") & roles.c.holder.in_(ids)
    return roles.select().where(own | (roles.c.holder_type == "group") & roles.c.holder.in_(groups))
