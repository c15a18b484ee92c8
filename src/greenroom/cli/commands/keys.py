import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List keys."""
    keys = await client.get_all("keys")
    rows = (
        (
            key["id"],
            key["name"],
            ",".join(key["scopes"]) + (" (names users)" if key.get("names_users") else ""),
            ",".join(key["agents"]) or "all",
            when(key["expires_at"]) or "never",
        )
        for key in keys
    )
    headings = ("ID", "NAME", "SCOPES", "AGENTS", "EXPIRES")
    return Answer(keys, table(headings, rows, "There are no keys."))


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["invoke", "user", "release", "admin", "approve"]),
    multiple=True,
    default=["invoke"],
    show_default=True,
    help="Each of the first four includes those before it, and only admin includes approve. "
    "May be repeated.",
)
@click.option("--agent", "agents", multiple=True, help="Limits the key. May be repeated.")
@click.option("--expires", metavar="TIME", help="A date or a time in ISO 8601, UTC by default.")
@click.option(
    "--names-users",
    is_flag=True,
    help="Believe the end users that it names, and let it mint their tokens. Keep it out of pages.",
)
@with_server
async def create(
    client: Client,
    name: str,
    scopes: tuple[str, ...],
    agents: tuple[str, ...],
    expires: str | None,
    names_users: bool,
) -> Answer:
    """Create a key and print it. It cannot be shown again."""
    new: dict[str, object] = {"name": name, "scopes": scopes, "agents": agents}
    new |= {"expires_at": expires, **({"names_users": True} if names_users else {})}
    key = await client.request("POST", "keys", body=new)
    click.echo(f"Created {key['id']}. Its key is shown only now.", err=True)
    return Answer(key, key["key"])


@command.command()
@click.argument("id")
@with_server
async def rm(client: Client, id: str) -> Answer:
    """Revoke a key."""
    return Answer(await client.request("DELETE", "keys", id), f"Revoked {id}.")
