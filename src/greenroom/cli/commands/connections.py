from typing import TYPE_CHECKING, Any

import click

from greenroom.cli.answers import Answer, with_server
from greenroom.cli.credentials import from_variable
from greenroom.cli.formats import table
from greenroom.cli.stdin import read_hidden

if TYPE_CHECKING:
    from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """Keep the server's connections to models."""


@command.command()
@with_server
async def ls(client: "Client") -> Answer:
    """List connections. Only an admin sees more than their names."""
    found = await client.get_all("catalog", within="llm_connections")
    rows = (
        (
            *(entry.get(key) for key in ("name", "protocol", "model_name", "base_url")),
            entry.get("has_key") and "stored",
        )
        for entry in found
    )
    empty = "There are no connections. Add one with `greenroom connections set NAME`."
    return Answer(found, table(("NAME", "PROTOCOL", "MODEL", "ADDRESS", "KEY"), rows, empty))


@command.command("set")
@click.argument("name")
@click.option("--protocol", type=click.Choice(["openai", "anthropic", "deepseek"]))
@click.option("--base-url", metavar="URL", help="Without it, the vendor's own.")
@click.option("--model", "model_name", help="For specs that name no model.")
@click.option("--wire", type=click.Choice(["chat", "responses", "messages"]))
@click.option("--price-in", "price_in_per_mtok", metavar="USD", help="For a million tokens.")
@click.option("--price-out", "price_out_per_mtok", metavar="USD", help="For a million tokens.")
@click.option("--context-window", type=int, metavar="TOKENS")
@click.option("--key-from-env", "variable", metavar="VARIABLE", help="Take the key from there.")
@click.option("--no-key", is_flag=True, help="The provider needs none.")
@click.option("--keep-key", is_flag=True, help="Keep the stored key.")
@with_server
async def set_(
    client: "Client", variable: str | None, no_key: bool, keep_key: bool, **given: Any
) -> Answer:
    """Add a connection, or change the given settings of one.

    Its key comes from a prompt, stdin or --key-from-env.
    """
    if bool(variable) + no_key + keep_key > 1:
        raise click.UsageError("Give only one of --key-from-env, --no-key and --keep-key.")
    known = await client.get_all("catalog", within="llm_connections")
    entry: dict[str, Any] = next((each for each in known if each["name"] == given["name"]), {})
    entry.pop("has_key", None)
    entry |= {name: value for name, value in given.items() if value is not None}
    if not keep_key:
        key = "" if no_key else from_variable(variable) if variable else read_hidden("API key")
        entry |= {"api_key": key, "no_key": not key}
    saved = await client.request("POST", "catalog", "llm", body=entry)
    return Answer(saved, f"Connection {saved['name']}: {saved['action']}.")


@command.command()
@click.argument("name")
@with_server
async def rm(client: "Client", name: str) -> Answer:
    """Delete a connection that nothing deployed uses, and its keys."""
    return Answer(await client.request("DELETE", "catalog", "llm", name), f"Deleted {name}.")
