import re
from typing import Any

import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client
from greenroom.cli.credentials import from_variable
from greenroom.cli.flags.teams import chosen_teams, with_teams
from greenroom.cli.stdin import read_hidden
from greenroom.cli.warnings import warn

_UNBOUND = "none yet"
_HOW_IT_IS_BOUND = (
    "An admin must make the first deploy that uses it. From then on, it goes only to the hosts "
    "that this deploy sends it to, or signs only that agent's webhooks."
)
_WITH_PORT = re.compile(r"(\w+://)?(\[[^/]*\]|[^/:]+):\d+(/|$)")


@click.group()
def command() -> None:
    """Manage the server's secrets, which an agent's file names as secret://NAME."""


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List secrets, and the hosts that each may be sent to.

    No command shows a secret's value.
    """
    secrets = await client.get_all("secrets")
    rows = ((s["name"], when(s["updated_at"]), _hosts(s), _teams(s)) for s in secrets)
    headings = ("NAME", "UPDATED", "HOSTS", "TEAMS")
    return Answer(secrets, table(headings, rows, "The vault is empty."))


@command.command("set")
@click.argument("name")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    help="Where it may be sent: a host, or one with a path prefix. May be repeated.",
)
@click.option(
    "--from-env",
    "variable",
    metavar="VARIABLE",
    help="Read the value from this environment variable.",
)
@click.option("--keep-value", is_flag=True, help="Change only its hosts or teams.")
@with_teams
@with_server
async def set_(
    client: Client,
    name: str,
    hosts: tuple[str, ...],
    variable: str | None,
    keep_value: bool,
    teams: tuple[str, ...],
    all_teams: bool,
) -> Answer:
    """Add or replace a secret.

    It asks for the value, or reads it from standard input, unless you pass --from-env or
    --keep-value.
    """
    if variable and keep_value:
        raise click.UsageError("Give --from-env or --keep-value, not both.")
    new: dict[str, Any] = {"name": name, "hosts": hosts, **chosen_teams(teams, all_teams)}
    if not keep_value:
        new["value"] = from_variable(variable) if variable else read_hidden("Value")
    secret = await client.request("PUT", "secrets", body=new)
    for host in filter(_WITH_PORT.match, hosts):
        warn(f"The port in {host} is ignored. The secret may be sent to any port of that host.")
    limit = f" Teams: {_teams(secret)}." if secret.get("teams") else ""
    hint = f"\n{_HOW_IT_IS_BOUND}" if _hosts(secret) == _UNBOUND else ""
    return Answer(secret, f"Saved {name}. Hosts: {_hosts(secret)}.{limit}{hint}")


@command.command()
@click.argument("name")
@with_server
async def rm(client: Client, name: str) -> Answer:
    """Delete a secret.

    It refuses while a deployed agent uses the secret.
    """
    return Answer(await client.request("DELETE", "secrets", name), f"Deleted {name}.")


def _teams(secret: dict[str, Any]) -> str:
    return ", ".join(secret.get("teams", ())) or "all"


def _hosts(secret: dict[str, Any]) -> str:
    if agent := secret.get("signs_for"):
        return f"none: it signs for {agent}"
    return ", ".join(secret["hosts"]) or _UNBOUND
