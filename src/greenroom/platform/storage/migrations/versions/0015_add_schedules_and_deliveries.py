"""Add schedules and deliveries."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "deliveries",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("trigger", types.Text(), nullable=False),
        sa.Column("at", types.Time(), nullable=False),
        sa.Column("source", types.Text(), nullable=False),
        sa.Column("outcome", types.Text(), nullable=False),
        sa.Column("reason", types.Text(), nullable=False),
        sa.Column("job", types.Text(), nullable=True),
        sa.Column("conversation", types.Text(), nullable=True),
        sa.Column("message", types.Text(), nullable=True),
        sa.Column("reply", types.Text(), nullable=True),
        sa.Column("reply_error", types.Text(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_deliveries_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
    )
    with op.batch_alter_table("deliveries", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_deliveries_agent_env_trigger_at"),
            ["agent", "env", "trigger", "at"],
            unique=False,
        )
        batch_op.create_index(
            batch_op.f("ix_deliveries_conversation"), ["conversation"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_deliveries_expires_at"), ["expires_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_deliveries_message"), ["message"], unique=False)

    op.create_table(
        "schedules",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("trigger", types.Text(), nullable=False),
        sa.Column("cron", types.Text(), nullable=False),
        sa.Column("timezone", types.Text(), nullable=False),
        sa.Column("due_at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_schedules_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", "trigger", name=op.f("pk_schedules")),
    )
    with op.batch_alter_table("schedules", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_schedules_due_at"), ["due_at"], unique=False)

    op.create_table(
        "replies",
        sa.Column("delivery", types.Text(), nullable=False),
        sa.Column("job", types.Text(), nullable=False),
        sa.Column("record", sa.Integer(), nullable=False),
        sa.Column("sealed", types.Sealed(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job"], ["jobs.id"], name=op.f("fk_replies_job"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("delivery", name=op.f("pk_replies")),
    )
    with op.batch_alter_table("replies", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_replies_job"), ["job"], unique=False)

    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("trigger", types.Text(), nullable=True))
        batch_op.add_column(
            sa.Column("held", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
