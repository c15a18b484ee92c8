"""Add end users."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    # Not in batches, for which SQLite would copy each table, and `notes` would lose its triggers.
    named = sa.text('"user" IS NOT NULL')
    for table, then in (
        ("event_logs", []),
        ("jobs", []),
        ("notes", ["space"]),
        ("runs", ["started_at"]),
    ):
        op.add_column(table, sa.Column("user", types.Text(), nullable=True))
        name = op.f("_".join(["ix", table, "user", *then]))
        op.create_index(name, table, ["user", *then], sqlite_where=named, postgresql_where=named)
    for table, flag in (
        ("api_keys", "names_users"),
        ("jobs", "user_believed"),
        ("runs", "user_believed"),
        ("rate_limits", "per_user"),
    ):
        op.add_column(
            table, sa.Column(flag, sa.Boolean(), server_default=sa.false(), nullable=False)
        )

    with op.batch_alter_table("rate_limits") as batch_op:
        batch_op.drop_constraint(op.f("uq_rate_limits_scope_type_scope_window"), type_="unique")
        batch_op.create_unique_constraint(
            op.f("uq_rate_limits_scope_type_scope_window_per_user"),
            ["scope_type", "scope", "window", "per_user"],
        )
    op.create_table(
        "user_rates",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("who", types.Text(), nullable=False),
        sa.Column("since", types.Time(), nullable=False),
        sa.Column("used", sa.Integer(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["id"], ["rate_limits.id"], name=op.f("fk_user_rates_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", "who", name=op.f("pk_user_rates")),
    )
    op.create_index(op.f("ix_user_rates_expires_at"), "user_rates", ["expires_at"])
