from collections.abc import Callable

import click

from greenroom.cli.answers import Answer, table, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """Grant and revoke the roles of people and of groups."""


def _with_grant(function: Callable[..., None]) -> Callable[..., None]:
    roles = click.Choice(["view", "user", "release", "approve", "admin"])
    person = click.option("--person", metavar="NAME", help="For this person.")
    group = click.option("--group", metavar="NAME", help="For this group of the identity provider.")
    team = click.option("--team", metavar="NAME", help="In this team, not on the whole server.")
    return click.argument("role", type=roles)(person(group(team(function))))


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List the roles that were granted."""
    grants = await client.get_all("roles")
    rows = ((g["person"], g["group"], g["role"], g["team"] or "(whole server)") for g in grants)
    return Answer(grants, table(("PERSON", "GROUP", "ROLE", "TEAM"), rows, "There are no roles."))


@command.command()
@_with_grant
@with_server
async def grant(client: Client, **grant: str | None) -> Answer:
    """Give a role to a person or to a group."""
    given = await client.request("POST", "roles", body=grant)
    return Answer(given, given["summary"])


@command.command()
@_with_grant
@with_server
async def revoke(client: Client, **grant: str | None) -> Answer:
    """Take a role from a person or a group.

    Their keys lose it too.
    """
    taken = await client.request("POST", "roles", "revoke", body=grant)
    return Answer(taken, taken["summary"])
