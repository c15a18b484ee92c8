"""Which team an agent gets when it is saved, and which agents it may then delegate to."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import sqlalchemy as sa

from greenroom.agents.problems import Problem
from greenroom.agents.spec.entries import AgentEntry
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Tx
from greenroom.platform.errors import Conflict, Forbidden, Invalid
from greenroom.platform.registry.team_limits import broken_by_move
from greenroom.platform.storage.tables import links
from greenroom.platform.storage.teams import known_teams, team_named, teams_of
from greenroom.text import folded


def assign_teams(tx: Tx, entries: Sequence[AgentEntry]) -> dict[str, str]:
    """Checks that the caller may save these agents, and returns the team of each.

    From here on, the transaction's caller reaches the new ones as any agent of their teams.
    """
    caller, teams = tx.caller, teams_of(tx.db, (entry.slug for entry in entries))
    if caller.agents is not None:
        caller.require_agents(entry.slug for entry in entries if entry.slug not in caller.agents)
    names_another = any(entry.team not in ("", teams.get(entry.slug)) for entry in entries)
    known = known_teams(tx.db) if names_another else ()
    for entry in entries:
        slug, named = entry.slug, entry.team if "team" in entry.model_fields_set else None
        if named and named != teams.get(slug):
            named = team_named(named, known)
        if slug not in teams:
            teams[slug] = _first_team(caller, slug, named)
        elif caller.is_outside(slug):
            raise Conflict(f"The slug '{slug}' is not free. Choose another.")
        else:
            caller.require_agents([slug])
            if named is not None and named != teams[slug]:
                caller.require("admin", f"set the team of '{slug}'")
                teams[slug] = named
    tx.caller = replace(caller, team_of={**caller.team_of, **teams})
    return teams


def _first_team(caller: Caller, slug: str, named: str | None) -> str:
    if caller.has_everywhere("user"):
        if named and not caller.person:
            caller.require("admin", f"set the team of '{slug}'")
        return named or ""
    own = caller.teams_with("user")
    if named in own or (not named and len(own) == 1):
        return named or own[0]
    choices = ", ".join(own)
    if named:
        raise Forbidden(
            f"Creating '{slug}' in the team '{named[:100]}' takes the user role there. "
            f"You have it in {choices}."
        )
    raise Invalid.of(Problem("team", f"is needed for the new agent '{slug}': one of {choices}."))


def near_misses(db: sa.Connection, teams: Collection[str]) -> dict[str, str]:
    """Warns of each of these teams that is new, and differs from one only in case or accents."""
    known = known_teams(db) if any(teams) else set()
    alike = {folded(team): team for team in sorted(known)}
    return {
        team: f"Its team '{team}' is new, and is not '{other}'. It has none of that team's roles, "
        "rules or budgets."
        for team in set(teams) - known
        if (other := alike.get(folded(team)))
    }


def after_moving(tx: Tx, slugs: Collection[str]) -> list[str]:
    """Warns of what these agents lose in their new teams, and of links that now join two teams."""
    theirs = links.c.agent.in_(slugs) | links.c.name.in_(slugs)
    query = sa.select(links.c.agent, links.c.name).where(links.c.kind == "agent", theirs)
    pairs = tx.db.execute(query.order_by(links.c.agent, links.c.name)).all()
    teams = teams_of(tx.db, (slug for pair in pairs for slug in pair))
    crossing = (
        f"'{lead}' and its subagent '{sub}' are now in different teams. It still delegates to it, "
        "and only a role on the whole server can test or deploy it."
        for lead, sub in pairs
        if teams[lead] != teams[sub]
    )
    return tx.warn(*crossing, *broken_by_move(tx.db, slugs))
