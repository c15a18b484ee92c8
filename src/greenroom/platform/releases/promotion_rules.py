"""The admin's rules for when a promotion needs a second person. No spec can change them."""

from collections.abc import Collection
from typing import Literal, Self, get_args

import sqlalchemy as sa
from pydantic import model_validator

from greenroom.agents.spec.fields import Name, Slug
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Input, Page, View
from greenroom.platform.errors import Conflict
from greenroom.platform.identity.roles import unknown_team
from greenroom.platform.registry.versions import current
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import TEAM, agents, promotion_rules, releases
from greenroom.platform.storage.teams import known_teams, team_named

When = Literal["never", "risky", "always"]  # from the laxest to the strictest

_rules = promotion_rules.c


class NewRule(Input):
    team: Name | None = None
    agent: Slug | None = None
    when: When
    """`risky` is a promotion that removes or changes cases, or widens rights."""

    @model_validator(mode="after")
    def _has_one_holder(self) -> Self:
        if bool(self.team) == bool(self.agent):
            raise ValueError("A rule is for a team or for an agent. Give one of the two.")
        return self

    def holder(self, db: sa.Connection) -> tuple[str, str]:
        if self.team:
            return "team", team_named(self.team, known_teams(db))
        return "agent", self.agent or ""


class Rule(View):
    team: str | None = None
    agent: str | None = None
    when: When


class SavedRule(Rule):
    warnings: list[str]


@changes("admin")
def put_promotion_rule(tx: Tx, new: NewRule) -> SavedRule:
    """Sets when a team's or an agent's promotions need a second person. The stricter one holds."""
    holder_type, holder = new.holder(tx.db)
    if new.agent and _stored(tx.db, holder_type, holder) == "never":
        current(tx, new.agent)  # which refuses a misspelt name
    _store(tx, holder_type, holder, new.when)
    warnings = []
    if new.agent and (holding := rules_of(tx.db, [new.agent]).get(new.agent, new.when)) != new.when:
        warnings.append(f"The rule of its team is '{holding}', and that still holds.")
    if new.team and new.when != "never":
        warnings += unknown_team(tx.db, holder)
    return SavedRule(**{holder_type: holder}, when=new.when, warnings=tx.warn(*warnings))


@reads("admin")
def list_promotion_rules(tx: Tx, page: Page) -> list[Rule]:
    """Lists the rules. Whatever has none has `never`."""
    rows = tx.db.execute(page.of(promotion_rules.select().order_by(*promotion_rules.primary_key)))
    return [Rule.model_validate({row.holder_type: row.holder, "when": row.when}) for row in rows]


@reads("admin")
def require_no_rule(tx: Tx, new: NewRule) -> None:
    holder_type, holder = new.holder(tx.db)
    if (when := _stored(tx.db, holder_type, holder)) != "never":
        raise Conflict(f"A rule for '{holder}' already exists: {when}. Change that one.")


def rules_of(db: sa.Connection, slugs: Collection[str]) -> dict[str, When]:
    """Returns the rule that holds for each of these agents that has one."""
    own = (_rules.holder_type == "agent") & (_rules.holder == agents.c.slug)
    of_team = (_rules.holder_type == "team") & _rules.holder.in_([TEAM])
    query = sa.select(agents.c.slug, _rules.when).join(promotion_rules, own | of_team)
    rows = db.execute(query.where(agents.c.slug.in_(slugs)))
    return dict(sorted(map(tuple, rows), key=lambda row: get_args(When).index(row[1])))


def keep_rule(tx: Tx, slug: str) -> None:
    """Leaves a team's rule on the name of an agent that has had callers, before it is deleted.

    Otherwise an agent of that name could be made outside the team, and take over its address.
    """
    released = sa.select(releases.c.id).filter_by(agent=slug).limit(1)
    if (when := rules_of(tx.db, [slug]).get(slug)) and tx.db.scalar(released):
        _store(tx, "agent", slug, when)


def _stored(db: sa.Connection, holder_type: str, holder: str) -> When:
    query = sa.select(_rules.when).filter_by(holder_type=holder_type, holder=holder)
    return db.scalar(query) or "never"


def _store(tx: Tx, holder_type: str, holder: str, when: When) -> None:
    if (before := _stored(tx.db, holder_type, holder)) == when:
        return
    key = {"holder_type": holder_type, "holder": holder}
    if when == "never":
        tx.db.execute(promotion_rules.delete().filter_by(**key))
    else:
        upsert(tx.db, promotion_rules, [key | {"when": when}])
    tx.audit(
        "promotion_rule.put", holder, of=holder_type, **changed({"when": before}, {"when": when})
    )
