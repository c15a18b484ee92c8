"""Deletes agents, with all that a later agent of the same slug could inherit."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import Env
from greenroom.platform.agents.editing import Expected, as_expected
from greenroom.platform.core.changes import changed
from greenroom.platform.core.operations import Tx, changes, reads
from greenroom.platform.core.settings import keep_text, load_settings
from greenroom.platform.core.shapes import Deleted, Input, View, some_of
from greenroom.platform.errors import Conflict
from greenroom.platform.registry.versions import AgentRow, current
from greenroom.platform.releases.canaries import Canary, canaries_of
from greenroom.platform.releases.deployments import Deployment, deployments_of
from greenroom.platform.releases.promotion_rules import keep_rule
from greenroom.platform.runs.deleted_runs import clear_latest_runs
from greenroom.platform.runs.live import deployment_changed
from greenroom.platform.spending import limits
from greenroom.platform.spending.budgets import NewBudget
from greenroom.platform.spending.rate_limits import NewRateLimit
from greenroom.platform.storage import tables
from greenroom.platform.storage.agent_ids import as_deleted
from greenroom.platform.storage.tables import agent_files, agents, deleted_agents, keys, links
from greenroom.text import counted

_LIMITS: list[tuple[sa.Table, str, type[limits.NewLimit]]] = [
    (tables.budgets, "budget", NewBudget),
    (tables.rate_limits, "rate_limit", NewRateLimit),
]


class Removal(Input):
    agents: list[str] = Field(min_length=1, max_length=1000)


class RemovedAgent(View):
    slug: str
    version: int
    in_production: bool


class Removed(View):
    removed: list[RemovedAgent]
    warnings: list[str]


@changes("release")
def delete_agent(tx: Tx, slug: str, expected: Expected = None) -> Deleted:
    """Stops an agent, and deletes it with its transcripts and its limits. Its usage stays."""
    return Deleted(deleted=slug, warnings=remove(tx, [as_expected(tx, slug, expected)]).warnings)


@changes("release")
def delete_agents(tx: Tx, removal: Removal) -> Removed:
    """Deletes all of these agents or none, so a lead and its subagents can go together."""
    return remove(tx, [current(tx, slug) for slug in dict.fromkeys(removal.agents)])


@reads("release")
def what_goes(tx: Tx, slug: str) -> list[str]:
    """Names what would be deleted with an agent."""
    row = current(tx, slug)
    having = {
        "its deployment on stage": tables.deployments.select().filter_by(agent=slug, env="stage"),
        "its test runs": tables.test_runs.select().filter_by(agent=slug),
        "its jobs": tables.jobs.select().filter_by(agent=slug),
        "its schedules": tables.schedules.select().filter_by(agent=slug),
        "its memory": tables.notes.select().filter_by(owner=slug),
        "the text of its runs": tables.runs.select().filter_by(agent=row.id),
        "its budgets": _limits_of(tables.budgets, [slug]),
        "its rate limits": _limits_of(tables.rate_limits, [slug]),
    }
    found = [what for what, rows in having.items() if tx.db.scalar(sa.select(rows.exists()))]
    if naming := [key for key in tx.db.execute(keys.select()) if slug in key.agents]:
        found.append(f"its place in {counted(len(naming), 'key')}")
    return [f"its {counted(row.version, 'version')}", *found]


def remove(tx: Tx, rows: Sequence[AgentRow]) -> Removed:
    """Deletes agents that the caller has the `release` scope on."""
    slugs = [row.slug for row in rows]
    tx.caller.require_agents(slugs, "release")
    _require_unlisted(tx, slugs)
    deployed = deployments_of(tx, slugs)
    live = _in_production(deployed, canaries_of(tx.db, slugs))
    warnings = tx.warn(*live.values())
    warnings += _take_from_keys(tx, slugs)
    for table, kind, shape in _LIMITS:
        for limit in tx.db.execute(_limits_of(table, slugs)).all():
            limits.delete(tx, table, kind, limit.id, shape)
    for slug in set(load_settings(tx.db).keep_text_of).intersection(slugs):
        keep_text(tx.db, slug, False)
    for slug, env in deployed:
        deployment_changed(tx.db, slug, env)
    for row in rows:
        keep_rule(tx, row.slug)
        _record_deletion(tx, row)
    tx.db.execute(agents.delete().where(agents.c.slug.in_(slugs)))
    clear_latest_runs(tx.db, (row.id for row in rows))
    removed = [
        RemovedAgent(slug=row.slug, version=row.version, in_production=row.slug in live)
        for row in rows
    ]
    return Removed(removed=removed, warnings=warnings)


def _require_unlisted(tx: Tx, slugs: Collection[str]) -> None:
    listing = links.select().filter_by(kind="agent").order_by(links.c.name, links.c.agent)
    staying = listing.where(links.c.name.in_(slugs), links.c.agent.not_in(slugs))
    if found := tx.db.execute(staying).all():
        slug = found[0].name
        leads = [link.agent for link in found if link.name == slug]
        names = [lead if tx.caller.reaches(lead) else "another agent" for lead in leads]
        raise Conflict(f"'{slug}' is a subagent of {some_of(names)}. Remove it there first.")


def _record_deletion(tx: Tx, row: AgentRow) -> None:
    names = {"id": row.id, "slug": row.slug, "team": row.profile.get("team", "")}
    tx.db.execute(deleted_agents.insert(), names | {"deleted_at": tx.now, "swept": False})
    copies = agent_files.update().filter_by(member=row.slug)  # which leads' bundles hold
    tx.db.execute(copies.values(member=as_deleted(row.id)))
    tx.audit("agent.delete", row.slug, version=row.version, **changed(row.profile, {}))


def _in_production(
    deployed: Mapping[tuple[str, Env], Deployment], canaries: Mapping[str, Canary]
) -> dict[str, str]:
    """Returns a warning for each of the agents that production runs."""
    warnings = {}
    for slug in sorted(slug for slug, env in deployed if env == "prod"):
        beside = f", with a canary of v{canaries[slug].version}" if slug in canaries else ""
        runs = f"Production runs '{slug}' v{deployed[slug, 'prod'].version}{beside}."
        warnings[slug] = f"{runs} Deleting it ends that at once."
    return warnings


def _take_from_keys(tx: Tx, slugs: Collection[str]) -> Iterator[str]:
    """Removes deleted agents from the keys that name them, and yields warnings.

    An empty list is every agent, so a key that has none left names those that it lost.
    """
    gone = set(slugs)
    for key in tx.db.execute(keys.select().order_by(keys.c.id)).all():
        if gone.isdisjoint(key.agents):
            continue
        if not (left := [slug for slug in key.agents if slug not in gone]):
            left = [as_deleted(slug) for slug in key.agents]
            which = f"The key '{key.name}'" if tx.caller.has("admin") else "A key"
            yield f"{which} was limited to {some_of(key.agents)}, and now reaches no agent."
        tx.db.execute(keys.update().filter_by(id=key.id).values(agents=left))
        difference = changed({"agents": key.agents}, {"agents": left})
        tx.audit("key.update", key.id, name=key.name, **difference)


def _limits_of(table: sa.Table, slugs: Collection[str]) -> sa.Select[*tuple[object, ...]]:
    return table.select().filter_by(scope_type="agent").where(table.c.scope.in_(slugs))
