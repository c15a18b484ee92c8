"""The budgets and rate limits in force, as a call looks them up."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from greenroom.platform.spending.scopes import BudgetWindow, RateWindow, Scope
from greenroom.platform.storage.tables import budgets, rate_limits


@dataclass(frozen=True, slots=True)
class BudgetRule:
    id: str
    scope: Scope
    window: BudgetWindow
    amount_usd: float
    hard_stop: bool
    refuse_unpriced: bool

    def __str__(self) -> str:
        """With no amount, as any caller may read it."""
        return f"{'daily' if self.window == 'day' else 'monthly'} budget of {self.scope}"


@dataclass(frozen=True, slots=True)
class RateRule:
    id: str
    scope: Scope
    window: RateWindow
    requests: int

    def __str__(self) -> str:
        return f"rate limit of {self.scope} ({self.requests} per {self.window})"


@dataclass(frozen=True, slots=True)
class Rules:
    budgets: dict[Scope, list[BudgetRule]] = field(default_factory=dict)
    rates: dict[Scope, list[RateRule]] = field(default_factory=dict)


def load_rules(db: sa.Connection) -> Rules:
    rules = Rules()
    for row in db.execute(budgets.select()):
        scope = Scope(row.scope_type, row.scope)
        rules.budgets.setdefault(scope, []).append(
            BudgetRule(
                row.id, scope, row.window, row.amount_usd, row.hard_stop, row.refuse_unpriced
            )
        )
    for row in db.execute(rate_limits.select()):
        scope = Scope(row.scope_type, row.scope)
        rules.rates.setdefault(scope, []).append(RateRule(row.id, scope, row.window, row.requests))
    return rules
