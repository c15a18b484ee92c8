"""Alembic runs this on the connection, and in the transaction, that `migrate.py` opened."""

from typing import Any, Literal

import sqlalchemy as sa
from alembic import context

from greenroom.platform.storage.tables import metadata
from greenroom.platform.storage.text_search import is_declared


def _render(kind: str, item: Any, autogen_context: object) -> str | Literal[False]:
    """A migration is written on SQLite, whose `0` and `1` PostgreSQL takes for no Boolean."""
    if isinstance(item, sa.DefaultClause) and isinstance(item.arg, sa.True_ | sa.False_):
        return f"sa.{item.arg}()"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=is_declared,
    user_module_prefix="types.",
    render_item=_render,
    render_as_batch=True,  # SQLite alters a table by copying it
)
context.run_migrations()
