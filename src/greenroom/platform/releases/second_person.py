"""Holds a promotion back until a second person has approved it, where a rule says so.

An approval is of one bundle in place of one other. It deploys nothing, and does not open the gate.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.problems import Cause
from greenroom.agents.spec.bundle import Bundle
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.shapes import View
from greenroom.platform.errors import Conflict
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.registry.edits import Author, author_id, authors_since
from greenroom.platform.releases.gate import review
from greenroom.platform.releases.impact import impact_of
from greenroom.platform.releases.promotion_rules import When, rules_of
from greenroom.platform.releases.since_production import last_released, released_as
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.tables import promotions

ID_PREFIX = "promotion_"

Status = Literal["pending", "allowed", "denied", "withdrawn"]


class Promotion(View):
    """A request that a second person approve a bundle for production."""

    id: str
    agent: str
    version: int
    bundle: str
    against_bundle: str | None = Field(description="The last that production ran.")
    agents: list[str] = Field(description="The agent and its subagents.")
    why: str = Field(description="Why it needs a second person.")
    authors: list[Author] = Field(description="They include whoever asked, and cannot approve.")
    note: str
    status: Status
    asked_by: str
    created_at: datetime
    answered_by: str | None
    answered_at: datetime | None
    reason: str = Field(description="For the answer, or why it was withdrawn.")
    url: str = Field(description="Its page in the console.")
    may_answer: bool = Field(description="Whether this caller has the role to answer it.")
    is_author: bool = Field(description="Whether this caller is one, and so may only deny it.")


class Unapproved(Conflict):
    """Ends a promotion's transaction, so that `ask_for_approval` can have one of its own."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(f"'{bundle.slug}' needs a second person's approval for production.")
        self.bundle = bundle


class PromotionWaiting(Conflict):
    """Refuses a promotion for now, and names the approvals that it waits for."""

    def __init__(self, waiting: list[Promotion]) -> None:
        lines = [
            f"'{each.agent}' v{each.version} passed its tests, and waits for a second person. "
            f"{each.why} Someone with the approve role, other than "
            f"{' and '.join(author.name for author in each.authors)}, reviews it at {each.url} "
            f"or with `greenroom approvals show {each.id}`."
            for each in waiting
        ]
        lines.append("Production is unchanged. Once it is approved, promote or ship it again.")
        super().__init__("\n".join(lines))
        self.waiting = waiting


@dataclass(frozen=True)
class Guarded:
    """A bundle that production takes only with an approval."""

    bundle: Bundle
    against: Bundle | None
    why: str
    asked: Row | None  # the latest request for it

    @property
    def status(self) -> Status | None:
        return self.asked.status if self.asked else None

    def shows(self, other: "Guarded") -> bool:
        """Says whether its reviewer sees all of a subagent's change, and so approves that too."""
        slug = other.bundle.slug
        return (
            slug != self.bundle.slug
            and _hash_in(self.bundle, slug) is not None
            and _hash_in(self.against, slug) == _hash_in(other.against, slug)
            and other.status != "denied"
        )


def require_approval(tx: Tx, bundle: Bundle) -> None:
    """Refuses a bundle, if a rule guards it or one of its subagents and no approval lifts that."""
    lacking = any(each.status != "allowed" for each in guarded_in(tx, bundle))
    if lacking and not released_as(tx.db, bundle):  # Production has then run its subagents too.
        raise Unapproved(bundle)


def guarded_in(tx: Tx, bundle: Bundle) -> Iterator[Guarded]:
    """Yields the members of a bundle that need an approval, each before its subagents."""
    members = bundle.walk()
    rules = rules_of(tx.db, [member.slug for member in members])
    for member in reversed(members):
        # What production has run could as well be restored, which never waits.
        if member.slug not in rules or released_as(tx.db, member):
            continue
        released = last_released(tx.db, member.slug)
        against = released[0] if released else None
        if why := _why(tx, rules[member.slug], against, member):
            same = {"bundle": member.hash, "against_bundle": against and against.hash}
            asked = promotions.select().filter_by(agent=member.slug, **same)
            latest = tx.db.execute(asked.order_by(promotions.c.number.desc()).limit(1)).first()
            yield Guarded(member, against, why, latest)


def to_review(tx: Tx, bundle: Bundle) -> list[Guarded]:
    """Lists what lacks an approval, without the subagents that a lead's review will show."""
    found: list[Guarded] = []
    for each in guarded_in(tx, bundle):
        if each.status != "allowed" and not any(lead.shows(each) for lead in found):
            found.append(each)
    return found


@changes("release")
def ask_for_approval(tx: Tx, bundle: Bundle, note: str) -> list[Promotion]:
    """Returns the requests that a bundle waits for, and makes those that are missing."""
    review(tx, bundle).require_open()
    waiting, note = [], note.strip()
    for each in to_review(tx, bundle):
        row = each.asked
        if row and row.status == "denied" and not _is_new(note, row):
            declined = f"{row.answered_by} declined '{row.agent}' v{row.version}"
            declined += f": {row.reason.rstrip('.')}" if row.reason else ""
            fix = "Change it, or ask again with a new `--note` for the reviewer."
            raise Conflict(f"{declined}. {fix}", cause=Cause("promotion_declined", declined))
        if row is None or row.status != "pending":
            row = _open_request(tx, each, note)
        elif _is_new(note, row):
            row = _add_note(tx, row, note)
        waiting.append(shown(tx, row))
    if not waiting:
        raise Conflict(f"'{bundle.slug}' was approved just now. Promote or ship it again.")
    return waiting


def _is_new(note: str, row: Row) -> bool:
    """Says whether a request lacks this note. It has each on a line, all but the first by name."""
    return bool(note) and not re.search(f"(^|: ){re.escape(note)}$", row.note, re.MULTILINE)


def _open_request(tx: Tx, guarded: Guarded, note: str) -> Row:
    """Makes a request in place of the agent's pending one."""
    bundle, against = guarded.bundle, guarded.against
    version = load_bundle(tx.db, bundle.slug, bundle.hash)[1]
    _withdraw(tx, bundle.slug, f"Version {version} was put up for approval in its place.")
    authors = authors_since(tx.db, against, bundle)
    if author_id(tx.caller) not in (author.id for author in authors):
        authors.append(Author(id=author_id(tx.caller), name=tx.caller.name, edits=[]))
    stored = [author.model_dump() for author in authors]
    row = _insert(tx, guarded, authors=stored, note=note, asked_by=tx.caller.name)
    what = {"version": version, "bundle": bundle.hash, "why": guarded.why, "note": note}
    tx.audit("promotion.ask", bundle.slug, promotion=row.id, authors=stored, **what)
    return row


def _add_note(tx: Tx, row: Row, note: str) -> Row:
    tx.audit("promotion.note", row.agent, promotion=row.id, note=note)
    noted = promotions.update().filter_by(id=row.id).returning(promotions)
    return tx.db.execute(noted.values(note=f"{row.note}\n{tx.caller.name}: {note}".strip())).one()


def request_like(tx: Tx, lead: Row, subagent: Guarded) -> Row:
    """Makes the request of a subagent that is approved with its lead."""
    note = f"As a subagent of '{lead.agent}' v{lead.version}."
    return _insert(tx, subagent, authors=lead.authors, note=note, asked_by=lead.asked_by)


def _insert(tx: Tx, guarded: Guarded, **columns: Any) -> Row:
    bundle, against = guarded.bundle, guarded.against
    new = promotions.insert().values(
        id=ID_PREFIX + secrets.token_hex(8),
        agent=bundle.slug,
        version=load_bundle(tx.db, bundle.slug, bundle.hash)[1],
        bundle=bundle.hash,
        against_bundle=against and against.hash,
        agents=[member.slug for member in bundle.walk()],
        why=guarded.why,
        status="pending",
        created_at=tx.now,
        reason="",
        **columns,
    )
    return tx.db.execute(new.returning(promotions)).one()


def withdraw_outdated(tx: Tx, released: Bundle, version: int) -> None:
    """Withdraws a request that compares with something else than production now runs."""
    outdated = promotions.c.against_bundle.is_distinct_from(released.hash)
    _withdraw(tx, released.slug, f"Production was given version {version}.", outdated)


def shown(tx: Tx, row: Row) -> Promotion:
    more: dict[str, Any] = {
        "url": f"{tx.origin}/approvals/{row.id}",
        "may_answer": all(tx.caller.has("approve", slug) for slug in row.agents),
        "is_author": any(author["id"] == author_id(tx.caller) for author in row.authors),
    }
    return Promotion.model_validate({**row._mapping, **more})


def _withdraw(tx: Tx, slug: str, reason: str, *only: sa.ColumnElement[bool]) -> None:
    pending = promotions.update().filter_by(agent=slug, status="pending").where(*only)
    ended = pending.values(status="withdrawn", answered_at=tx.now, reason=reason)
    for id in tx.db.scalars(ended.returning(promotions.c.id)).all():
        tx.audit("promotion.withdraw", slug, promotion=id, reason=reason)


def _why(tx: Tx, rule: When, against: Bundle | None, bundle: Bundle) -> str:
    if against is None:  # as also after the agent was deleted and made again
        return "It is its first release."
    if risks := impact_of(tx, against, bundle).risks():
        return f"It {', '.join(risks[:-1])}{' and ' * (len(risks) > 1)}{risks[-1]}."
    return "Its rule asks for one every time." if rule == "always" else ""


def _hash_in(bundle: Bundle | None, slug: str) -> str | None:
    return (
        next((each.hash for each in bundle.walk() if each.slug == slug), None) if bundle else None
    )
