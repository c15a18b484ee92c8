"""Add event logs and approvals."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "approvals",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("job", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("record", sa.Integer(), nullable=False),
        sa.Column("call", types.Text(), nullable=False),
        sa.Column("caller", types.Text(), nullable=True),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=False),
        sa.Column("answered_by", types.Text(), nullable=True),
        sa.Column("answered_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["job"], ["jobs.id"], name=op.f("fk_approvals_job"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_approvals")),
        sa.UniqueConstraint("id", name=op.f("uq_approvals_id")),
    )
    with op.batch_alter_table("approvals", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_approvals_job_status"), ["job", "status"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_approvals_status_expires_at"), ["status", "expires_at"], unique=False
        )

    op.create_table(
        "event_logs",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("owner", types.Text(), nullable=False),
        sa.Column("job", types.Text(), nullable=True),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("expires_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_event_logs_agent"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["job"], ["jobs.id"], name=op.f("fk_event_logs_job"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_event_logs")),
    )
    with op.batch_alter_table("event_logs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_event_logs_expires_at"), ["expires_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_event_logs_job"), ["job"], unique=False)

    op.create_table(
        "event_log_records",
        sa.Column("log", types.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("kind", types.Text(), nullable=False),
        sa.Column("sealed", types.Sealed(), nullable=False),
        sa.ForeignKeyConstraint(
            ["log"], ["event_logs.id"], name=op.f("fk_event_log_records_log"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("log", "number", name=op.f("pk_event_log_records")),
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("resumed", sa.Integer(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("idempotency", types.Text(), nullable=True))
        batch_op.add_column(sa.Column("expires_at", types.Time(), nullable=True))
        batch_op.create_index(batch_op.f("ix_jobs_expires_at"), ["expires_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_idempotency"), ["idempotency"], unique=True)
