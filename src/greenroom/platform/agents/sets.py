"""Applies files as a named set, and deletes the agents that the set had and the files lack.

A set belongs to the teams of its agents, so two teams can choose the same name.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from greenroom.agents.problems import Problem
from greenroom.platform.agents.removal import Removed, RemovedAgent, remove
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.core.shapes import EntryName, some_of
from greenroom.platform.errors import Conflict, Invalid
from greenroom.platform.registry.apply import Applied, apply
from greenroom.platform.registry.versions import CURRENT, AgentRow
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import agents, set_members
from greenroom.platform.storage.teams import teams_of


class AppliedFile(Applied):
    dry_run: bool
    removed: list[RemovedAgent] = Field(description="By `prune`.")


@changes("user")
def apply_file(
    tx: Tx,
    document: dict[str, Any],
    *,
    dry_run: bool = False,
    drop_saved_cases: bool = False,
    prune: EntryName | None = None,
    force: bool = False,
) -> AppliedFile:
    """Saves an apply file or a template, whole or not at all. It deploys nothing.

    A case that was saved on the server stays until the file has it, or `drop_saved_cases` is set.
    With `prune`, it deletes the agents that were saved under that name before and that the file
    lacks. One in production needs `force`.
    """
    if force and not prune:
        raise Invalid.of(Problem("force", "does nothing without `prune`."))
    tx.dry_run = dry_run
    applied = apply.within(tx, document, drop_saved_cases=drop_saved_cases)
    pruned = Removed(removed=[], warnings=[])
    if prune:
        pruned = _prune(tx, prune, [agent.slug for agent in applied.agents], force=force)
    applied.warnings += pruned.warnings
    if dry_run:
        tx.discard()
    return AppliedFile(**dict(applied), dry_run=dry_run, removed=pruned.removed)


def _prune(tx: Tx, name: str, slugs: list[str], *, force: bool) -> Removed:
    if not slugs:
        raise Invalid(
            f"The files have no agent, and that would empty the set '{name}'. "
            "To mean it, delete its agents with `greenroom rm`."
        )
    teams = teams_of(tx.db, slugs)
    moves = _enrol(tx, name, teams)
    pruned = remove(tx, _left_out(tx, name, teams))
    pruned.warnings += moves
    if not force and (live := [each.slug for each in pruned.removed if each.in_production]):
        refusal = (
            f"The files no longer have {some_of(live)}, which production runs. "
            "Put that back, or pass --force to delete it."
        )
        if not tx.dry_run:
            raise Conflict(f"{refusal} Nothing was saved.")
        pruned.warnings.append(refusal)
    return pruned


def _enrol(tx: Tx, name: str, teams: Mapping[str, str]) -> list[str]:
    """Puts the files' agents into the set, and warns of those that this takes from another."""
    place = {"name": name, "teams": sorted(set(teams.values()))}
    stored = tx.db.execute(set_members.select().where(set_members.c.agent.in_(teams))).all()
    settled = {row.agent for row in stored if {"name": row.name, "teams": row.teams} == place}
    joining = sorted(teams.keys() - settled)
    # Or a lesser role could leave an agent for the next apply to delete.
    tx.caller.require_agents(joining, "release")
    upsert(tx.db, set_members, [{"agent": slug, **place} for slug in joining])
    if joining:
        tx.audit("set.join", name, agents=joining)
    return [
        f"{row.agent}: It moves from the set '{row.name}' to '{name}'."
        for row in stored
        if row.name != name
    ]


def _left_out(tx: Tx, name: str, kept: Mapping[str, str]) -> list[AgentRow]:
    """Finds the agents of this set that the files lack. `kept` has the team of each that stays."""
    caller, teams = tx.caller, set(kept.values())
    members = CURRENT.add_columns(set_members.c.teams)
    members = members.join(set_members, set_members.c.agent == agents.c.slug)
    query = members.where(set_members.c.name == name, agents.c.slug.not_in(kept))

    def belongs(row: AgentRow) -> bool:
        team = row.profile.get("team", "")
        if team not in row.teams or teams.isdisjoint(row.teams):
            return False  # It has moved to another team since, or the set is another team's.
        return caller.has("any" if team in teams else "release", row.slug)

    return list(filter(belongs, tx.db.execute(query.order_by(agents.c.slug))))
