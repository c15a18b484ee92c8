"""Add sign ins."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("digest", types.Text(), nullable=False),
        sa.Column("kind", types.Text(), nullable=False),
        sa.Column("masked_key_digest", types.Text(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sign_ins")),
    )
