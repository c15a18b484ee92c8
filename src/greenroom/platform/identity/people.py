"""People, and the roles that they have from an admin or from their provider's groups."""

import secrets
from collections import defaultdict
from typing import Literal

import sqlalchemy as sa

from greenroom.agents.problems import Problem
from greenroom.agents.spec.fields import Name
from greenroom.platform.core.callers import Person, Roles, Scope, included
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.shapes import Input
from greenroom.platform.errors import Conflict, Invalid, NotFound, Unauthenticated
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import TEAM, agents, people, roles

Role = Literal["view", "user", "release", "approve", "admin"]


class Grant(Input):
    role: Role
    team: Name | None = None
    """With none, the role holds on the whole server."""
    person: Name | None = None
    group: Name | None = None


def load_person(db: sa.Connection, id: str) -> tuple[Person, Roles]:
    """Loads a person with the roles that they have now. Refuses one who was offboarded."""
    row = db.execute(people.select().filter_by(id=id, offboarded_at=None)).first()
    if row is None:
        raise Unauthenticated("This person was offboarded.")
    own = (roles.c.holder_type == "person") & (roles.c.holder == id)
    of_groups = (roles.c.holder_type == "group") & roles.c.holder.in_(row.groups)
    held: dict[str, frozenset[Scope]] = defaultdict(frozenset)
    for grant in db.execute(roles.select().where(own | of_groups)):
        held[grant.team] |= included(grant.role)
    return Person(row.id, row.name), Roles(held.pop("", frozenset()), dict(held))


def agents_of_teams(db: sa.Connection, held: Roles) -> dict[str, str]:
    """Returns the team of each agent in the teams that these roles name."""
    if not held.teams:
        return {}
    return dict(db.execute(sa.select(agents.c.slug, TEAM).where(TEAM.in_(held.teams))).all())


def person_id(db: sa.Connection, name: str) -> str:
    id: str | None = db.scalar(sa.select(people.c.id).filter_by(name=name))
    if id is None:
        raise NotFound(f"There is no person '{name}'.")
    return id


@changes("admin")
def add_person(tx: Tx, name: str) -> Person:
    if tx.db.scalar(sa.select(people.c.id).filter_by(name=name)):
        raise Conflict(f"There is already a person '{name}'.")
    person = Person(f"per_{secrets.token_hex(6)}", name)
    tx.db.execute(people.insert().values(id=person.id, name=name, groups=[], created_at=tx.now))
    tx.audit("person.add", name)
    return person


@changes("admin")
def grant_role(tx: Tx, grant: Grant) -> None:
    if bool(grant.person) == bool(grant.group):
        raise Invalid.of(Problem("person", "Give either a person or a group."))
    if grant.role == "admin" and grant.team:
        raise Invalid.of(Problem("team", "cannot limit `admin`, which is of the whole server."))
    holder = person_id(tx.db, grant.person) if grant.person else grant.group
    row = {"holder_type": "person" if grant.person else "group", "holder": holder}
    row |= {"team": grant.team or "", "role": grant.role}
    upsert(tx.db, roles, [{**row, "granted_at": tx.now}])
    tx.audit("role.grant", grant.person or grant.group or "", role=grant.role, team=grant.team)
