"""Granting roles to people and to the provider's groups, and the teams that those name."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem, did_you_mean
from greenroom.agents.spec.fields import Name
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Invalid, NotFound
from greenroom.platform.identity.people import Role, admins, find_active, find_person
from greenroom.platform.storage.tables import people, roles
from greenroom.platform.storage.teams import known_teams, team_named, team_sizes


class Grant(Input):
    role: Role
    team: Name | None = None
    """With none, the role holds on the whole server."""
    person: Name | None = None
    group: Name | None = None
    """A group at the identity provider, in place of a person."""


class Granted(View):
    role: Role
    team: str | None = Field(description="Null is the whole server.")
    person: str | None
    group: str | None


class ListedGrant(Granted):
    granted_at: datetime


class ChangedGrant(Granted):
    summary: str
    warnings: list[str]


class Team(View):
    name: str
    agents: int
    roles: list[Granted] = Field(description="Those granted in this team.")


@changes("admin")
def grant_role(tx: Tx, grant: Grant) -> ChangedGrant:
    """Gives a person, or everyone in a group, a role in one team or on the whole server."""
    if grant.role == "admin" and grant.team:
        raise Invalid.of(Problem("team", "cannot limit `admin`, which is of the whole server."))
    row, given = _row_of(tx, grant)
    if given.person:
        find_active(tx.db, given.person)
    if is_new := tx.db.execute(roles.select().filter_by(**row)).first() is None:
        tx.db.execute(roles.insert().values(**row, granted_at=tx.now))
        _audit(tx, "role.grant", given)
    warnings = [*unknown_team(tx.db, given.team), *_unknown_group(tx.db, given.group)]
    summary = _said(given, "now has" if is_new else "already has")
    return ChangedGrant(**dict(given), summary=summary, warnings=warnings)


@changes("admin")
def revoke_role(tx: Tx, grant: Grant) -> ChangedGrant:
    """Takes a role back, from the keys of those who had it too."""
    row, given = _row_of(tx, grant)
    if not tx.db.execute(roles.delete().filter_by(**row)).rowcount:
        hint = " A role from a group is revoked from that group." if given.person else ""
        raise NotFound(_said(given, "was not granted") + hint)
    _audit(tx, "role.revoke", given)
    warnings = no_admin_left(tx) if given.role == "admin" else []
    return ChangedGrant(
        **dict(given), summary=_said(given, "is no longer granted"), warnings=warnings
    )


@reads("admin")
def list_roles(tx: Tx, page: Page) -> list[ListedGrant]:
    return [ListedGrant.model_validate(row) for row in tx.db.execute(page.of(_GRANTS))]


@reads("admin")
def list_teams(tx: Tx, page: Page) -> list[Team]:
    """Lists the teams that an agent or a role names."""
    sizes = team_sizes(tx.db)
    given: dict[str, list[Granted]] = {name: [] for name in sizes}
    for row in tx.db.execute(_GRANTS.where(roles.c.team != "")):
        given.setdefault(row.team, []).append(Granted.model_validate(row))
    names = sorted(given)[page.offset :][: page.limit]
    return [Team(name=name, agents=sizes[name], roles=given[name]) for name in names]


def unknown_team(db: sa.Connection, team: str | None) -> list[str]:
    """Warns of a team that no agent has, since a mistyped one gives nothing."""
    if not team or team in (teams := team_sizes(db)):
        return []
    return [f"No agent belongs to the team '{team}' yet.{did_you_mean(team, teams)}"]


def no_admin_left(tx: Tx) -> list[str]:
    if admins(tx.db):
        return []
    return tx.warn("No person is an admin after this. It takes an admin key to make one.")


_GRANTS = (
    sa.select(
        roles.c.role,
        sa.func.nullif(roles.c.team, "").label("team"),
        people.c.name.label("person"),
        sa.case((roles.c.holder_type == "group", roles.c.holder)).label("group"),
        roles.c.granted_at,
    )
    .outerjoin(people, (roles.c.holder_type == "person") & (roles.c.holder == people.c.id))
    .order_by(roles.c.team, roles.c.holder_type, people.c.name, roles.c.holder, roles.c.role)
)


def _row_of(tx: Tx, grant: Grant) -> tuple[dict[str, str], Granted]:
    if bool(grant.person) == bool(grant.group):
        raise Invalid.of(Problem("person", "or a group is needed, and not both."))
    team, group = team_named(grant.team or "", known_teams(tx.db)), (grant.group or "").strip()
    person = find_person(tx.db, grant.person) if grant.person else None
    holder_type, holder = ("person", person.id) if person else ("group", group)
    row = {"holder_type": holder_type, "holder": holder, "team": team, "role": grant.role}
    whose = {"person": person.name if person else None, "group": group or None}
    return row, Granted(role=grant.role, team=team or None, **whose)


def _audit(tx: Tx, action: str, given: Granted) -> None:
    target = given.person or given.group or ""
    tx.audit(action, target, **given.model_dump(exclude_none=True))


def _unknown_group(db: sa.Connection, group: str | None) -> list[str]:
    if not group:
        return []
    seen = {name for groups in db.scalars(sa.select(people.c.groups)) for name in groups}
    if group in seen:
        return []
    return [f"Nobody who has signed in is in the group '{group}'.{did_you_mean(group, seen)}"]


def _said(given: Granted, has: str) -> str:
    holder = given.person or f"The group '{given.group}'"
    place = f"in the team '{given.team}'" if given.team else "on the whole server"
    return f"{holder} {has} {given.role} {place}."
