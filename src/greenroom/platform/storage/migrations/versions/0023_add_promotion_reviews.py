"""Add promotions that wait for a second person, their rules, and who edited what."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0023"
down_revision = "0022"

# The audit log has the key of each earlier edit, under the same time as the edit.
_EARLIER_SPECS = """
INSERT INTO edits (kind, name, agent, version, author, author_name, at)
SELECT 'spec', v.agent, v.agent, v.version, COALESCE(
    (SELECT MIN(a.key_id) FROM audit a WHERE a.target = v.agent AND a.at = v.created_at), ''
), v.created_by, v.created_at
FROM agent_versions v ORDER BY v.created_at
"""
_EARLIER_ENTRIES = """
INSERT INTO edits (kind, name, author, author_name, at)
SELECT c.kind, c.name, a.key_id, a.actor, a.at
FROM catalog c JOIN audit a ON a.target = c.name AND a.action = c.kind || '.put' ORDER BY a.id
"""


def upgrade() -> None:
    op.create_table(
        "edits",
        sa.Column("number", types.Serial, nullable=False),
        sa.Column("kind", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("author", types.Text(), nullable=False),
        sa.Column("author_name", types.Text(), nullable=False),
        sa.Column("at", types.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_edits_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_edits")),
    )
    op.create_index(op.f("ix_edits_agent"), "edits", ["agent"])
    op.create_index(op.f("ix_edits_kind_name"), "edits", ["kind", "name"])
    op.execute(_EARLIER_SPECS)
    op.execute(_EARLIER_ENTRIES)
    op.create_table(
        "promotion_rules",
        sa.Column("holder_type", types.Text(), nullable=False),
        sa.Column("holder", types.Text(), nullable=False),
        sa.Column("when", types.Text(), nullable=False),
        sa.PrimaryKeyConstraint("holder_type", "holder", name=op.f("pk_promotion_rules")),
    )
    op.create_table(
        "promotions",
        sa.Column("number", types.Serial, nullable=False),
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("bundle", types.Text(), nullable=False),
        sa.Column("against_bundle", types.Text(), nullable=True),
        sa.Column("agents", sa.JSON(), nullable=False),
        sa.Column("authors", sa.JSON(), nullable=False),
        sa.Column("why", types.Text(), nullable=False),
        sa.Column("note", types.Text(), nullable=False),
        sa.Column("status", types.Text(), nullable=False),
        sa.Column("asked_by", types.Text(), nullable=False),
        sa.Column("created_at", types.Time(), nullable=False),
        sa.Column("answered_by", types.Text(), nullable=True),
        sa.Column("answered_at", types.Time(), nullable=True),
        sa.Column("reason", types.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_promotions_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_promotions")),
        sa.UniqueConstraint("id", name=op.f("uq_promotions_id")),
    )
    op.create_index(op.f("ix_promotions_agent"), "promotions", ["agent"])
    op.create_index(op.f("ix_promotions_status"), "promotions", ["status"])
