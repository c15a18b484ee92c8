"""An agent's account: the name under which its runs and its spending are booked.

It is the slug, or `faq#2` for the second agent that has it. So a new agent inherits nothing, also
from a run that is still under way, and a deletion need rewrite no run.
"""

from collections import Counter
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from greenroom.platform.storage.tables import agents, deleted_agents

_DELETED = " (deleted)"


def slug_of(account: str) -> str:
    return account.partition("#")[0]


def as_deleted(slug: str) -> str:
    """Names a deleted agent in a way that no slug matches."""
    return slug + _DELETED


def new_accounts(db: sa.Connection, slugs: Collection[str]) -> dict[str, str]:
    """Returns the accounts for agents that are about to be created."""
    query = sa.select(deleted_agents.c.slug).where(deleted_agents.c.slug.in_(slugs))
    earlier = Counter(db.scalars(query) if slugs else ())
    return {slug: f"{slug}#{earlier[slug] + 1}" if earlier[slug] else slug for slug in slugs}


def accounts_of(db: sa.Connection, slugs: Iterable[str]) -> dict[str, str]:
    """Returns the account of each of these agents that exists."""
    query = sa.select(agents.c.slug, agents.c.account).where(agents.c.slug.in_(set(slugs)))
    return dict(db.execute(query).all())


def closed(db: sa.Connection, accounts: Iterable[str]) -> set[str]:
    """Returns those of the accounts whose agents were deleted."""
    account = deleted_agents.c.account
    return set(db.scalars(sa.select(account).where(account.in_(set(accounts)))))


def names_of(db: sa.Connection, accounts: Collection[str]) -> dict[str, str]:
    """Names each account by its slug, which is marked as deleted once another agent has it."""
    slugs = {account: slug_of(account) for account in accounts}
    now = accounts_of(db, slugs.values())
    return {
        account: slug if now.get(slug, account) == account else as_deleted(slug)
        for account, slug in slugs.items()
    }


def accounts_named(db: sa.Connection, name: str) -> list[str]:
    """Finds the accounts that `names_of` gives this name."""
    slug = name.removesuffix(_DELETED)
    if own := accounts_of(db, [name]).get(name):
        return [own]
    return list(db.scalars(sa.select(deleted_agents.c.account).filter_by(slug=slug))) or [name]


def accounts_among(
    db: sa.Connection, reached: Iterable[str] | None, name: str | None = None
) -> set[str] | None:
    """Returns the accounts of the agents that a caller reaches, with a name if one is given.

    None is all of them. Only a caller that reaches every agent reaches the deleted ones.
    """
    named = set(accounts_named(db, name)) if name else None
    if reached is None:
        return named
    own = set(accounts_of(db, reached).values())
    return own if named is None else own & named


def booked_to(column: sa.ColumnElement[str], accounts: set[str] | None) -> sa.ColumnElement[bool]:
    return sa.true() if accounts is None else column.in_(accounts)
