"""The tokens that a remote agent reports, and what they cost."""

from dataclasses import replace
from typing import Any

from greenroom.agents.spec.kinds import Prices
from greenroom.models.prices import Price
from greenroom.models.usage import Usage
from greenroom.models.wires.wire import MOST_TOKENS

EVENT_NAMES = ("usage", "hangar.usage")

# In the order of `Usage`'s fields, without case or underscores.
_SPELLINGS = (
    ("inputtokens", "prompttokens", "tokensin"),
    ("outputtokens", "completiontokens", "tokensout"),
    ("cachedinputtokens",),
    ("cachewriteinputtokens",),
)


def read_usage(reported: Any) -> Usage | None:
    """Takes one set of counts, or a list with one for each model."""
    total = Usage()
    for entry in reported if isinstance(reported, list) else [reported]:
        if isinstance(entry, dict):
            counts = {
                key.replace("_", "").lower(): int(value)
                for key, value in entry.items()
                if type(value) in (int, float) and 0 <= value <= MOST_TOKENS
            }
            total += Usage(*(max(counts.get(key, 0) for key in keys) for keys in _SPELLINGS))
    return total if total.total_tokens else None


def priced(usage: Usage | None, prices: Prices | None) -> Usage:
    """Adds the cost. Without counts or prices it is unknown, which is not the same as free."""
    if usage is None or prices is None:
        return replace(usage or Usage(), cost_usd=None)
    return replace(usage, cost_usd=Price(prices.input_per_mtok, prices.output_per_mtok).cost(usage))
