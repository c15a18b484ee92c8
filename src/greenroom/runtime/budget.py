"""What a run may spend. A budget is asked before each model call, and told what it cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from greenroom.amounts import exact_money, money
from greenroom.models.model import BudgetError
from greenroom.models.usage import Usage


class Budget(Protocol):
    async def approve(self, model: str, priced: bool) -> list[str]:
        """Returns what is worth a warning. Raises `BudgetError` when the call must not be made."""

    def charge(self, cost_usd: float | None) -> None: ...

    async def delegate(self, agent: str, resumed: bool) -> "Budget":
        """Returns a subagent's. Raises `GreenroomError` when that agent may not be asked now.

        One that is `resumed` was asked before its run was paused, and is not counted again.
        """


class CostLimitReached(BudgetError):
    """The run ends at a limit, with the work that it has done so far."""


@dataclass(frozen=True)
class CostLimit:
    """Ends a run that has spent `usd`, or, when a price is unknown, used `tokens`."""

    spent: Callable[[], Usage]
    usd: float
    tokens: int | None = None  # without it, an unknown price ends the run
    within: Budget | None = None

    async def approve(self, model: str, priced: bool) -> list[str]:
        spent = self.spent()
        if spent.cost_usd is not None and spent.cost_usd >= self.usd:
            raise CostLimitReached(
                f"the cost limit of {exact_money(self.usd)} was reached "
                f"({money(spent.cost_usd)} spent)"
            )
        if self.tokens is None and (spent.cost_usd is None or not priced):
            raise CostLimitReached("a model's price is unknown, so --max-cost cannot be kept")
        if spent.cost_usd is None and spent.total_tokens >= (self.tokens or 0):
            raise CostLimitReached(
                f"the limit of {self.tokens:,} tokens for a model with no known price was reached"
            )
        return await self.within.approve(model, priced) if self.within else []

    def charge(self, cost_usd: float | None) -> None:
        if self.within:
            self.within.charge(cost_usd)

    async def delegate(self, agent: str, resumed: bool) -> Budget:
        return replace(self, within=self.within and await self.within.delegate(agent, resumed))
