"""Add the outbox and signing secrets."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "signing_secrets",
        sa.Column("secret", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("direction", types.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_signing_secrets_agent"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["secret"], ["secrets.name"], name=op.f("fk_signing_secrets_secret"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("secret", name=op.f("pk_signing_secrets")),
    )
    op.create_table(
        "outbox",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("job", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("type", types.Text(), nullable=False),
        sa.Column("sealed", types.Sealed(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("due_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["job"], ["jobs.id"], name=op.f("fk_outbox_job"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outbox")),
    )
    with op.batch_alter_table("outbox", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_outbox_due_at"), ["due_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_outbox_job"), ["job"], unique=False)

    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("notify", sa.JSON(), nullable=True))
