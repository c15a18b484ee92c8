"""Who edited each part of a bundle, and whose edits a promotion takes along."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import dropwhile, takewhile

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.bundle import IDENTITY, Bundle
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import View, same_json, some_of
from greenroom.platform.storage.tables import agents, bundles, edits, keys, releases, versions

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


def author_ids(tx: Tx) -> set[str]:
    """Returns each id under which the caller may have edited, as with a key that had no owner."""
    own = author_id(tx.caller)
    return {own, tx.caller.key_id, *tx.db.scalars(sa.select(keys.c.id).filter_by(owner=own))}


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
    """Lists those whose edits lie between two bundles of an agent, by their first."""
    authors: dict[str, Author] = {}
    taken = sa.or_(sa.false(), *_edits_between(db, before, after))
    for row in db.execute(edits.select().where(taken).order_by(edits.c.number)):
        new = Author(id=row.author, name=row.author_name, edits=[])
        author = authors.setdefault(row.author, new)
        if row.kind in ENTRIES:
            what = f"the {ENTRIES[row.kind][1]} {row.name}"
        else:
            what = f"{row.name} v{row.version}" if row.version else f"the description of {row.name}"
        if what not in author.edits:
            author.edits.append(what)
    return list(authors.values())


def _edits_between(
    db: sa.Connection, before: Bundle | None, after: Bundle
) -> Iterator[sa.ColumnElement[bool]]:
    """A spec's edits are found by their versions. The other parts have none, and go by time."""
    earlier = {member.slug: member for member in before.walk()} if before else {}
    unversioned: dict[str, set[str]] = {kind: set() for kind in ("description", *ENTRIES)}
    for member in after.walk():
        old = earlier.get(member.slug)
        if old and old.hash == member.hash:
            continue
        if taken := _versions_between(db, old, member):
            yield (edits.c.agent == member.slug) & edits.c.version.between(min(taken), max(taken))
        if old and any(getattr(old, key) != getattr(member, key) for key in IDENTITY):
            unversioned["description"].add(member.slug)
        for kind, (field, _) in ENTRIES.items():
            had = getattr(old, field, {})
            unversioned[kind].update(
                n for n, e in getattr(member, field).items() if had.get(n) != e
            )
    since = edits.c.at >= frozen_at(db, before, after.slug)
    for kind, names in unversioned.items():
        if names:
            yield (edits.c.kind == kind) & edits.c.name.in_(names) & since


def _versions_between(db: sa.Connection, old: Bundle | None, new: Bundle) -> list[int]:
    """With no `old`, as for a new subagent, it goes back to the agent's own last release."""
    history = sa.select(versions.c.version, versions.c.spec).filter_by(agent=new.slug)
    if old is None:
        last = (
            sa.select(releases.c.version).filter_by(agent=new.slug).order_by(releases.c.id.desc())
        )
        history = history.where(versions.c.version > (db.scalar(last.limit(1)) or 0))
    was, now = old and old.spec.document(), new.spec.document()
    with db.execute(history.order_by(versions.c.version.desc())) as rows:
        from_new = dropwhile(lambda row: not same_json(row.spec, now), rows)
        return [row.version for row in takewhile(lambda r: not same_json(r.spec, was), from_new)]


def frozen_at(db: sa.Connection, bundle: Bundle | None, slug: str) -> datetime:
    """Says when a bundle of the agent was first stored or, with none, when the agent was made."""
    query = sa.select(agents.c.created_at).filter_by(slug=slug)
    if bundle:
        query = sa.select(bundles.c.created_at).filter_by(agent=slug, hash=bundle.hash)
    time: datetime = db.scalars(query).one()
    return time
