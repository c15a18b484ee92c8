"""The reports that `platform_dashboard` gives.

Whoever may call the agent can read them, so each lists the fields that it shows. They are names and
numbers: no spec, no secret, and nothing that anyone said.
"""

from dataclasses import replace
from typing import Any

from greenroom.platform.agents.views import get_agent, list_agents
from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Tx, reads
from greenroom.platform.core.shapes import Page
from greenroom.platform.errors import Invalid
from greenroom.platform.identity.audit import AuditEntry, AuditFilter, list_audit
from greenroom.platform.identity.people import agents_of_teams
from greenroom.platform.registry.versions import current
from greenroom.platform.releases.deployments import DeploymentFilter, list_deployments
from greenroom.platform.releases.test_runs import TestRunFilter, list_test_runs
from greenroom.platform.runs.usage import UsageFilter, overview, usage
from greenroom.platform.storage.teams import team_of_id, teams_with_members
from greenroom.tools.own.dashboard import ReportKind

# Only an admin can deploy an agent that has the tool, so it reads with an admin's rights.
DASHBOARD = Caller("dashboard", "platform_dashboard", Roles.of("admin"))
LATEST = 50  # test runs, and entries of the audit log

_DEPLOYED = {"version", "mock", "deployed_at"}
_AGENT: dict[str, Any] = {
    **dict.fromkeys(("slug", "name", "kind", "owner", "team", "version"), True),
    "stage": _DEPLOYED,
    "prod": _DEPLOYED,
    "last_test": {"version", "status", "summary"},
}
_DEPLOYMENT = {"agent", "env", "deployed_by", *_DEPLOYED}
_TEST_RUN = {"agent", "version", "models", "full", "mock", "outcome", "summary", "created_at"}


@reads("admin", after_metering=True)
def report_for(tx: Tx, agent_id: str, kind: ReportKind, slug: str | None) -> dict[str, Any]:
    """Returns an agent's report. Its team's members read its answers, so it shows no other team."""
    if (team := team_of_id(tx.db, agent_id)) in teams_with_members(tx.db):
        if kind == "audit":
            raise Invalid("The audit log is the server's, and this agent reads only its team.")
        roles = Roles.of("view", team=team)
        tx.caller = replace(tx.caller, roles=roles, team_of=agents_of_teams(tx.db, roles))
    return report.within(tx, kind, slug)


@reads("view", after_metering=True)
def report(tx: Tx, kind: ReportKind, slug: str | None) -> dict[str, Any]:
    """Returns one kind of report. The overview of one agent is the report `agent`."""
    if slug and kind != "audit":  # The log outlives a deleted agent.
        current(tx, slug)
    if kind == "tests":
        runs = list_test_runs.within(tx, TestRunFilter(agent=slug, limit=LATEST))
        return {"latest_test_runs": [r.model_dump(mode="json", include=_TEST_RUN) for r in runs]}
    if kind == "deployments":
        live = list_deployments.within(tx, DeploymentFilter(agent=slug, limit=1000))
        return {"deployments": [each.model_dump(mode="json", include=_DEPLOYMENT) for each in live]}
    if kind == "usage":
        return {
            f"usage_in_30_days_by_{by}": _usage(tx, UsageFilter(by=by, agent=slug, limit=1000))
            for by in ("agent", "day", "model")
        }
    if kind == "audit":
        entries = list_audit.within(tx, AuditFilter(target=slug, limit=LATEST))
        return {"latest_audit_entries": [_audit_entry(entry) for entry in entries]}
    if slug:
        agent = get_agent.within(tx, slug)
        return {
            "agent": agent.model_dump(mode="json", include=_AGENT, exclude={"last_test"}),
            **report.within(tx, "tests", slug),
            "usage_in_30_days_by_env": _usage(tx, UsageFilter(by="env", agent=slug)),
        }
    if kind == "agent":
        raise Invalid("The kind `agent` needs a slug. The kind `overview` lists the slugs.")
    agents = list_agents.within(tx, Page())
    return {
        "overview": overview.within(tx).model_dump(),
        "agents": [agent.model_dump(mode="json", include=_AGENT) for agent in agents],
        "usage_in_30_days": _usage(tx, UsageFilter()),
    }


def _usage(tx: Tx, wanted: UsageFilter) -> list[dict[str, Any]]:
    return [row.model_dump() for row in usage.within(tx, wanted)]


def _audit_entry(entry: AuditEntry) -> dict[str, Any]:
    """Leaves out a secret's name, and most of the detail, which holds notes and addresses."""
    shown = entry.model_dump(mode="json", include={"at", "actor", "action", "target"})
    if entry.action.startswith("secret."):
        del shown["target"]
    return shown | {key: entry.detail[key] for key in ("env", "version") if key in entry.detail}
