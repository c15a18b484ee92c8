import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@with_server
async def ls(client: Client) -> Answer:
    """List your keys or, as an admin, all keys."""
    keys = await client.get_all("keys")
    rows = (
        (
            key["id"],
            key["name"],
            key.get("owner"),
            ",".join(key["scopes"]) + (" (names users)" if key.get("names_users") else ""),
            (",".join(key["agents"]) or "all") + (f" in {key['team']}" if key.get("team") else ""),
            when(key["expires_at"]) or "never",
        )
        for key in keys
    )
    headings = ("ID", "NAME", "OWNER", "SCOPES", "AGENTS", "EXPIRES")
    return Answer(keys, table(headings, rows, "There are no keys."))


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["invoke", "view", "user", "release", "admin", "approve"]),
    multiple=True,
    default=["invoke"],
    show_default=True,
    help="user includes invoke and view, release includes user, and admin all. May be repeated.",
)
@click.option("--agent", "agents", multiple=True, help="Limits the key. May be repeated.")
@click.option("--team", metavar="NAME", help="Limits the key to one team's agents.")
@click.option("--owner", metavar="PERSON", help="As an admin, make it for someone else.")
@click.option("--no-owner", is_flag=True, help="As an admin, make one that no offboarding ends.")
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
    **newer: str | bool | None,
) -> Answer:
    """Create a key and print it. It cannot be shown again."""
    new: dict[str, object] = {"name": name, "scopes": scopes, "agents": agents}
    # Only what was given, so that an older server still takes the rest.
    new |= {"expires_at": expires, **{k: v for k, v in newer.items() if v not in (None, False)}}
    key = await client.request("POST", "keys", body=new, headers={"If-None-Match": "*"})
    click.echo(f"Created {key['id']}. Its key is shown only now.", err=True)
    return Answer(key, key["key"])


@command.command()
@click.argument("key", metavar="ID|NAME|OWNER/NAME")
@with_server
async def rm(client: Client, key: str) -> Answer:
    """Revoke a key."""
    return Answer(await client.request("DELETE", "keys", key), f"Revoked {key}.")
