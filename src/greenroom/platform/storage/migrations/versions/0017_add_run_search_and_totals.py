"""Add run search and totals."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    failed = sa.Column("failed", sa.Boolean(), server_default=sa.false(), nullable=False)
    op.add_column("runs", failed)
    op.execute("UPDATE runs SET failed = true WHERE status = 'error'")
    _name_the_agent_of_each_share()


def _name_the_agent_of_each_share() -> None:
    op.add_column("run_shares", sa.Column("agent", types.Text(), nullable=True))
    op.execute("UPDATE run_shares SET agent = (SELECT agent FROM runs WHERE id = run_shares.id)")
    with op.batch_alter_table("run_shares") as shares:
        shares.alter_column("agent", existing_type=types.Text(), nullable=False)
        shares.drop_constraint(op.f("pk_run_shares"), type_="primary")
        shares.create_primary_key(op.f("pk_run_shares"), ["id", "agent", "model"])
