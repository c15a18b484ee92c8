"""Setting budgets, and seeing how much of each is spent."""

from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import NUMERIC, host_of
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.operations import Actor, Tx, changes, reads
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.shapes import Deleted, Page, some_of
from greenroom.platform.metering.ledger import spending_of
from greenroom.platform.metering.rules import BudgetWindow, Scope, span
from greenroom.platform.registry.bundles import load_bundle
from greenroom.platform.spending import limits
from greenroom.platform.storage.agent_ids import ids_of
from greenroom.platform.storage.tables import TEAM, agents, budgets, canaries, deployments, keys

MOST_DEPLOYMENTS = 500  # the latest are looked at. Calls to any other are still shown as unpriced.


class NewBudget(limits.NewLimit):
    amount_usd: Annotated[float, Field(ge=0, le=1e9), NUMERIC]
    window: BudgetWindow = Field(default="month", description="Of the calendar, in UTC.")
    hard_stop: bool = Field(default=True, description="False only warns.")
    refuse_unpriced: bool = Field(
        default=False, description="Refuses a model with no known price, which it cannot count."
    )


class Budget(limits.Limit):
    amount_usd: float
    window: BudgetWindow
    hard_stop: bool
    refuse_unpriced: bool
    spent_usd: float
    unpriced_calls: int = Field(description="Model calls that `spent_usd` leaves out.")
    state: Literal["ok", "over", "stopped"]
    renews_at: datetime


async def set_budget(actor: Actor, new: NewBudget) -> Budget:
    """Sets a budget. A scope has one for each window, so this replaces the one that is there."""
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
    return [_view(tx, row) for row in tx.db.execute(page.of(limits.listing(budgets))).all()]


@reads("admin")
def require_free(tx: Tx, new: NewBudget) -> None:
    limits.require_free(tx, budgets, "budget", new)


@changes("admin")
def delete_budget(tx: Tx, id: str) -> Deleted:
    return limits.delete(tx, budgets, "budget", id, NewBudget)


@changes("admin", after_metering=True)
def _save(tx: Tx, new: NewBudget) -> Budget:
    budget = _view(tx, limits.save(tx, budgets, "budget", new))
    if budget.state == "ok":  # Spending it again is news again.
        tx.db.execute(budgets.update().filter_by(id=budget.id).values(announced=None))
    return budget


def _view(tx: Tx, row: sa.Row[Any]) -> Budget:
    now = tx.platform.config.clock()
    agent_ids = ids_of(tx.db, [row.scope]) if row.scope_type == "agent" else {}
    scope = Scope(row.scope_type, agent_ids.get(row.scope, row.scope))
    spent = spending_of(tx.db, scope, now.date())[row.window]
    when_spent = "stopped" if row.hard_stop else "over"
    use = {
        "spent_usd": round(spent.cost_usd, 9),
        "unpriced_calls": spent.unpriced_calls,
        "state": when_spent if spent.reaches(row.amount_usd) else "ok",
        "renews_at": span(row.window, now)[1],
    }
    return Budget.model_validate({**row._mapping, **use})


async def unpriced_in(platform: Platform, scope: Scope) -> list[str]:
    """Lists the deployed models of a scope that have no known price."""
    client, found = platform.runner.services.models.client, set()
    for bundle, env in await platform.database.read(lambda db: _deployed(db, scope)):
        for each in bundle.walk():
            for connection, model in each.models(env):
                if await client.price(connection, model) is None:
                    found.add(f"{connection.name}/{model}")
            if each.spec.remote and (remote := each.spec.remote.at(env)).prices is None:
                found.add(f"remote/{host_of(remote.url)}")
    return sorted(found)


def _deployed(db: sa.Connection, scope: Scope) -> list[tuple[Bundle, Env]]:
    names = "agent", "bundle", "mock", "deployed_at"
    trying = sa.select(*canaries.c[names], sa.literal("prod")).filter_by(status="running")
    row = sa.select(*deployments.c[names], deployments.c.env).union_all(trying).subquery().c
    query = sa.select(row.agent, row.bundle, row.env).where(~row.mock)
    if scope.type == "agent":
        query = query.where(row.agent == scope.name)
    elif scope.type == "team":
        query = query.where(row.agent.in_(sa.select(agents.c.slug).where(scope.name == TEAM)))
    elif slugs := db.scalar(sa.select(keys.c.agents).filter_by(id=scope.name)):
        query = query.where(row.agent.in_(slugs))
    latest = db.execute(query.order_by(row.deployed_at.desc()).limit(MOST_DEPLOYMENTS)).all()
    return [(load_bundle(db, slug, hash)[0], env) for slug, hash, env in latest]
