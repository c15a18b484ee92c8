"""Let a secret be limited to teams."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column("secrets", sa.Column("teams", sa.JSON(), server_default="[]", nullable=False))
