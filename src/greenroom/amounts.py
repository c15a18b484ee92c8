"""Amounts of money as people read them. An unknown price is never shown as nothing."""

COST_UNKNOWN = "cost unknown"  # for a line that does not say that the figure is a cost


def money(cost: float | None, unpriced: int = 0, *, unknown: str = "unpriced") -> str:
    """Shows what was spent. `unpriced` counts the calls that it leaves out."""
    if cost is None or (unpriced and not cost):
        return unknown
    if cost >= 0.1:
        known = f"${cost:,.2f}"
    else:  # with two digits that count, however small it is
        known = f"${cost:.4f}" if cost >= 0.001 else _in_full(f"{cost:.2g}")
    return f"{known} + unpriced" if unpriced else known


def exact_money(amount: float) -> str:
    """Shows an amount that a person has set, with every digit that they gave."""
    return f"${amount:,.2f}" if round(amount, 2) == amount else _in_full(repr(amount))


def _in_full(number: str) -> str:
    """Writes `6e-05` with no exponent."""
    from decimal import Decimal  # here, since a one-shot run shows no amount

    return f"${Decimal(number):,f}"
