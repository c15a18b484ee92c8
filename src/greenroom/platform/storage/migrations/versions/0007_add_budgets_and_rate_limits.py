"""Add budgets and rate limits."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "budgets",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("scope_type", types.Text(), nullable=False),
        sa.Column("scope", types.Text(), nullable=False),
        sa.Column("window", types.Text(), nullable=False),
        sa.Column("amount_usd", sa.Double(), nullable=False),
        sa.Column("hard_stop", sa.Boolean(), nullable=False),
        sa.Column("refuse_unpriced", sa.Boolean(), nullable=False),
        sa.Column("announced", types.Time(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_budgets")),
        sa.UniqueConstraint(
            "scope_type", "scope", "window", name=op.f("uq_budgets_scope_type_scope_window")
        ),
    )
    op.create_table(
        "rate_limits",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("scope_type", types.Text(), nullable=False),
        sa.Column("scope", types.Text(), nullable=False),
        sa.Column("window", types.Text(), nullable=False),
        sa.Column("requests", sa.Integer(), nullable=False),
        sa.Column("since", types.Time(), nullable=False),
        sa.Column("used", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_rate_limits")),
        sa.UniqueConstraint(
            "scope_type", "scope", "window", name=op.f("uq_rate_limits_scope_type_scope_window")
        ),
    )
    op.create_table(
        "spending",
        sa.Column("scope_type", types.Text(), nullable=False),
        sa.Column("scope", types.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("writer", types.Text(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("unpriced_calls", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("scope_type", "scope", "day", "writer", name=op.f("pk_spending")),
    )
