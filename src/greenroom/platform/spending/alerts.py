"""Says that a budget is spent: once in each window, whichever process notices."""

import logging
from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from greenroom.platform.spending.ledger import tallies
from greenroom.platform.spending.rules import BudgetRule
from greenroom.platform.spending.scopes import span
from greenroom.platform.storage.tables import audit, budgets

log = logging.getLogger(__name__)


def announce_spent(db: sa.Connection, rules: Iterable[BudgetRule], now: datetime) -> None:
    for rule in sorted(rules, key=lambda rule: rule.id):  # the order in which rows are locked
        spent = tallies(db, rule.scope, now.date())[rule.window]
        if spent.reaches(rule.amount_usd) and _is_news(db, rule, now):
            detail = {
                "id": rule.id,
                "window": rule.window,
                "amount_usd": rule.amount_usd,
                "spent_usd": round(spent.cost_usd, 9),
                "hard_stop": rule.hard_stop,
            }
            entry = {"action": "budget.spent", "target": rule.scope.target, "detail": detail}
            db.execute(audit.insert().values(**entry, at=now, actor="greenroom", key_id=""))
            log.warning("The %s is spent.", rule, extra={"budget": detail})


def _is_news(db: sa.Connection, rule: BudgetRule, now: datetime) -> bool:
    start, _ = span(rule.window, now)
    untold = sa.or_(budgets.c.announced.is_(None), budgets.c.announced < start)
    mark = budgets.update().filter_by(id=rule.id, amount_usd=rule.amount_usd).where(untold)
    return bool(db.execute(mark.values(announced=start)).rowcount)
