"""Secrets and connections that are limited to teams. Each agent goes by its own team."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Problem, did_you_mean
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import Name
from greenroom.agents.spec.kinds import ENVS
from greenroom.agents.spec.triggers import secrets_needed
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.shapes import some_of
from greenroom.platform.errors import Invalid
from greenroom.platform.registry.dependents import running_with
from greenroom.platform.storage.tables import catalog, secrets
from greenroom.platform.storage.teams import known_teams, team_named, teams_of_ids

Teams = Annotated[list[Name], Field(max_length=1000)]
Kind = Literal["secret", "connection"]
Limits = Mapping[tuple[Kind, str], Collection[str]]  # the teams of each, by its kind and name


def may_use(teams: Collection[str], team: str) -> bool:
    return not teams or team in teams


def is_offered(teams: Collection[str], caller: Caller) -> bool:
    """Says whether lists and suggestions show a caller what is limited to these teams."""
    return not teams or any(map(caller.roles.in_team, teams))


def not_for(kind: Kind, name: str, slug: str) -> str:
    return (
        f"The {kind} '{name}' is limited to teams that '{slug}' is not in. "
        "Use another, or ask an admin to add the agent's team to it."
    )


def chosen_teams(db: sa.Connection, given: list[str] | None, stored: list[str]) -> list[str]:
    """Returns the teams to store. A mistyped one would shut out the team that was meant."""
    if given is None:
        return stored
    known = known_teams(db).union(stored)
    chosen = {team_named(name, known) for name in given}
    if unknown := min(chosen - known, default=None):
        hint = did_you_mean(unknown, known) or " Give it an agent or a role first."
        raise Invalid.of(Problem("teams", f"there is no team '{unknown}'.{hint}"))
    return sorted(chosen)


def shut_out(db: sa.Connection, bundle: Bundle) -> list[str]:
    """Says what a bundle's agents name and may not use."""
    return [not_for(*use) for use in _denied(db, bundle, _limits(db))]


def broken_by_limit(db: sa.Connection, kind: Kind, name: str, teams: list[str]) -> list[str]:
    """Warns of what is deployed with a secret or a connection, and is in none of its teams."""
    limits = {(kind, name): teams}
    found = running_with(db, f"{kind}:{name}") if teams else ()
    places = [each.place for each in found if any(_denied(db, each.bundle, limits))]
    return [f"These lose the {kind} '{name}' at once: {some_of(places)}."] if places else []


def broken_by_move(db: sa.Connection, slugs: Collection[str]) -> list[str]:
    """Warns of what these agents are deployed with, and may not use in their new teams."""
    limits = _limits(db)
    return [
        f"{each.place} loses the {kind} '{name}' at once: '{slug}' is now in none of its teams."
        for each in (running_with(db) if limits else ())
        for kind, name, slug in _denied(db, each.bundle, limits)
        if slug in slugs
    ]


def _limits(db: sa.Connection) -> Limits:
    limits: dict[tuple[Kind, str], list[str]] = {}
    for name, teams in db.execute(sa.select(secrets.c.name, secrets.c.teams)):
        limits["secret", name] = teams
    for row in db.execute(catalog.select().filter_by(kind="llm")):
        limits["connection", row.name] = row.entry.get("teams", [])
    return {used: teams for used, teams in limits.items() if teams}


def _denied(db: sa.Connection, bundle: Bundle, limits: Limits) -> Iterator[tuple[Kind, str, str]]:
    """Yields the kind and name of each thing that an agent may not use, and that agent."""
    members = bundle.walk() if limits else []
    team_of = teams_of_ids(db, bundle.agent_ids) if members else {}
    for member in members:
        names = {name for name, _ in member.secrets()}
        if member is bundle:  # A subagent's triggers and `notify` do nothing.
            names.update(bundle.spec.signers(*ENVS), secrets_needed(bundle.spec.triggers, *ENVS))
        uses: list[tuple[Kind, str]] = [("secret", name) for name in sorted(names)]
        uses += [("connection", name) for name in member.connections]
        for use in uses:
            if not may_use(limits.get(use, ()), team_of.get(member.agent_id, "")):
                yield *use, member.slug
