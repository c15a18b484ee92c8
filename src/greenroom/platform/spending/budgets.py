"""Setting budgets, and seeing how much of each is spent."""

from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.fields import NUMERIC
from greenroom.platform.operations import Actor, Tx, changes, reads
from greenroom.platform.shapes import Deleted, Page, some_of
from greenroom.platform.spending import subjects
from greenroom.platform.spending.ledger import tallies
from greenroom.platform.spending.scopes import BudgetWindow, Scope, span
from greenroom.platform.spending.unpriced import unpriced_in
from greenroom.platform.storage.tables import budgets


class NewBudget(subjects.NewLimit):
    amount_usd: Annotated[float, Field(ge=0, le=1e9), NUMERIC]
    window: BudgetWindow = Field(default="month", description="Of the calendar, in UTC.")
    hard_stop: bool = Field(default=True, description="False only warns.")
    refuse_unpriced: bool = Field(
        default=False, description="Refuses a model with no known price, which it cannot count."
    )


class Budget(subjects.Limit):
    amount_usd: float
    window: BudgetWindow
    hard_stop: bool
    refuse_unpriced: bool
    spent_usd: float
    unpriced_calls: int = Field(description="Model calls that `spent_usd` leaves out.")
    state: Literal["ok", "over", "stopped"]
    renews_at: datetime


async def set_budget(actor: Actor, new: NewBudget) -> Budget:
    """A scope has one budget for each window, so this replaces the one that is there."""
    budget = await _save(actor, new)
    if budget.state == "stopped":
        budget.warnings.append("It is already spent, so calls are refused from now on.")
    if models := await unpriced_in(actor.platform, Scope(budget.scope_type, budget.scope)):
        fate = "refuses" if budget.refuse_unpriced else "cannot count"
        budget.warnings.append(
            f"It {fate} these deployed models, which have no known price: {some_of(models)}. "
            "Give their connections a price, 0 for a free one, and deploy their agents again."
        )
    return budget


@reads("admin", after_metering=True)
def list_budgets(tx: Tx, page: Page) -> list[Budget]:
    return [_view(tx, row) for row in tx.db.execute(page.of(subjects.listing(budgets))).all()]


@changes("admin")
def delete_budget(tx: Tx, id: str) -> Deleted:
    return subjects.delete(tx, budgets, "budget", id, NewBudget)


@changes("admin", after_metering=True)
def _save(tx: Tx, new: NewBudget) -> Budget:
    budget = _view(tx, subjects.save(tx, budgets, "budget", new))
    if budget.state == "ok":  # Spending it again is news again.
        tx.db.execute(budgets.update().filter_by(id=budget.id).values(announced=None))
    return budget


def _view(tx: Tx, row: sa.Row[Any]) -> Budget:
    now = tx.platform.config.clock()
    spent = tallies(tx.db, Scope(row.scope_type, row.scope), now.date())[row.window]
    when_spent = "stopped" if row.hard_stop else "over"
    use = {
        "spent_usd": round(spent.cost_usd, 9),
        "unpriced_calls": spent.unpriced_calls,
        "state": when_spent if spent.reaches(row.amount_usd) else "ok",
        "renews_at": span(row.window, now)[1],
    }
    return Budget.model_validate({**row._mapping, **use})
