"""Give each agent an id, remember the deleted ones, and add the sets of `apply --prune`."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    _add_agent_ids()
    _record_deleted_agents()
    op.create_table(
        "set_members",
        sa.Column("agent", types.Text(), nullable=False),
        sa.Column("name", types.Text(), nullable=False),
        sa.Column("teams", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["agent"], ["agents.slug"], name=op.f("fk_set_members_agent"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("agent", name=op.f("pk_set_members")),
    )
    op.create_index(op.f("ix_set_members_name"), "set_members", ["name"])


def _add_agent_ids() -> None:
    op.add_column("agents", sa.Column("id", types.Text(), nullable=True))
    op.execute("UPDATE agents SET id = slug")
    with op.batch_alter_table("agents") as agents:
        agents.alter_column("id", existing_type=types.Text(), nullable=False)
        agents.create_unique_constraint(op.f("uq_agents_id"), ["id"])


def _record_deleted_agents() -> None:
    deleted = op.create_table(
        "deleted_agents",
        sa.Column("id", types.Text(), nullable=False),
        sa.Column("slug", types.Text(), nullable=False),
        sa.Column("team", types.Text(), nullable=False),
        sa.Column("deleted_at", types.Time(), nullable=False),
        sa.Column("swept", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deleted_agents")),
    )
    op.create_index(op.f("ix_deleted_agents_slug"), "deleted_agents", ["slug"])
    orphans = op.get_bind().scalars(
        sa.text(
            """SELECT agent FROM run_totals WHERE dimension = 'day'
            UNION SELECT scope FROM spending WHERE scope_type = 'agent'
            UNION SELECT target FROM audit WHERE action = 'agent.delete'
            EXCEPT SELECT slug FROM agents"""
        )
    )
    rest = {"team": "", "deleted_at": types.now(), "swept": False}
    op.bulk_insert(
        deleted, [{"id": each, "slug": each.partition("#")[0], **rest} for each in orphans]
    )
    for table in ("budgets", "rate_limits"):
        of_no_agent = "scope_type = 'agent' AND scope NOT IN (SELECT slug FROM agents)"
        op.execute(f"DELETE FROM {table} WHERE {of_no_agent}")
    op.execute("DELETE FROM user_rates WHERE id NOT IN (SELECT id FROM rate_limits)")
