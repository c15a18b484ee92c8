"""An agent's id, which no later agent gets. Its runs and its spending are booked under it.

It is the slug, or `faq#2` for the second agent that has it. So a new agent inherits nothing, also
from a run that is still under way, and a deletion need rewrite no run.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from greenroom.platform.storage.tables import agents, deleted_agents

_DELETED = " (deleted)"


def slug_of(agent_id: str) -> str:
    return agent_id.partition("#")[0]


def as_deleted(slug: str) -> str:
    """Names a deleted agent in a way that no slug matches."""
    return slug + _DELETED


def new_ids(db: sa.Connection, slugs: Collection[str]) -> dict[str, str]:
    """Returns the ids for agents that are about to be created."""
    query = sa.select(deleted_agents.c.slug).where(deleted_agents.c.slug.in_(slugs))
    earlier = Counter(db.scalars(query) if slugs else ())
    return {slug: f"{slug}#{earlier[slug] + 1}" if earlier[slug] else slug for slug in slugs}


def ids_of(db: sa.Connection, slugs: Iterable[str]) -> dict[str, str]:
    """Returns the id of each of these agents that exists."""
    query = sa.select(agents.c.slug, agents.c.id).where(agents.c.slug.in_(set(slugs)))
    return dict(db.execute(query).all())


def deleted_among(db: sa.Connection, agent_ids: Iterable[str]) -> set[str]:
    """Returns those of the ids whose agents were deleted."""
    agent_id = deleted_agents.c.id
    return set(db.scalars(sa.select(agent_id).where(agent_id.in_(set(agent_ids)))))


def names_of(db: sa.Connection, agent_ids: Collection[str]) -> dict[str, str]:
    """Names each id by its slug, which is marked as deleted once another agent has it."""
    slugs = {agent_id: slug_of(agent_id) for agent_id in agent_ids}
    now = ids_of(db, slugs.values())
    return {
        agent_id: slug if now.get(slug, agent_id) == agent_id else as_deleted(slug)
        for agent_id, slug in slugs.items()
    }


def ids_named(db: sa.Connection, name: str) -> list[str]:
    """Finds the ids that `names_of` gives this name."""
    slug = name.removesuffix(_DELETED)
    if own := ids_of(db, [name]).get(name):
        return [own]
    return list(db.scalars(sa.select(deleted_agents.c.id).filter_by(slug=slug))) or [name]


def ids_among(
    db: sa.Connection, reached: Iterable[str] | None, name: str | None = None
) -> set[str] | None:
    """Returns the ids of the agents that a caller reaches, with a name if one is given.

    None is all of them. Only a caller that reaches every agent reaches the deleted ones.
    """
    named = set(ids_named(db, name)) if name else None
    if reached is None:
        return named
    own = set(ids_of(db, reached).values())
    return own if named is None else own & named


def booked_to(column: sa.ColumnElement[str], agent_ids: set[str] | None) -> sa.ColumnElement[bool]:
    return sa.true() if agent_ids is None else column.in_(agent_ids)
