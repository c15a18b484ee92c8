"""Add people and roles."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("offboarded_at", types.Time(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_people")),
        sa.UniqueConstraint("name", name=op.f("uq_people_name")),
    )
    op.create_table(
        "roles",
        sa.Column("holder_type", types.Text(), nullable=False),
        sa.Column("holder", types.Text(), nullable=False),
        sa.Column("team", types.Text(), nullable=False),
        sa.Column("role", types.Text(), nullable=False),
        sa.Column("granted_at", types.Time(), nullable=False),
        sa.PrimaryKeyConstraint("holder_type", "holder", "team", "role", name=op.f("pk_roles")),
    )
    for column in ("owner", "team"):
        op.add_column("api_keys", sa.Column(column, types.Text(), nullable=True))
