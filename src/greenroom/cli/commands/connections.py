from typing import Any

import click

from greenroom.cli.answers import Answer, table, with_server
from greenroom.cli.client import Client
from greenroom.cli.credentials import from_variable
from greenroom.cli.flags.teams import chosen_teams, with_teams
from greenroom.cli.stdin import read_hidden
from greenroom.models.providers import PROVIDERS

_OF_A_PROVIDER = ("provider", "region", "project")


@click.group()
def command() -> None:
    """Manage the connections through which the server reaches models."""


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List connections. Only an admin sees more than their names."""
    found = await client.get_all("catalog", within="llm_connections")
    rows = (
        (
            *(entry.get(key) for key in ("name", "protocol", "model_name", "base_url")),
            entry.get("has_key") and "stored",
            ", ".join(entry.get("teams", ())) or ("protocol" in entry and "all"),
        )
        for entry in found
    )
    empty = "There are no connections. Add one with `greenroom connections set NAME`."
    headings = ("NAME", "PROTOCOL", "MODEL", "ADDRESS", "KEY", "TEAMS")
    return Answer(found, table(headings, rows, empty))


@command.command("set")
@click.argument("name")
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    metavar="NAME",
    help=f"One of {', '.join(PROVIDERS)}.",
)
@click.option("--region", help="The cloud region, for Bedrock and Vertex.")
@click.option("--project", help="The Google Cloud project, for Vertex.")
@click.option(
    "--protocol",
    type=click.Choice(["openai", "anthropic", "deepseek"]),
    help="The API that the service speaks, if you name no provider.",
)
@click.option(
    "--base-url", metavar="URL", help="The service's address. By default, the provider's own."
)
@click.option("--model", "model_name", help="The model for agents that name only this connection.")
@click.option(
    "--wire",
    type=click.Choice(["chat", "responses", "messages"]),
    help="The request format, if it is not the provider's usual one.",
)
@click.option(
    "--price-in", "price_in_per_mtok", metavar="USD", help="The price of a million input tokens."
)
@click.option(
    "--price-out", "price_out_per_mtok", metavar="USD", help="The price of a million output tokens."
)
@click.option(
    "--context-window",
    type=int,
    metavar="TOKENS",
    help="The size of the model's context window, if Greenroom does not know it.",
)
@click.option(
    "-H",
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Send this header with every request. Write a credential as secret://NAME. An empty "
    "value removes the header.",
)
@click.option(
    "--key-from-env",
    "variable",
    metavar="VARIABLE",
    help="Read the key from this environment variable.",
)
@click.option(
    "--no-key",
    is_flag=True,
    help="Store no key: the service needs none, or the server signs in with its machine's "
    "cloud credentials.",
)
@click.option("--keep-key", is_flag=True, help="Keep the stored key.")
@with_teams
@with_server
async def set_(
    client: Client,
    variable: str | None,
    no_key: bool,
    keep_key: bool,
    headers: tuple[str, ...],
    teams: tuple[str, ...],
    all_teams: bool,
    **given: Any,
) -> Answer:
    """Add a connection, or change some of its settings.

    It asks for the API key, or reads it from standard input, unless you pass --key-from-env,
    --no-key or --keep-key.
    """
    if bool(variable) + no_key + keep_key > 1:
        raise click.UsageError("Give only one of --key-from-env, --no-key and --keep-key.")
    known = await client.get_all("catalog", within="llm_connections")
    entry: dict[str, Any] = next((each for each in known if each["name"] == given["name"]), {})
    entry.pop("has_key", None)
    if given["provider"] not in (None, entry.get("provider")):
        entry = {name: value for name, value in entry.items() if name not in ("region", "project")}
    elif given["protocol"] not in (None, entry.get("protocol")):
        entry = {name: value for name, value in entry.items() if name not in _OF_A_PROVIDER}
    entry |= {name: value for name, value in given.items() if value is not None}
    entry |= chosen_teams(teams, all_teams)
    if headers:
        entry["headers"] = _changed(entry.get("headers", {}), headers)
    if not keep_key:
        key = "" if no_key else from_variable(variable) if variable else read_hidden("API key")
        entry |= {"api_key": key, "no_key": not key}
    saved = await client.request("POST", "catalog", "llm", body=entry)
    return Answer(saved, f"Connection {saved['name']}: {saved['action']}.")


def _changed(headers: dict[str, str], lines: tuple[str, ...]) -> dict[str, str]:
    for line in lines:
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon:  # the line is not repeated, since it may be a credential
            raise click.UsageError("Write each header as 'NAME: VALUE'.")
        headers = {key: old for key, old in headers.items() if key.lower() != name.lower()}
        headers |= {name: value} if value else {}
    return headers


@command.command()
@click.argument("name")
@with_server
async def rm(client: Client, name: str) -> Answer:
    """Delete a connection and its keys.

    It refuses while a deployed agent uses the connection.
    """
    return Answer(await client.request("DELETE", "catalog", "llm", name), f"Deleted {name}.")
