from collections.abc import Callable
from typing import Any

import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """List, add and offboard the people who use the server."""


def _with_account(function: Callable[..., None]) -> Callable[..., None]:
    email = click.option(
        "--email",
        help="Their email address. The first account that signs in with it, verified, becomes "
        "theirs.",
    )
    subject = click.option("--subject", help="Their account's id at the identity provider.")
    return email(subject(function))


@command.command()
@click.argument("part", required=False)
@with_server
async def ls(client: Client, part: str | None) -> Answer:
    """List people and their roles.

    With PART, it lists those whose name, email address or group contains that text.
    """
    people = await client.get_all("people", q=part)
    rows = ((p["name"], p["email"], when(p["signed_in_at"]) or "never", _roles(p)) for p in people)
    return Answer(people, table(("NAME", "E-MAIL", "SIGNED IN", "ROLES"), rows, "There is nobody."))


@command.command()
@click.argument("name")
@_with_account
@with_server
async def add(client: Client, name: str, **account: str | None) -> Answer:
    """Add a person who has not signed in yet.

    You can also add someone who only owns keys, and never signs in.
    """
    person = await client.request("POST", "people", body={"name": name, **account})
    return Answer(person, f"Added {person['name']}.")


@command.command()
@click.argument("name")
@_with_account
@with_server
async def link(client: Client, name: str, **account: str | None) -> Answer:
    """Link a person to another identity provider account."""
    if not any(account.values()):
        raise click.UsageError("Give --email or --subject.")
    person = await client.request("PUT", "people", name, "account", body=account)
    return Answer(
        person, f"{person['name']} now signs in as {person['subject'] or person['email']}."
    )


@command.command()
@click.argument("name")
@with_server
async def offboard(client: Client, name: str) -> Answer:
    """End all of a person's access.

    Their sign-ins, keys and roles end, and their next sign-in is refused.
    """
    ended = await client.request("POST", "people", name, "offboard")
    return Answer(ended, ended["summary"])


@command.command()
@click.argument("name")
@with_server
async def restore(client: Client, name: str) -> Answer:
    """Let an offboarded person sign in again.

    Their keys, and the roles that were granted to them directly, do not come back.
    """
    person = await client.request("POST", "people", name, "restore")
    return Answer(person, f"{person['name']} can sign in again.")


def _roles(person: dict[str, Any]) -> str:
    if person["offboarded_at"]:
        return f"offboarded at {when(person['offboarded_at'])}"
    return ", ".join(
        held["role"]
        + (f" in {held['team']}" if held["team"] else " on the whole server")
        + (f" (from {held['group']})" if held["group"] else "")
        for held in person["roles"]
    )
