from typing import Any

import click

from greenroom.cli.answers import Answer, outcome_of, table, when, with_server
from greenroom.cli.client import Client


@click.command()
@click.argument("slug", required=False)
@with_server
async def command(client: Client, slug: str | None) -> Answer:
    """List the server's agents, or one agent's versions and releases."""
    if slug is None:
        agents = await client.get_all("agents")
        return Answer(agents, _agents(agents))
    agent = await client.get("agents", slug)
    releases = await client.get_all("agents", slug, "releases")
    versions = table(
        ("VERSION", "SAVED", "BY", "THROUGH"),
        (
            (f"v{v['version']}", when(v["created_at"]), v["created_by"], v["source"])
            for v in reversed(agent["versions"])
        ),
    )
    history = table(
        ("PRODUCTION RAN", "SINCE", "BY", "BUNDLE"),
        (
            (f"v{r['version']}", when(r["deployed_at"]), r["deployed_by"], r["bundle"][:12])
            for r in releases
        ),
        "It has not been in production.",
    )
    return Answer(agent | {"releases": releases}, f"{_agents([agent])}\n\n{versions}\n\n{history}")


def _agents(agents: list[dict[str, Any]]) -> str:
    in_teams = any(agent["team"] for agent in agents)
    rows = (
        (
            agent["slug"],
            agent["kind"],
            f"v{agent['version']}",
            _running(agent["stage"]),
            _running(agent["prod"]) + _canary(agent.get("canary")),
            (test := agent["last_test"]) and f"{outcome_of(test)}, v{test['version']}",
            *([agent["team"]] if in_teams else []),
            agent["name"],
        )
        for agent in agents
    )
    team = ["TEAM"] if in_teams else []
    headings = ("AGENT", "KIND", "LATEST", "STAGE", "PROD", "LAST TEST", *team, "NAME")
    return table(headings, rows, "There are no agents. Add one with `greenroom apply -f FILE`.")


def _canary(canary: dict[str, Any] | None) -> str:
    return f", {canary['percent']}% on v{canary['version']}" if canary else ""


def _running(deployment: dict[str, Any] | None) -> str:
    if deployment is None:
        return ""
    return f"v{deployment['version']}{' (mock)' if deployment['mock'] else ''}"
