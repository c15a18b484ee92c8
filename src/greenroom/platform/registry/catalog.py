"""The entries that specs name: connections, skills, MCP servers and plugins."""

from collections.abc import Sequence

import sqlalchemy as sa
from pydantic import ConfigDict, Field

from greenroom.agents.spec.entries import CatalogMcp
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.platform.core.callers import Scope
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Deleted, Page, Saved, View, same_json
from greenroom.platform.errors import Conflict, Forbidden, NotFound
from greenroom.platform.registry.dependents import Breakage, require_unused
from greenroom.platform.registry.edits import record_edits
from greenroom.platform.registry.entries import NOUNS, CatalogEntry, Kind, load_entries
from greenroom.platform.registry.files import attach_to_entries, check_files
from greenroom.platform.registry.team_limits import is_offered
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import catalog, connection_keys, links

_WITH_FILES: dict[Kind, type[Section]] = {"skills": InlineSkill, "plugins": Plugin}


class Listing(View):
    """Lists the catalog: whole entries for an admin, and only names for anyone else."""

    model_config = ConfigDict(serialize_by_alias=True)

    llm: list[CatalogEntry] = Field(serialization_alias="llm_connections")
    skills: list[CatalogEntry]
    mcps: list[CatalogEntry] = Field(serialization_alias="mcp_servers")
    plugins: list[CatalogEntry]


@reads("view")
def list_catalog(tx: Tx, page: Page) -> Listing:
    """Lists the catalog. The page applies to each kind."""
    found = {}
    for kind in NOUNS:
        every = catalog.select().filter_by(kind=kind).order_by("name")
        if kind == "llm":
            entries = load_entries(tx.db, kind, None).items()
            hidden = [name for name, e in entries if not is_offered(e.get("teams", ()), tx.caller)]
            every = every.where(catalog.c.name.not_in(hidden))
        rows = tx.db.execute(page.of(every))
        found[kind] = [row.entry if tx.caller.has("admin") else {"name": row.name} for row in rows]
    return Listing.model_validate(found)


@reads("user")
def require_free(tx: Tx, kind: Kind, name: str) -> None:
    if load_entries(tx.db, kind, [name]):
        raise Conflict(f"The {NOUNS[kind]} '{name}' already exists. Choose another name.")


@reads("admin")
def find_entry(tx: Tx, kind: Kind, name: str) -> CatalogEntry | None:
    return load_entries(tx.db, kind, [name]).get(name)


@changes("release")
def put_skill(tx: Tx, skill: InlineSkill) -> Saved:
    return save_entries(tx, "skills", [skill.document()])[0]


@changes("admin")
def put_mcp(tx: Tx, server: CatalogMcp) -> Saved:
    return save_entries(tx, "mcps", [server.document()])[0]


@changes("admin")
def put_plugin(tx: Tx, plugin: Plugin) -> Saved:
    return save_entries(tx, "plugins", [plugin.document()])[0]


@changes("admin")
def delete_entry(tx: Tx, kind: Kind, name: str) -> Deleted:
    """Deletes an entry, except a connection in use, whose key is live. Bundles keep their copy."""
    breakage = Breakage(tx.db, [name])
    deleting = catalog.delete().filter_by(kind=kind, name=name).returning(catalog.c.entry)
    if (entry := tx.db.scalar(deleting)) is None:
        raise NotFound(f"There is no {NOUNS[kind]} '{name}'.")
    if kind == "llm":
        require_unused(tx.db, "connection", name)
        tx.db.execute(connection_keys.delete().filter_by(name=name))
    tx.audit(f"{kind}.delete", name, **changed(entry, {}))
    broken = breakage.warnings(f"They use the {NOUNS[kind]} '{name}'.")
    return Deleted(deleted=name, warnings=tx.warn(*broken))


@changes("admin")
def rename_entry(tx: Tx, kind: Kind, name: str, entry: CatalogMcp | Plugin) -> Saved:
    """Replaces the entry `name` with one of another name. Specs keep the name that they have."""
    require_free.within(tx, kind, entry.name)
    [saved] = save_entries(tx, kind, [entry.document()])
    saved.warnings += delete_entry.within(tx, kind, name).warnings
    return saved


def save_entries(
    tx: Tx, kind: Kind, entries: Sequence[CatalogEntry], *, applied: bool = False
) -> list[Saved]:
    """Saves entries. An unchanged one needs no right, so anyone may apply a file with it."""
    names = [entry["name"] for entry in entries]
    rows = tx.db.execute(catalog.select().where(catalog.c.kind == kind, catalog.c.name.in_(names)))
    stored = {row.name: row for row in rows}
    results, revised = [], []
    for entry in entries:
        old = stored.get(name := entry["name"])
        saved = Saved(name=name, action="updated" if old else "created")
        results.append(saved)
        if old and same_json(old.entry, entry):
            saved.action = "unchanged"
            continue
        if old and applied and not old.applied:
            saved.warnings.append(
                f"This replaces an edit of the {NOUNS[kind]} '{name}' that {old.updated_by} made "
                f"outside an apply file, at {old.updated_at:%Y-%m-%d %H:%M} UTC."
            )
        revised.append({"kind": kind, "name": name, "entry": entry})
        tx.audit(f"{kind}.put", name, **changed(old.entry if old else {}, entry))
    if revised:
        _require_right(tx, kind, [row["name"] for row in revised])
        stamp = {"applied": applied, "updated_by": tx.caller.name, "updated_at": tx.now}
        # No edit of a skill can keep an agent from being deployed.
        edited = [each for each in results if each.action == "updated" and kind != "skills"]
        breakage = Breakage(tx.db, [each.name for each in edited])
        upsert(tx.db, catalog, [row | stamp for row in revised])
        if broken := breakage.warnings():
            edited[0].warnings += tx.warn(*broken)
        record_edits(tx, [(kind, row["name"], None) for row in revised])
    if revised and (section := _WITH_FILES.get(kind)):
        needed = {}
        for row in revised:
            at = (kind, names.index(row["name"])) if applied else ()
            needed[row["name"]] = check_files(tx, section.model_validate(row["entry"]), at)
        attach_to_entries(tx, kind, needed)
    return results


def _require_right(tx: Tx, kind: Kind, names: list[str]) -> None:
    scope: Scope = "release" if kind == "skills" else "admin"
    tx.caller.require(scope, f"change the {NOUNS[kind]} '{names[0]}'")
    if not tx.caller.has_everywhere(scope):
        raise Forbidden(
            f"Every team shares the catalog, so changing the {NOUNS[kind]} '{names[0]}' takes the "
            f"{scope} role on the whole server. A spec can hold a skill of its own."
        )
    if tx.caller.agents is not None:
        used_by_others = sa.select(links.c.name).where(
            links.c.kind == "skill", links.c.name.in_(names), ~tx.caller.visible(links.c.agent)
        )
        if name := tx.db.scalar(used_by_others.limit(1)):
            raise Forbidden(f"The skill '{name}' is used by an agent that this key does not reach.")
