"""Model ids: `[owner:]connection/model`."""

from collections.abc import Mapping

from greenroom.models.connection import Connection


def find_model(id: str, connections: Mapping[str, Connection]) -> tuple[Connection, str] | None:
    """The connection and the model's name on it, or None when no connection serves the id."""
    head, _, name = id.strip().partition("/")
    connection = connections.get(head) or connections.get(head.rpartition(":")[2])
    if connection is None or not (name or connection.model):
        return None
    return connection, name or connection.model
