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
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], name=op.f("fk_run_verdicts_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", "monitor", name=op.f("pk_run_verdicts")),
    )
