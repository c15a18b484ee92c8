"""Freezing an agent into a bundle, and finding a stored one."""

import sqlalchemy as sa

from greenroom.agents.problems import SpecError
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.entries import AgentEntry, CatalogMcp
from greenroom.agents.spec.freeze import Catalog, freeze
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.platform.core.callers import Caller
from greenroom.platform.core.operations import Tx
from greenroom.platform.errors import NotFound
from greenroom.platform.registry.catalog import Entry, Kind, load_entries
from greenroom.platform.registry.connections import connection_of
from greenroom.platform.registry.files import attach_bundle
from greenroom.platform.registry.versions import current, document_of, with_subagents
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import bundles, deployments

SHORTEST_PREFIX = 8


def freeze_current(tx: Tx, slug: str, draft: Spec | None = None) -> tuple[Bundle, int]:
    """Returns the agent's bundle and version, with any `draft` as its spec. Stores nothing."""
    version = current(tx, slug).version
    rows = with_subagents(tx.db, [slug, *(draft.needs(slug) if draft else ())])
    tx.caller.require_agents(rows)
    agents = {name: AgentEntry.model_validate(document_of(row)) for name, row in rows.items()}
    if draft:
        agents[slug] = agents[slug].model_copy(update={"spec": draft})
    try:
        return freeze(slug, _catalog(tx.db, agents, whole=False)), version
    except SpecError:
        # Fails again, and this time can suggest the name that was meant.
        return freeze(slug, _catalog(tx.db, agents, whole=True)), version


def require_rights_over(caller: Caller, bundle: Bundle) -> None:
    """Refuses a key that may not stage, test or deploy this bundle or any of its subagents."""
    members = bundle.walk()
    caller.require_agents(member.slug for member in members)
    for member in members:
        if member.uses_dashboard():
            caller.require("admin", f"deploy '{member.slug}', which has platform_dashboard")


def store_bundle(tx: Tx, bundle: Bundle, version: int) -> None:
    row = {"agent": bundle.slug, "hash": bundle.hash, "version": version, "created_at": tx.now}
    upsert(tx.db, bundles, [{**row, "document": bundle.document()}])
    attach_bundle(tx, bundle)


def load_bundle(db: sa.Connection, slug: str, prefix: str) -> tuple[Bundle, int]:
    """Loads a bundle by the start of its hash, with the latest version that froze to it."""
    query = bundles.select().filter_by(agent=slug)
    rows = db.execute(query.where(bundles.c.hash.startswith(prefix, autoescape=True))).all()
    if len(rows) != 1 or len(prefix) < SHORTEST_PREFIX:
        raise NotFound(
            f"'{slug}' has no one bundle '{prefix}'. Give at least {SHORTEST_PREFIX} characters "
            f"of a hash that `greenroom ls {slug}` shows."
        )
    return Bundle.from_document(rows[0].document), rows[0].version


def production_bundle(db: sa.Connection, slug: str) -> Bundle | None:
    live = db.scalar(sa.select(deployments.c.bundle).filter_by(agent=slug, env="prod"))
    return load_bundle(db, slug, live)[0] if live else None


def _catalog(db: sa.Connection, agents: dict[str, AgentEntry], *, whole: bool) -> Catalog:
    def named(kind: Kind) -> dict[str, Entry]:
        listed = (name for agent in agents.values() for name in getattr(agent.spec, kind))
        return load_entries(db, kind, None if whole else (n for n in listed if isinstance(n, str)))

    return Catalog(
        agents=agents,
        skills={name: InlineSkill.model_validate(e) for name, e in named("skills").items()},
        mcps={name: CatalogMcp.model_validate(e) for name, e in named("mcps").items()},
        plugins={name: Plugin.model_validate(e) for name, e in named("plugins").items()},
        connections={name: connection_of(e) for name, e in load_entries(db, "llm", None).items()},
    )
