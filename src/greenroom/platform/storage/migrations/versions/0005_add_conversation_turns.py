"""Add conversation turns."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "conversation_turns",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("owner", types.Text(), nullable=False),
        sa.Column("conversation", types.Text(), nullable=False),
        sa.Column("state", types.Text(), nullable=False),
        sa.Column("sealed", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("updated_at", types.Time(), nullable=False),
        sa.Column("renewed_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_conversation_turns_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_conversation_turns")),
    )
    with op.batch_alter_table("conversation_turns", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_conversation_turns_created_at"), ["created_at"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_conversation_turns_owner_conversation"),
            ["owner", "conversation"],
            unique=False,
        )
