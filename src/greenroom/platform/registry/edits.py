"""Who edited each part of a bundle, and whose edits a promotion takes along."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import takewhile

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.bundle import IDENTITY, Bundle
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import View, same_json, some_of
from greenroom.platform.storage.tables import agents, bundles, edits, releases, versions

# Each kind of catalog entry, with its field in a bundle and what people call it.
ENTRIES = {
    "skills": ("skills", "skill"),
    "mcps": ("mcps", "MCP server"),
    "plugins": ("plugins", "plugin"),
    "llm": ("connections", "connection"),
}


class Author(View):
    id: str = Field(description="A person's or, for a key with no owner, the key's.")
    name: str
    edits: list[str] = Field(description="Such as `faq v4` or `the skill tone`.")

    def __str__(self) -> str:
        return f"{self.name} ({some_of(self.edits)})"


def author_id(caller: Caller) -> str:
    return caller.person.id if caller.person else caller.key_id


def record_edits(tx: Tx, parts: Iterable[tuple[str, str, int | None]]) -> None:
    """Records the caller as an author of parts, each a kind, a name and any version."""
    who = {"author": author_id(tx.caller), "author_name": tx.caller.name, "at": tx.now}
    rows = [
        {"kind": kind, "name": name, "version": version, **who}
        | {"agent": None if kind in ENTRIES else name}
        for kind, name, version in parts
    ]
    if rows:
        tx.db.execute(edits.insert(), rows)


def authors_since(db: sa.Connection, before: Bundle | None, after: Bundle) -> list[Author]:
    """Lists those whose edits lie between two bundles of an agent, by their first.

    A spec's edits are found by their versions. The other parts have none, and go by time.
    """
    earlier = {member.slug: member for member in before.walk()} if before else {}
    pairs = [(earlier.get(member.slug), member) for member in after.walk()]
    pairs = [(old, new) for old, new in pairs if old is None or old.hash != new.hash]
    of_specs = sa.tuple_(edits.c.agent, edits.c.version).in_(list(_versions_between(db, pairs)))
    parts = {part for old, new in pairs for part in _other_parts_changed(old, new)}
    of_others = sa.tuple_(edits.c.kind, edits.c.name).in_(parts)
    taken = of_specs | (of_others & (edits.c.at >= frozen_at(before, after.slug)))
    authors: dict[str, Author] = {}
    for row in db.execute(edits.select().where(taken).order_by(edits.c.number)):
        unseen = Author(id=row.author, name=row.author_name, edits=[])
        author = authors.setdefault(row.author, unseen)
        if row.kind in ENTRIES:
            what = f"the {ENTRIES[row.kind][1]} {row.name}"
        else:
            what = f"{row.name} v{row.version}" if row.version else f"the description of {row.name}"
        if what not in author.edits:
            author.edits.append(what)
    return list(authors.values())


def _other_parts_changed(old: Bundle | None, new: Bundle) -> Iterator[tuple[str, str]]:
    if old is None or any(getattr(old, key) != getattr(new, key) for key in IDENTITY):
        yield "description", new.slug
    for kind, (field, _) in ENTRIES.items():
        had = getattr(old, field, {})
        yield from ((kind, name) for name, e in getattr(new, field).items() if had.get(name) != e)


def _versions_between(
    db: sa.Connection, pairs: list[tuple[Bundle | None, Bundle]]
) -> Iterator[tuple[str, int]]:
    """Goes back from each new spec to the old one or, for a new subagent, to its own release."""
    new_specs = {new.slug: new.spec.document() for _, new in pairs}
    old_specs = {old.slug: old.spec.document() for old, _ in pairs if old}
    own = sa.select(releases.c.version).where(releases.c.agent == versions.c.agent)
    released = sa.func.coalesce(own.order_by(releases.c.id.desc()).limit(1).scalar_subquery(), 0)
    history = sa.select(versions.c.agent, versions.c.version, versions.c.spec).where(
        versions.c.agent.in_(new_specs),
        versions.c.agent.in_(old_specs) | (versions.c.version > released),
    )
    begun, left = set[str](), set(new_specs)
    with db.execute(history.order_by(versions.c.version.desc())) as rows:
        for slug, version, spec in takewhile(lambda _: left, rows):
            if slug in left and (slug in begun or same_json(spec, new_specs[slug])):
                begun.add(slug)
                if same_json(spec, old_specs.get(slug)):
                    left.remove(slug)
                else:
                    yield slug, version


def frozen_at(bundle: Bundle | None, slug: str) -> sa.ScalarSelect[datetime]:
    """Finds when a bundle of the agent was first stored or, with none, when the agent was made."""
    query = sa.select(agents.c.created_at).filter_by(slug=slug)
    if bundle:
        query = sa.select(bundles.c.created_at).filter_by(agent=slug, hash=bundle.hash)
    return query.scalar_subquery()
