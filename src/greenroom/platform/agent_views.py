"""Reading agents: what each is, and where it stands."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.agents.spec.schema import Kind
from greenroom.platform.deployments import Deployment, address, deployments_of
from greenroom.platform.operations import Tx, reads
from greenroom.platform.shapes import Page, View
from greenroom.platform.storage.tables import agents, versions
from greenroom.platform.test_runs import TestRunSummary, latest_test_runs
from greenroom.platform.versions import CURRENT, AgentRow, current

# Each protocol's path under an agent's address.
ENDPOINTS = {"openai": "/v1", "agui": "/agui", "a2a": "/a2a", "mcp": "/mcp"}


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
    last_test: TestRunSummary | None
    endpoints: dict[Env, dict[str, str]]
    created_at: datetime
    updated_at: datetime


class AgentView(AgentSummary):
    versions: list[Version] = Field(description="Oldest first.")
    warnings: list[str] = Field(default_factory=list)


@reads("user")
def list_agents(tx: Tx, page: Page) -> list[AgentSummary]:
    query = CURRENT.where(tx.caller.visible(agents.c.slug)).order_by(agents.c.slug)
    return summaries(tx, tx.db.execute(page.of(query)).all())


@reads("user")
def get_agent(tx: Tx, slug: str) -> AgentView:
    [summary] = summaries(tx, [current(tx, slug)])
    history = sa.select(*(versions.c[name] for name in Version.model_fields))
    rows = tx.db.execute(history.where(versions.c.agent == slug).order_by(versions.c.version))
    return AgentView(**dict(summary), versions=[Version.model_validate(row) for row in rows])


def summaries(tx: Tx, rows: Sequence[AgentRow]) -> list[AgentSummary]:
    slugs = [row.slug for row in rows]
    deployed, tested = deployments_of(tx, slugs), latest_test_runs(tx.db, slugs)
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
            last_test=tested.get(row.slug),
            endpoints={env: _endpoints(address(tx, row.slug, env)) for env in ENVS},
            created_at=row.created_at,
            updated_at=row.updated_at,
        )
        for row in rows
    ]


def _endpoints(base: str) -> dict[str, str]:
    return {protocol: base + path for protocol, path in ENDPOINTS.items()}
