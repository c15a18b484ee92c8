"""Add jobs and durable work."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "worker_leases",
        sa.Column("worker", types.Text(), nullable=False),
        sa.Column("beat", types.Text(), nullable=False),
        sa.Column("lasts_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("worker", name=op.f("pk_worker_leases")),
    )
    op.create_table(
        "jobs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("env", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("mock", sa.Boolean(), nullable=False),
        sa.Column("task", types.Text(), nullable=False),
        sa.Column("plan", sa.JSON(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=True),
        sa.Column("created_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("started_at", types.Time(), nullable=True),
        sa.Column("finished_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_jobs_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_jobs")),
        sa.UniqueConstraint("id", name=op.f("uq_jobs_id")),
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_jobs_agent"), ["agent"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_status"), ["status"], unique=False)

    op.create_table(
        "work_progress",
        sa.Column("work", types.Text(), nullable=False),
        sa.Column("part", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_work_progress_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("work", "part", name=op.f("pk_work_progress")),
    )
    with op.batch_alter_table("test_runs", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("mock", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
        batch_op.add_column(sa.Column("plan", sa.JSON(), nullable=True))
        batch_op.add_column(sa.Column("report", sa.JSON(), nullable=True))
        batch_op.add_column(sa.Column("started_at", types.Time(), nullable=True))
        batch_op.create_index(batch_op.f("ix_test_runs_status"), ["status"], unique=False)
