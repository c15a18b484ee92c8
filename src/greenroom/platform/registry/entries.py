"""Reads the catalog's entries as they are stored."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.agents.spec.entries import AgentEntry, CatalogMcp
from greenroom.agents.spec.freeze import Catalog
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.models.connection import Connection
from greenroom.platform.storage.agent_ids import ids_of
from greenroom.platform.storage.tables import catalog

Kind = Literal["llm", "skills", "mcps", "plugins"]
CatalogEntry = dict[str, Any]

NOUNS: dict[Kind, str] = {
    "llm": "connection",
    "skills": "skill",
    "mcps": "MCP server",
    "plugins": "plugin",
}


def load_entries(
    db: sa.Connection, kind: Kind, names: Iterable[str] | None
) -> dict[str, CatalogEntry]:
    """Loads those of the named entries that exist or, with None, every entry of the kind."""
    query = catalog.select().filter_by(kind=kind).order_by("name")
    if names is not None:
        query = query.where(catalog.c.name.in_(set(names)))
    return {row.name: row.entry for row in db.execute(query)}


def connection_of(entry: CatalogEntry) -> Connection:
    """Returns the connection that an entry describes, without its key."""
    apart = ("model_name", "has_key", "description", "teams")
    fields = {key: value for key, value in entry.items() if key not in apart}
    return Connection.from_document(fields | {"model": entry["model_name"]})


def catalog_for(
    db: sa.Connection,
    agents: Mapping[str, AgentEntry],
    connections: Mapping[str, CatalogEntry],
    *,
    whole: bool = False,
) -> Catalog:
    """Loads the entries that these agents name or, if `whole`, all of them."""

    def named(kind: Kind) -> dict[str, CatalogEntry]:
        listed = (name for agent in agents.values() for name in getattr(agent.spec, kind))
        return load_entries(db, kind, None if whole else (n for n in listed if isinstance(n, str)))

    return Catalog(
        agents=agents,
        agent_ids=ids_of(db, agents),
        skills={name: InlineSkill.model_validate(e) for name, e in named("skills").items()},
        mcps={name: CatalogMcp.model_validate(e) for name, e in named("mcps").items()},
        plugins={name: Plugin.model_validate(e) for name, e in named("plugins").items()},
        connections={name: connection_of(entry) for name, entry in connections.items()},
    )
