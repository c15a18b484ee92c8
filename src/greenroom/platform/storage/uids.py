"""An agent's uid, which no later agent gets. Its runs and its spending are booked under it.

It is the slug, or `faq#2` for the second agent that has it. So a new agent inherits nothing, also
from a run that is still under way, and a deletion need rewrite no run.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from greenroom.platform.storage.tables import agents, deleted_agents

_DELETED = " (deleted)"


def slug_of(uid: str) -> str:
    return uid.partition("#")[0]


def as_deleted(slug: str) -> str:
    """Names a deleted agent in a way that no slug matches."""
    return slug + _DELETED


def new_uids(db: sa.Connection, slugs: Collection[str]) -> dict[str, str]:
    """Returns the uids for agents that are about to be created."""
    query = sa.select(deleted_agents.c.slug).where(deleted_agents.c.slug.in_(slugs))
    earlier = Counter(db.scalars(query) if slugs else ())
    return {slug: f"{slug}#{earlier[slug] + 1}" if earlier[slug] else slug for slug in slugs}


def uids_of(db: sa.Connection, slugs: Iterable[str]) -> dict[str, str]:
    """Returns the uid of each of these agents that exists."""
    query = sa.select(agents.c.slug, agents.c.uid).where(agents.c.slug.in_(set(slugs)))
    return dict(db.execute(query).all())


def deleted_among(db: sa.Connection, uids: Iterable[str]) -> set[str]:
    """Returns those of the uids whose agents were deleted."""
    uid = deleted_agents.c.uid
    return set(db.scalars(sa.select(uid).where(uid.in_(set(uids)))))


def names_of(db: sa.Connection, uids: Collection[str]) -> dict[str, str]:
    """Names each uid by its slug, which is marked as deleted once another agent has it."""
    slugs = {uid: slug_of(uid) for uid in uids}
    now = uids_of(db, slugs.values())
    return {
        uid: slug if now.get(slug, uid) == uid else as_deleted(slug) for uid, slug in slugs.items()
    }


def uids_named(db: sa.Connection, name: str) -> list[str]:
    """Finds the uids that `names_of` gives this name."""
    slug = name.removesuffix(_DELETED)
    if own := uids_of(db, [name]).get(name):
        return [own]
    return list(db.scalars(sa.select(deleted_agents.c.uid).filter_by(slug=slug))) or [name]


def uids_among(
    db: sa.Connection, reached: Iterable[str] | None, name: str | None = None
) -> set[str] | None:
    """Returns the uids of the agents that a caller reaches, with a name if one is given.

    None is all of them. Only a caller that reaches every agent reaches the deleted ones.
    """
    named = set(uids_named(db, name)) if name else None
    if reached is None:
        return named
    own = set(uids_of(db, reached).values())
    return own if named is None else own & named


def booked_to(column: sa.ColumnElement[str], uids: set[str] | None) -> sa.ColumnElement[bool]:
    return sa.true() if uids is None else column.in_(uids)
