"""Add hidden rounds."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "hidden_rounds",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("owner", types.Text(), nullable=False),
        sa.Column("sealed", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_hidden_rounds")),
    )
    with op.batch_alter_table("hidden_rounds", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_hidden_rounds_created_at"), ["created_at"], unique=False
        )
