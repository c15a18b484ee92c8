"""Loading and saving agents. Every change to a spec, from anywhere, goes through `save_agents`."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.agents.problems import Problem, SpecError, did_you_mean
from greenroom.agents.spec.advice import spec_warnings
from greenroom.agents.spec.bundle import IDENTITY
from greenroom.agents.spec.entries import PROFILE, AgentEntry, cycle_message, find_cycle
from greenroom.agents.spec.schema import Spec
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx
from greenroom.platform.core.shapes import Saved, same_json
from greenroom.platform.errors import NotFound
from greenroom.platform.registry.edits import record_edits
from greenroom.platform.registry.files import attach_to_agent, check_files
from greenroom.platform.registry.membership import after_moving, assign_teams, near_misses
from greenroom.platform.storage.agent_ids import new_ids
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import agents, current_versions, links, versions

Source = Literal["create", "patch", "replace", "rollback", "apply", "case"]
AgentRow = sa.Row[*tuple[Any, ...]]

_MOST_PROBLEMS = 50

# Each agent, with its current version.
CURRENT = sa.select(agents, versions.c.spec, versions.c.source, versions.c.created_by).select_from(
    current_versions
)


class SavedAgent(Saved):
    slug: str
    version: int


def current(tx: Tx, slug: str) -> AgentRow:
    """Loads an agent. Refuses a key that is limited to others, whether or not it exists."""
    tx.caller.require_agents([slug])
    row = tx.db.execute(CURRENT.where(agents.c.slug == slug)).first()
    if row is None:
        raise NotFound(f"There is no agent '{slug}'.{did_you_mean(slug, visible_slugs(tx))}")
    return row


def visible_slugs(tx: Tx) -> list[str]:
    return list(tx.db.scalars(sa.select(agents.c.slug).where(tx.caller.visible(agents.c.slug))))


def document_of(row: AgentRow) -> dict[str, Any]:
    """Returns the agent as an apply file holds it."""
    return {"name": row.profile["name"], "slug": row.slug, **row.profile, "spec": row.spec}


def with_subagents(db: sa.Connection, slugs: Iterable[str]) -> dict[str, AgentRow]:
    """Loads those of the agents that exist and all their subagents, in one query."""
    rows = db.execute(CURRENT.where(agents.c.slug.in_(reached_from(slugs))))
    return {row.slug: row for row in rows}


def reached_from(slugs: Iterable[str]) -> sa.Select[*tuple[Any, ...]]:
    """Selects the slugs of some agents and of all their subagents."""
    start = sa.select(agents.c.slug).where(agents.c.slug.in_(set(slugs)))
    reached = start.cte("reached", recursive=True)
    step = sa.select(links.c.name).where(links.c.agent == reached.c.slug, links.c.kind == "agent")
    return sa.select(reached.union(step))


def save_agents(tx: Tx, entries: Sequence[AgentEntry], source: Source) -> list[SavedAgent]:
    """Creates or replaces agents. A changed spec makes a version, and an identical one none."""
    teams = assign_teams(tx, entries)
    named = {slug for entry in entries for slug in (entry.slug, *entry.spec.needs(entry.slug))}
    stored = with_subagents(tx.db, named)
    _check_subagents(tx, entries, stored, teams, in_file=source == "apply")
    agent_ids = new_ids(tx.db, teams.keys() - stored.keys())
    had = {row.profile.get("team") for row in stored.values()}
    mistyped = near_misses(tx.db, set(teams.values()) - had)
    results, agent_rows, revised = [], [], []
    needed, described = {}, []
    for number, entry in enumerate(entries):
        old = stored.get(entry.slug)
        profile = _profile(entry, teams[entry.slug])
        new_spec = old is None or not same_json(old.spec, entry.spec.document())
        saved = SavedAgent(
            name=entry.name,
            slug=entry.slug,
            action="updated" if old else "created",
            version=(old.version if old else 0) + new_spec,
            warnings=list(spec_warnings(entry.spec)),
        )
        results.append(saved)
        if miss := mistyped.get(teams[entry.slug]):
            saved.warnings += tx.warn(miss)
        if old and not new_spec and old.profile == profile:
            saved.action = "unchanged"
            continue
        if old and new_spec and source == "apply" and (edit := _edit_elsewhere(tx, old)):
            saved.warnings.append(
                f"This replaces version {edit.version}, which {edit.created_by} made outside an "
                f"apply file. See `greenroom diff {entry.slug}`."
            )
        times = {"created_at": old.created_at if old else tx.now, "updated_at": tx.now}
        names = {"slug": entry.slug, "id": old.id if old else agent_ids[entry.slug]}
        agent_rows.append({**names, "profile": profile, "version": saved.version, **times})
        if old and any(old.profile.get(key) != profile.get(key) for key in IDENTITY):
            described.append(("description", entry.slug, None))
        if new_spec:
            revised.append((entry, saved.version))
            at = ("agents", number, "spec") if source == "apply" else ()
            needed[entry.slug] = check_files(tx, entry.spec, at, earlier=old.spec if old else None)
        action = "agent.update" if old else "agent.create"
        what = {"version": saved.version, "source": source, "team": profile.get("team")}
        tx.audit(action, entry.slug, **what, **_changes(old, profile, entry))
    upsert(tx.db, agents, agent_rows)
    _add_versions(tx, revised, source)
    record_edits(tx, [*described, *(("spec", entry.slug, version) for entry, version in revised)])
    for slug, refs in needed.items():
        attach_to_agent(tx, slug, refs)
    moved = [
        saved
        for saved in results
        if (old := stored.get(saved.slug)) and old.profile.get("team", "") != teams[saved.slug]
    ]
    if moved:
        moved[0].warnings += after_moving(tx, [saved.slug for saved in moved])
    return results


def _changes(old: AgentRow | None, profile: dict[str, str], entry: AgentEntry) -> dict[str, Any]:
    """Says what a save changes. Cases may quote end users, so of those it gives only a digest."""
    if old is None:
        return changed({}, profile)
    before, after = old.profile | old.spec, profile | entry.spec.document()
    for side in (before, after):
        if cases := side.get("tests"):
            digest = hashlib.sha256(json.dumps(cases, sort_keys=True).encode()).hexdigest()
            side["tests"] = f"{len(cases)} ({digest[:8]})"
    return changed(before, after)


def _edit_elsewhere(tx: Tx, agent: AgentRow) -> AgentRow | None:
    """Finds the last edit, if no file made it. A saved case is none, as `apply` keeps that."""
    if agent.source == "case":
        edits = versions.select().filter_by(agent=agent.slug).where(versions.c.source != "case")
        agent = tx.db.execute(edits.order_by(versions.c.version.desc()).limit(1)).one()
    return None if agent.source == "apply" else agent


def _profile(entry: AgentEntry, team: str) -> dict[str, str]:
    profile = {name: getattr(entry, name) for name in PROFILE} | {"team": team}
    return {name: value for name, value in profile.items() if value}


def _check_subagents(
    tx: Tx,
    entries: Sequence[AgentEntry],
    stored: dict[str, AgentRow],
    teams: dict[str, str],
    *,
    in_file: bool,
) -> None:
    caller, before = tx.caller, {slug: _needs(row) for slug, row in stored.items()}
    graph = before | {entry.slug: entry.spec.needs(entry.slug) for entry in entries}
    teams = {slug: row.profile.get("team", "") for slug, row in stored.items()} | teams

    def joins_teams(lead: str, sub: str) -> bool:
        is_new = sub not in before.get(lead, ())
        return is_new and teams[lead] != teams[sub] and not caller.has_everywhere("user")

    def fault(slug: str, known: list[str]) -> str:
        if slug in graph and not caller.is_outside(slug):
            return "which is in another team. Linking teams takes a role on the whole server."
        return "and there is no such agent." + (did_you_mean(slug, known) or " Add it first.")

    refused = [
        (("agents", number, "spec") if in_file else (), entry, slug)
        for number, entry in enumerate(entries)
        for slug in graph[entry.slug]
        if slug not in graph or joins_teams(entry.slug, slug)
    ]
    if refused:
        known = [*visible_slugs(tx), *(entry.slug for entry in entries)]
        raise SpecError(
            Problem.at(
                (*holder, "sub_agents", entry.spec.sub_agents.index(slug))
                if slug in entry.spec.sub_agents
                else (*holder, "permissions", "tools"),
                f"'{entry.slug}' lists '{slug}', {fault(slug, known)}",
            )
            for holder, entry, slug in refused[:_MOST_PROBLEMS]
        )
    if cycle := find_cycle(graph):
        shown = ["another agent" if caller.is_outside(slug) else slug for slug in cycle]
        raise SpecError([Problem("sub_agents", cycle_message(shown))])


def _needs(row: AgentRow) -> list[str]:
    """Lists a stored agent's subagents.

    Only a spec with `sandbox` can name them outside `sub_agents`, so only that is read in full.
    """
    if row.spec.get("sandbox"):
        return Spec.model_validate(row.spec).needs(row.slug)
    return list(row.spec.get("sub_agents", []))


def _add_versions(tx: Tx, revised: list[tuple[AgentEntry, int]], source: Source) -> None:
    if not revised:
        return
    stamp = {"source": source, "created_by": tx.caller.name, "created_at": tx.now}
    rows = [
        {"agent": entry.slug, "version": version, "spec": entry.spec.document(), **stamp}
        for entry, version in revised
    ]
    tx.db.execute(versions.insert(), rows)
    tx.db.execute(links.delete().where(links.c.agent.in_([row["agent"] for row in rows])))
    named = [
        {"agent": entry.slug, "kind": kind, "name": name}
        for entry, _ in revised
        for kind, names in (("agent", entry.spec.needs(entry.slug)), ("skill", entry.spec.skills))
        for name in names
        if isinstance(name, str)
    ]
    if named:
        tx.db.execute(links.insert(), named)
