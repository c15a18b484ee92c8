"""Alembic runs this on the connection, and in the transaction, that `migrate.py` opened."""

from alembic import context

from greenroom.platform.storage.tables import metadata
from greenroom.platform.storage.text_search import is_declared

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=is_declared,
    user_module_prefix="types.",
    render_as_batch=True,  # SQLite alters a table by copying it
)
context.run_migrations()
