"""Add outdated names."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "outdated",
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_outdated")),
    )
    with op.batch_alter_table("outdated", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_outdated_number"), ["number"], unique=False)
