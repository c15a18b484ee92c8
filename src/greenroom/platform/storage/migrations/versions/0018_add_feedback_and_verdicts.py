"""Add feedback and verdicts."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "run_feedback",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("score", sa.Integer(), nullable=False),
        sa.Column("comment", types.Text(), nullable=True),
        sa.Column("at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], name=op.f("fk_run_feedback_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_run_feedback")),
    )
    op.create_table(
        "run_verdicts",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("monitor", types.Text(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("reason", types.Text(), nullable=True),
        sa.Column("at", types.Time(), nullable=False),
        sa.Column("kind", types.Text(), server_default="", nullable=False),
        sa.Column("bundle", types.Text(), server_default="", nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], name=op.f("fk_run_verdicts_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", "monitor", name=op.f("pk_run_verdicts")),
    )
    for table, text in (("run_feedback", "comment"), ("run_verdicts", "reason")):
        filled = sa.text(f"{text} IS NOT NULL")
        op.create_index(
            op.f(f"ix_{table}_at"), table, ["at"], sqlite_where=filled, postgresql_where=filled
        )
    op.create_table(
        "signal_totals",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("day", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("monitor", types.Text(), nullable=False),
        sa.Column("passed", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.BigInteger(), nullable=False),
        sa.Column("day_ends", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_signal_totals_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint(
            "agent", "env", "day", "version", "monitor", name=op.f("pk_signal_totals")
        ),
    )
