"""Which team each agent is in, and which teams there are. A team is only a name."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from greenroom.platform.storage.cache import Cache
from greenroom.platform.storage.tables import TEAM, agents, deleted_agents, keys, roles


def teams_of(db: sa.Connection, slugs: Iterable[str]) -> dict[str, str]:
    """Returns the team of each of these agents that exists, or "" if it has none."""
    rows = db.execute(sa.select(agents.c.slug, TEAM).where(agents.c.slug.in_(set(slugs))))
    return {slug: team or "" for slug, team in rows}


def team_of(db: sa.Connection, slug: str) -> str:
    return teams_of(db, [slug]).get(slug, "")


def teams_of_ids(db: sa.Connection, agent_ids: Collection[str]) -> dict[str, str]:
    """Returns the team that each agent is in or, if it was deleted, that it was in."""
    living = sa.select(agents.c.id, TEAM).where(agents.c.id.in_(agent_ids))
    deleted = sa.select(*deleted_agents.c["id", "team"]).where(deleted_agents.c.id.in_(agent_ids))
    return {agent_id: team or "" for agent_id, team in db.execute(living.union_all(deleted))}


def team_of_id(db: sa.Connection, agent_id: str) -> str:
    return teams_of_ids(db, [agent_id]).get(agent_id, "")


async def cached_team(cache: Cache, agent_id: str) -> str:
    """Returns an agent's team. After a change, one query serves all the agents that it finds."""
    if agent_id in (teams := await cache.get("teams", _teams_by_id)):
        return teams[agent_id]
    return await cache.get(("team", agent_id), lambda db: team_of_id(db, agent_id))


def _teams_by_id(db: sa.Connection) -> dict[str, str]:
    return {agent_id: team or "" for agent_id, team in db.execute(sa.select(agents.c.id, TEAM))}


def teams_with_members(db: sa.Connection) -> set[str]:
    """Returns the teams that a role or a key names."""
    return set(filter(None, db.scalars(sa.union(sa.select(roles.c.team), sa.select(keys.c.team)))))


def team_named(name: str, known: Collection[str]) -> str:
    """Returns the team that a name means, since spacing and Unicode's forms cannot be seen."""
    if name in known or not name:
        return name
    tidy = _tidy(name)  # 0.1.0 stored a team as it was typed.
    return min((team for team in known if _tidy(team) == tidy), default=tidy)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def team_sizes(db: sa.Connection) -> Counter[str]:
    """Counts the agents of each team that has any."""
    return Counter(filter(None, db.scalars(sa.select(TEAM).select_from(agents))))


def known_teams(db: sa.Connection) -> set[str]:
    return teams_with_members(db).union(team_sizes(db))
