"""The reviewer's side of a promotion that waits: what they see, and their answer."""

import sqlalchemy as sa
from pydantic import Field

from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Conflict, Forbidden, NotFound
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.releases.differences import Difference, differences, may_read
from greenroom.platform.releases.gate import Review, review_against
from greenroom.platform.releases.second_person import (
    Guarded,
    Promotion,
    Status,
    guarded_in,
    request_like,
    shown,
)
from greenroom.platform.runs.approvals import Decision
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.tables import promotions


class PromotionFilter(Page):
    agent: str | None = None
    status: Status = "pending"


class PromotionReview(Promotion):
    gate: Review = Field(description="The evidence, and the change in cases and rights.")
    differences: list[Difference]
    declined: list[Promotion] = Field(description="The earlier requests for this bundle.")


@reads("any")
def list_promotions(tx: Tx, wanted: PromotionFilter) -> list[Promotion]:
    """Lists the promotions that wait for a second person, or have another status, oldest first."""
    query = promotions.select().where(*wanted.matching(promotions)).order_by(promotions.c.number)
    rows = tx.db.execute(wanted.of(query.where(_all_readable(tx)))).all()
    return [shown(tx, row) for row in rows]


def _all_readable(tx: Tx) -> sa.ColumnElement[bool]:
    """Says in SQL what `_may_see` says of one row."""
    viewed, approved = tx.caller.reached("view"), tx.caller.reached("approve")
    if viewed is None or approved is None:
        return sa.true()
    is_sqlite = tx.db.dialect.name == "sqlite"
    each = sa.func.json_each if is_sqlite else sa.func.json_array_elements_text
    slugs = each(promotions.c.agents).table_valued("value")
    return ~sa.exists().select_from(slugs).where(slugs.c.value.not_in(viewed | approved))


@reads("any")
def get_promotion(tx: Tx, id: str) -> PromotionReview:
    """Shows a promotion with its diff, its change in rights and cases, and its evidence.

    It takes `view` or `approve`, on the agent and its subagents.
    """
    row = _find(tx, id)
    promotion, bundle = shown(tx, row), load_bundle(tx.db, row.agent, row.bundle)[0]
    against = load_bundle(tx.db, row.agent, row.against_bundle)[0] if row.against_bundle else None
    declined = promotions.select().filter_by(agent=row.agent, bundle=row.bundle, status="denied")
    earlier = declined.where(promotions.c.number < row.number).order_by(promotions.c.number)
    return PromotionReview(
        **dict(promotion),
        gate=review_against(tx, against, bundle),
        differences=differences(tx, against, bundle, as_reviewer=promotion.may_answer),
        declined=[shown(tx, each) for each in tx.db.execute(earlier).all()],
    )


@changes("approve")
def answer_promotion(tx: Tx, id: str, answer: Decision) -> Promotion:
    """Approves or declines one bundle, and deploys nothing. No author may approve."""
    row = _find(tx, id)
    tx.caller.require_agents(row.agents)
    if row.status != "pending":
        fate = f"{row.answered_by} has {row.status} it." if row.answered_by else row.reason
        raise Conflict(f"This promotion can no longer be answered. {fate}")
    if answer.decision == "deny":
        return _settle(tx, row, answer)
    if shown(tx, row).is_author:
        raise Forbidden(
            "You asked for this promotion or made some of its edits, so someone else must approve "
            "it. If nobody else can, an admin gives another person the approve role."
        )
    guarded = list(guarded_in(tx, load_bundle(tx.db, row.agent, row.bundle)[0]))
    lead = next((each for each in guarded if each.bundle.slug == row.agent), None)
    for each in guarded:
        if lead and lead.shows(each) and each.status != "allowed":
            _approve_along(tx, row, each, answer)
    return _settle(tx, row, answer)


def _approve_along(tx: Tx, lead: Row, subagent: Guarded, answer: Decision) -> None:
    """Approves a subagent with its lead, unless the reviewer has asked for it by itself."""
    asked = subagent.asked
    if asked is None or asked.status != "pending":
        asked = request_like(tx, lead, subagent)
    if not shown(tx, asked).is_author:
        _settle(tx, asked, answer)


def _settle(tx: Tx, row: Row, answer: Decision) -> Promotion:
    settled = promotions.update().filter_by(id=row.id).returning(promotions)
    status = "allowed" if answer.decision == "allow" else "denied"
    how = {"answered_by": tx.caller.name, "answered_at": tx.now, "reason": answer.reason}
    what = {"version": row.version, "bundle": row.bundle, "reason": answer.reason}
    tx.audit(f"promotion.{answer.decision}", row.agent, promotion=row.id, **what)
    return shown(tx, tx.db.execute(settled.values(status=status, **how)).one())


def _find(tx: Tx, id: str) -> Row:
    row = tx.db.execute(promotions.select().filter_by(id=id)).first()
    if row is None or not _may_see(tx, row):
        raise NotFound("There is no promotion with this id.")
    return row


def _may_see(tx: Tx, row: Row) -> bool:
    return all(may_read(tx, slug) for slug in row.agents)
