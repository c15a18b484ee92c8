from typing import Any

import click

from greenroom.cli.answers import Answer, table, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """List teams."""


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List teams, with their roles and number of agents."""
    teams = await client.get_all("teams")
    rows = ((t["name"], str(t["agents"]), ", ".join(map(_role, t["roles"]))) for t in teams)
    return Answer(teams, table(("TEAM", "AGENTS", "ROLES"), rows, "There are no teams."))


def _role(grant: dict[str, Any]) -> str:
    holder = grant["person"] or f"the group {grant['group']}"
    return f"{holder} ({grant['role']})"
