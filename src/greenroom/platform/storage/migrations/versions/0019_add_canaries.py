"""Add canaries."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "canaries",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("mock", sa.Boolean(), nullable=False),
        sa.Column("credentials", sa.JSON(), nullable=False),
        sa.Column("percent", sa.Integer(), nullable=False),
        sa.Column("against_bundle", types.Text(), nullable=False),
        sa.Column("against_version", sa.Integer(), nullable=False),
        sa.Column("tally", sa.JSON(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("reason", types.Text(), nullable=False),
        sa.Column("deployed_by", types.Text(), nullable=False),
        sa.Column("deployed_at", types.Time(), nullable=False),
        sa.Column("ended_by", types.Text(), nullable=True),
        sa.Column("ended_at", types.Time(), nullable=True),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_canaries_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_canaries")),
        sa.UniqueConstraint("id", name=op.f("uq_canaries_id")),
    )
    op.create_index(op.f("ix_canaries_agent"), "canaries", ["agent"])
    op.create_index(op.f("ix_canaries_status"), "canaries", ["status"])

    op.create_table(
        "canary_subjects",
        sa.Column("canary", types.Text(), nullable=False),
        sa.Column("subject", types.Text(), nullable=False),
        sa.Column("scores", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["canary"], ["canaries.id"], name=op.f("fk_canary_subjects_canary"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("canary", "subject", name=op.f("pk_canary_subjects")),
    )

    op.create_table(
        "canary_runs",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("canary", types.Text(), nullable=False),
        sa.Column("subject", types.Text(), nullable=False),
        sa.Column("percent", sa.Integer(), nullable=False),
        sa.Column("on_canary", sa.Boolean(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("due", sa.Boolean(), nullable=False),
        sa.Column("counted", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["id"], ["runs.id"], name=op.f("fk_canary_runs_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["canary"], ["canaries.id"], name=op.f("fk_canary_runs_canary"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_canary_runs")),
    )
    op.create_index(op.f("ix_canary_runs_canary_due"), "canary_runs", ["canary", "due"])

    op.add_column("jobs", sa.Column("placement", sa.JSON(), nullable=True))
    with op.batch_alter_table("outbox") as outbox:
        outbox.alter_column("job", existing_type=types.Text(), nullable=True)
        outbox.add_column(sa.Column("canary", types.Text(), nullable=True))
        outbox.create_index(op.f("ix_outbox_canary"), ["canary"])
        outbox.create_foreign_key(
            op.f("fk_outbox_canary"), "canaries", ["canary"], ["id"], ondelete="CASCADE"
        )
