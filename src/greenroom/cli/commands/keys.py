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
    help="What the key may do. `invoke` calls agents, `view` reads them, `user` does both "
    "and also edits and tests them, `release` also ships them, `approve` answers "
    "approvals, and `admin` does everything. May be repeated.",
)
@click.option(
    "--agent", "agents", multiple=True, help="Limit the key to this agent. May be repeated."
)
@click.option("--team", metavar="NAME", help="Limit the key to this team's agents.")
@click.option("--owner", metavar="PERSON", help="Make the key for this person. Only an admin can.")
@click.option(
    "--no-owner",
    is_flag=True,
    help="Make a key that belongs to nobody, so that offboarding a person does not end it. "
    "Only an admin can.",
)
@click.option(
    "--expires",
    metavar="TIME",
    help="When the key stops working: a date or a time in ISO 8601, in UTC by default.",
)
@click.option(
    "--names-users",
    is_flag=True,
    help="Let the key say which end user is asking, and create tokens for end users. Never "
    "put such a key in a web page.",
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
    """Create a key and print it.

    The key cannot be shown again.
    """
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
