"""Freezing an agent into a bundle, and finding a stored one."""

from typing import Any

import sqlalchemy as sa

from greenroom.agents.problems import Cause, Problem, SpecError
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.freeze import BUNDLE_TOO_LARGE, MAX_BUNDLE_BYTES, Catalog, freeze
from greenroom.agents.spec.schema import Spec
from greenroom.json_values import count_values
from greenroom.platform.core.operations import Tx
from greenroom.platform.errors import Forbidden, NotFound
from greenroom.platform.registry.entries import catalog_for, load_entries
from greenroom.platform.registry.files import attach_bundle
from greenroom.platform.registry.team_limits import is_offered, shut_out
from greenroom.platform.registry.versions import (
    current,
    document_of,
    reached_from,
    with_subagents,
)
from greenroom.platform.storage.agent_ids import deleted_among
from greenroom.platform.storage.tables import (
    agents,
    bundles,
    catalog,
    current_versions,
    deployments,
    links,
    versions,
)
from greenroom.platform.storage.teams import teams_of

SHORTEST_PREFIX = 8
MAX_BUNDLE_VALUES = 500_000  # Each transaction that loads a bundle validates them all.
_TOO_MANY_VALUES = (
    f"With its subagents and skills, the agent has more than {MAX_BUNDLE_VALUES:,} values. "
    "Move cases into a dataset."
)


def freeze_current(tx: Tx, slug: str, draft: Spec | None = None) -> tuple[Bundle, int]:
    """Returns the agent's bundle and version, with any `draft` as its spec. Stores nothing."""
    version = current(tx, slug).version
    slugs = [slug, *(draft.needs(slug) if draft else ())]
    _require_room(tx.db, slugs)
    named = with_subagents(tx.db, slugs)
    # To a draft, another team's agent is missing like one that does not exist.
    rows = {name: row for name, row in named.items() if not tx.caller.is_outside(name)}
    if len(rows) < len(named) and not draft:
        raise SpecError([Problem("sub_agents", _of_two_teams(slug))])
    tx.caller.require_agents(rows)
    entries = {name: AgentEntry.model_validate(document_of(row)) for name, row in rows.items()}
    if draft:
        entries[slug] = entries[slug].model_copy(update={"spec": draft})
    try:
        bundle = freeze(slug, _catalog(tx, entries, whole=False))
    except SpecError:
        # Fails again, and this time can suggest the name that was meant.
        bundle = freeze(slug, _catalog(tx, entries, whole=True))
    require_credentials(tx.db, bundle)
    return bundle, version


def _require_room(db: sa.Connection, slugs: list[str]) -> None:
    """Refuses agents that are too large for one bundle, before any of them is parsed."""
    reached = reached_from(slugs)
    specs = sa.select(sa.cast(versions.c.spec, sa.Text)).select_from(current_versions)
    listed = sa.select(links.c.name).where(links.c.kind == "skill", links.c.agent.in_(reached))
    skills = sa.select(sa.cast(catalog.c.entry, sa.Text)).where(catalog.c.kind == "skills")
    texts = specs.where(agents.c.slug.in_(reached)).union_all(
        skills.where(catalog.c.name.in_(listed))
    )
    size = values = 0
    with db.execute(texts.execution_options(yield_per=8)) as rows:
        for (text,) in rows:
            if (size := size + len(text)) > MAX_BUNDLE_BYTES:
                raise SpecError([Problem("", BUNDLE_TOO_LARGE)])
            if (values := values + count_values(text.encode())) > MAX_BUNDLE_VALUES:
                raise SpecError([Problem("", _TOO_MANY_VALUES)])


def require_credentials(db: sa.Connection, bundle: Bundle) -> None:
    """Refuses a bundle that names a secret or a connection of other teams."""
    if faults := shut_out(db, bundle):
        raise SpecError(Problem("", fault) for fault in faults)


def require_rights_over(tx: Tx, bundle: Bundle) -> None:
    """Refuses a key that may not stage, test or deploy this bundle or any of its subagents."""
    caller, members = tx.caller, bundle.walk()
    if caller.has_everywhere(caller.need):
        caller.require_agents(living_members(tx.db, bundle))
    else:
        _require_one_team(tx, bundle)
    for member in members:
        if member.uses_dashboard():
            caller.require("admin", f"deploy '{member.slug}', which has platform_dashboard")


def _require_one_team(tx: Tx, bundle: Bundle) -> None:
    """Keeps a caller who is bound by teams from deploying a way between them."""
    members = bundle.walk()
    tx.caller.require_agents([bundle.slug])
    teams = teams_of(tx.db, living_members(tx.db, bundle))
    if len(set(teams.values())) > 1:
        raise Forbidden(_of_two_teams(bundle.slug))
    tx.caller.require_agents(teams)
    for member in members:
        if member.spec.memory and member.spec.memory.scope == "org":
            raise Forbidden(
                f"'{member.slug}' has `org` memory, which every team shares, so this takes a role "
                "on the whole server. Or give its memory the scope `team`."
            )


def living_members(db: sa.Connection, bundle: Bundle) -> list[str]:
    """Names a bundle's agents, but for those since deleted, whose slugs others may have taken."""
    gone = deleted_among(db, bundle.agent_ids)
    return [member.slug for member in bundle.walk() if member.agent_id not in gone]


def _of_two_teams(slug: str) -> str:
    return (
        f"'{slug}' has a subagent in another team, so this takes a role on the whole server. "
        "Or remove that subagent."
    )


def store_bundle(tx: Tx, bundle: Bundle, version: int) -> bool:
    """Stores a bundle, and says whether a new subagent took the place of a deleted one."""
    same = {"agent": bundle.slug, "hash": bundle.hash}
    earlier = tx.db.execute(bundles.select().filter_by(**same)).first()
    # No hash covers the agents' ids.
    renewed = earlier is not None and _agent_ids(earlier.document) != bundle.agent_ids
    stored = bundles.update().filter_by(**same).values(version=version)
    if earlier is None:
        new = {"version": version, "created_at": tx.now, "document": bundle.document()}
        tx.db.execute(bundles.insert(), same | new)
    elif renewed:
        tx.db.execute(stored.values(document=bundle.document()))
    elif earlier.version != version:  # SQLite writes the whole row again.
        tx.db.execute(stored)
    attach_bundle(tx, bundle)
    return renewed


def _agent_ids(document: Any) -> tuple[str, ...]:
    return tuple(member.get("agent_id") or member["slug"] for member in document["agents"])


def load_bundle(db: sa.Connection, slug: str, prefix: str) -> tuple[Bundle, int]:
    """Loads a bundle by the start of its hash, with the latest version that froze to it."""
    query = bundles.select().filter_by(agent=slug)
    rows = db.execute(query.where(bundles.c.hash.startswith(prefix, autoescape=True))).all()
    if len(rows) != 1 or len(prefix) < SHORTEST_PREFIX:
        raise NotFound(
            f"'{slug}' has no one bundle '{prefix}'. Give at least {SHORTEST_PREFIX} characters "
            f"of a hash that `greenroom ls {slug}` shows.",
            cause=Cause("no_bundle", slug),
        )
    return Bundle.from_document(rows[0].document), rows[0].version


def production_bundle(db: sa.Connection, slug: str) -> Bundle | None:
    live = db.scalar(sa.select(deployments.c.bundle).filter_by(agent=slug, env="prod"))
    return load_bundle(db, slug, live)[0] if live else None


def _catalog(tx: Tx, entries: dict[str, AgentEntry], *, whole: bool) -> Catalog:
    connections = {
        name: entry
        for name, entry in load_entries(tx.db, "llm", None).items()
        if not whole or is_offered(entry.get("teams", ()), tx.caller)
    }
    return catalog_for(tx.db, entries, connections, whole=whole)
