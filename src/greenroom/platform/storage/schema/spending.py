"""The tables of budgets and rate limits, and of what has been used of them."""

import sqlalchemy as sa

from greenroom.platform.storage.schema.columns import column, deadline, metadata
from greenroom.platform.storage.types import Text, Time

budgets = sa.Table(
    "budgets",
    metadata,
    column("id", Text, primary_key=True),
    column("scope_type", Text),
    column("scope", Text),
    column("window", Text),
    column("amount_usd", sa.Double),
    column("hard_stop", sa.Boolean),
    column("refuse_unpriced", sa.Boolean),
    column("announced", Time, nullable=True),  # the start of the last window that was spent
    sa.UniqueConstraint("scope_type", "scope", "window"),
)

rate_limits = sa.Table(
    "rate_limits",
    metadata,
    column("id", Text, primary_key=True),
    column("scope_type", Text),
    column("scope", Text),
    column("window", Text),
    column("requests", sa.Integer),
    column("since", Time),  # the start of the window that `used` counts
    column("used", sa.Integer),  # requests or, with `per_user`, users
    column("per_user", sa.Boolean, server_default=sa.false()),
    sa.UniqueConstraint("scope_type", "scope", "window", "per_user"),
)

# What each end user has used of a rate limit with `per_user`. A row goes after its window.
user_rates = sa.Table(
    "user_rates",
    metadata,
    column("id", Text, sa.ForeignKey("rate_limits.id", ondelete="CASCADE"), primary_key=True),
    column("who", Text, primary_key=True),  # a digest
    column("since", Time),
    column("used", sa.Integer),
    deadline(),
)

# One process's running total for a scope and a day, whether it has a budget or not.
spending = sa.Table(
    "spending",
    metadata,
    column("scope_type", Text, primary_key=True),
    column("scope", Text, primary_key=True),
    column("day", sa.Date, primary_key=True),
    column("writer", Text, primary_key=True),
    column("cost_usd", sa.Double),
    column("unpriced_calls", sa.BigInteger),
)
