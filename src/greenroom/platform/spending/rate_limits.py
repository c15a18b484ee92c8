"""Setting rate limits, and seeing how much of each is used."""

from datetime import datetime
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.fields import NUMERIC
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Deleted, Page
from greenroom.platform.metering.rules import RateWindow, span
from greenroom.platform.spending import limits
from greenroom.platform.storage.tables import rate_limits


class NewRateLimit(limits.NewLimit):
    requests: Annotated[int, Field(ge=1, le=10**9), NUMERIC]
    window: RateWindow = Field(default="minute", description="Of the clock, in UTC.")
    per_user: bool = False
    """Gives each end user this many. A key's requests with no believed user count as one user's."""


class RateLimit(limits.Limit):
    requests: int
    window: RateWindow
    per_user: bool
    used: int = Field(
        description="Requests let through in the present window or, with `per_user`, their users."
    )
    renews_at: datetime


@changes("admin")
def set_rate_limit(tx: Tx, new: NewRateLimit) -> RateLimit:
    """Sets a rate limit, or replaces the one with the same scope, window and `per_user`."""
    since, _ = span(new.window, tx.platform.config.clock())
    return _view(tx, limits.save(tx, rate_limits, "rate_limit", new, since=since, used=0))


@reads("admin")
def list_rate_limits(tx: Tx, page: Page) -> list[RateLimit]:
    return [_view(tx, row) for row in tx.db.execute(page.of(limits.listing(rate_limits)))]


@reads("admin")
def require_free(tx: Tx, new: NewRateLimit) -> None:
    limits.require_free(tx, rate_limits, "rate_limit", new)


@changes("admin")
def delete_rate_limit(tx: Tx, id: str) -> Deleted:
    return limits.delete(tx, rate_limits, "rate_limit", id, NewRateLimit)


def _view(tx: Tx, row: sa.Row[Any]) -> RateLimit:
    start, end = span(row.window, tx.platform.config.clock())
    use = {"used": row.used if row.since >= start else 0, "renews_at": end}
    return RateLimit.model_validate({**row._mapping, **use})
