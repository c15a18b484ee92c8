"""Apply files: saving one whole or not at all, and writing one of what is stored."""

from typing import Any

from greenroom.agents.spec.apply_file import validate_apply
from greenroom.platform.core.callers import Scope
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.shapes import Saved, View
from greenroom.platform.errors import Invalid
from greenroom.platform.registry.catalog import save_entries
from greenroom.platform.registry.entries import Kind, load_entries
from greenroom.platform.registry.saved_cases import keep_saved_cases
from greenroom.platform.registry.versions import (
    CURRENT,
    SavedAgent,
    current,
    document_of,
    save_agents,
    with_subagents,
)
from greenroom.platform.storage.tables import agents

MAX_ENTRIES = 5000

_EXPORTED: list[tuple[str, Kind, Scope]] = [
    ("skills", "skills", "release"),
    ("mcp_servers", "mcps", "admin"),
]


class Applied(View):
    skills: list[Saved]
    mcp_servers: list[Saved]
    agents: list[SavedAgent]
    warnings: list[str]  # those of every entry


@changes("user")
def apply(tx: Tx, document: dict[str, Any], *, drop_saved_cases: bool = False) -> Applied:
    """Saves an apply file or a template. It deploys nothing, and deletes nothing.

    A case that was saved on the server stays until the file has it, or `drop_saved_cases` is set.
    """
    file = tx.apart(validate_apply, document)
    if len(file.agents) + len(file.skills) + len(file.mcp_servers) > MAX_ENTRIES:
        raise Invalid(f"One apply takes at most {MAX_ENTRIES:,} entries. Apply them in parts.")
    skills = save_entries(tx, "skills", [skill.document() for skill in file.skills], applied=True)
    servers = save_entries(tx, "mcps", [mcp.document() for mcp in file.mcp_servers], applied=True)
    entries, of_cases = keep_saved_cases(tx, file.agents, drop=drop_saved_cases)
    saved = save_agents(tx, entries, "apply")
    for agent in saved:
        agent.warnings += of_cases.get(agent.slug, [])
    warnings = [warning for entry in skills + servers for warning in entry.warnings]
    warnings += [f"{agent.slug}: {warning}" for agent in saved for warning in agent.warnings]
    return Applied(skills=skills, mcp_servers=servers, agents=saved, warnings=warnings)


@reads("view")
def export(tx: Tx, slugs: list[str]) -> dict[str, Any]:
    """Exports the named agents with their subagents, or all, and the entries the key may apply."""
    if slugs:
        named = with_subagents(tx.db, slugs)
        reached = {slug: row for slug, row in named.items() if not tx.caller.is_outside(slug)}
        for slug in slugs:
            if slug not in reached:
                current(tx, slug)  # words the refusal
        tx.caller.require_agents(reached)
        rows = list(reached.values())
    else:
        rows = list(tx.db.execute(CURRENT.where(tx.caller.visible(agents.c.slug))))
    document = {}
    for key, kind, scope in _EXPORTED:
        everything = not slugs and tx.caller.reached(scope) is None
        specs = (row.spec for row in rows if tx.caller.has(scope, row.slug))
        used = (name for spec in specs for name in spec.get(kind, []) if isinstance(name, str))
        if tx.caller.has(scope) and (
            found := load_entries(tx.db, kind, None if everything else used)
        ):
            document[key] = list(found.values())
    return document | {"agents": [document_of(row) for row in sorted(rows, key=lambda r: r.slug)]}
