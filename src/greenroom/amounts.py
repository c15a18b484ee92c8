"""Amounts of money as people read them. An unknown price is never shown as nothing."""

from decimal import Decimal

COST_UNKNOWN = "cost unknown"  # for a line that does not say that the figure is a cost


def money(cost: float | None, unpriced: int = 0, *, unknown: str = "unpriced") -> str:
    """Shows what was spent. `unpriced` counts the calls that it leaves out."""
    if cost is None or (unpriced and not cost):
        return unknown
    if cost >= 0.1:
        known = f"${cost:,.2f}"
    else:  # with two digits that count, however small it is
        known = f"${cost:.4f}" if cost >= 0.001 else f"${Decimal(f'{cost:.2g}'):f}"
    return f"{known} + unpriced" if unpriced else known


def exact_money(amount: float) -> str:
    """Shows an amount that a person has set, with every digit that they gave."""
    return f"${amount:,.2f}" if round(amount, 2) == amount else f"${Decimal(repr(amount)):,f}"
