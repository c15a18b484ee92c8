"""Add saved cases."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "saved_cases",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("created_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_saved_cases_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_saved_cases")),
    )
    op.create_index(op.f("ix_saved_cases_agent"), "saved_cases", ["agent"])
