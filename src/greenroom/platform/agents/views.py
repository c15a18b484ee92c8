"""Reading agents: what each is, and where it stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.agents.spec.schema import Kind
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page, View
from greenroom.platform.registry.versions import CURRENT, AgentRow, current
from greenroom.platform.releases.canaries import Canary, canaries_of
from greenroom.platform.releases.deployments import Deployment, address, deployments_of
from greenroom.platform.releases.test_runs import TestRunSummary, latest_test_runs
from greenroom.platform.runs.usage import DayUsage, daily_usage
from greenroom.platform.storage.tables import agents, versions
from greenroom.text import folded

# Each protocol's path under an agent's address.
ENDPOINTS = {"openai": "/v1", "anthropic": "", "agui": "/agui", "a2a": "/a2a", "mcp": "/mcp"}

DAYS = 14


class Version(View):
    version: int
    source: str
    created_by: str
    created_at: datetime


class AgentSummary(View):
    slug: str
    name: str
    objective: str = ""
    final_output: str = ""
    owner: str = ""
    team: str = ""
    visibility: str = ""
    kind: Kind
    version: int
    spec: dict[str, Any]
    stage: Deployment | None
    prod: Deployment | None
    canary: Canary | None
    last_test: TestRunSummary | None
    endpoints: dict[Env, dict[str, str]]
    created_at: datetime
    updated_at: datetime


class AgentView(AgentSummary):
    versions: list[Version] = Field(description="Oldest first.")
    warnings: list[str] = Field(default_factory=list)


@reads("view")
def list_agents(tx: Tx, page: Page) -> list[AgentSummary]:
    query = CURRENT.where(tx.caller.visible(agents.c.slug)).order_by(agents.c.slug)
    return summaries(tx, tx.db.execute(page.of(query)).all())


@reads("view")
def get_agent(tx: Tx, slug: str) -> AgentView:
    [summary] = summaries(tx, [current(tx, slug)])
    history = sa.select(*(versions.c[name] for name in Version.model_fields))
    rows = tx.db.execute(history.where(versions.c.agent == slug).order_by(versions.c.version))
    return AgentView(**dict(summary), versions=[Version.model_validate(row) for row in rows])


def summaries(tx: Tx, rows: Sequence[AgentRow]) -> list[AgentSummary]:
    slugs = [row.slug for row in rows]
    deployed, tested = deployments_of(tx, slugs), latest_test_runs(tx.db, slugs)
    canaries = canaries_of(tx.db, slugs)
    return [
        AgentSummary(
            **row.profile,
            slug=row.slug,
            kind="remote"
            if "remote" in row.spec
            else "harness"
            if "harness" in row.spec
            else "chat",
            version=row.version,
            spec=row.spec,
            stage=deployed.get((row.slug, "stage")),
            prod=deployed.get((row.slug, "prod")),
            canary=canaries.get(row.slug),
            last_test=tested.get(row.slug),
            endpoints={env: _endpoints(address(tx, row.slug, env)) for env in ENVS},
            created_at=row.created_at,
            updated_at=row.updated_at,
        )
        for row in rows
    ]


def _endpoints(base: str) -> dict[str, str]:
    return {protocol: base + path for protocol, path in ENDPOINTS.items()}


class AgentSearch(Page):
    q: str = Field(default="", max_length=200)  # part of a slug or a name


@dataclass(frozen=True)
class AgentUsage:
    agent: AgentSummary
    days: list[DayUsage | None]  # oldest first; None for a day with no call


@reads("view", after_metering=True)
def search_agents(tx: Tx, wanted: AgentSearch) -> list[AgentUsage]:
    """Lists agents with their daily usage, in the same few queries however many there are."""
    query = CURRENT.where(tx.caller.visible(agents.c.slug)).order_by(agents.c.slug)
    if words := folded(wanted.q.replace("\0", "").strip()):
        # Here, since SQLite knows the case of ASCII alone, and PostgreSQL that of its locale.
        names = tx.db.execute(sa.select(agents.c.slug, agents.c.profile["name"].as_string()))
        slugs = [slug for slug, name in names if words in slug or words in folded(name)]
        query = query.where(agents.c.slug.in_(slugs))
    found = summaries(tx, tx.db.execute(wanted.of(query)).all())
    days = last_days(tx.now, DAYS)
    daily = daily_usage(tx, [agent.slug for agent in found], DAYS)
    return [AgentUsage(agent, [daily.get((agent.slug, day)) for day in days]) for agent in found]


def last_days(now: datetime, count: int) -> list[str]:
    """Lists the last days as `runs.day` spells them, oldest first and today last."""
    return [(now - timedelta(days=ago)).date().isoformat() for ago in reversed(range(count))]
