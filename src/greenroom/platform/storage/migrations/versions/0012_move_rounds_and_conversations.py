"""Move rounds and conversations into event logs."""

from datetime import timedelta

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = "0012"
down_revision = "0011"


_KEPT_FOR = timedelta(days=1)
_TIMES = ("created_at", "updated_at", "renewed_at", "expires_at")


def upgrade() -> None:
    with op.batch_alter_table("event_logs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("conversation", types.Text(), nullable=True))
        batch_op.add_column(sa.Column("state", types.Text(), nullable=True))
        batch_op.add_column(sa.Column("updated_at", types.Time(), nullable=True))
        batch_op.add_column(sa.Column("renewed_at", types.Time(), nullable=True))
        batch_op.create_index(
            batch_op.f("ix_event_logs_owner_conversation"), ["owner", "conversation"], unique=False
        )
    _move("hidden_rounds", "hidden_turns")
    _move("conversation_turns", "asked", "conversation", "state", "updated_at", "renewed_at")


def _move(name: str, kind: str, *more: str) -> None:
    """Makes each row a log of one record. Its sealed text says which table it was sealed for."""
    db, names = op.get_bind(), ("id", "owner", "created_at", *more)
    agents = set(db.scalars(sa.text("SELECT slug FROM agents")))
    rows = [
        {**row, "agent": agent, "format": 1, "expires_at": row["created_at"] + _KEPT_FOR}
        for row in db.execute(_table(name, *names).select()).mappings()
        if (agent := row["owner"].rpartition(" ")[2]) in agents  # Rounds outlived their agents.
    ]
    if rows:
        db.execute(_table("event_logs", *rows[0]).insert(), rows)
    op.execute(
        "INSERT INTO event_log_records (log, number, kind, sealed) "
        f"SELECT id, 1, '{kind}', '{name}' || sealed FROM {name} "
        "WHERE id IN (SELECT id FROM event_logs)"
    )
    op.drop_table(name)


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *(sa.column(c, types.Time() if c in _TIMES else None) for c in columns))
