"""Add run search and totals."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    failed = sa.Column("failed", sa.Boolean(), server_default=sa.false(), nullable=False)
    op.add_column("runs", failed)
