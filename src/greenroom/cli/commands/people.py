from collections.abc import Callable
from typing import Any

import click

from greenroom.cli.answers import Answer, table, when, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """List, add and offboard people."""


def _with_account(function: Callable[..., None]) -> Callable[..., None]:
    email = click.option("--email", help="The first account with this verified address is theirs.")
    subject = click.option("--subject", help="Their account's id at the identity provider.")
    return email(subject(function))


@command.command()
@click.argument("part", required=False)
@with_server
async def ls(client: Client, part: str | None) -> Answer:
    """List people with their roles, or those with PART in a name, an address or a group."""
    people = await client.get_all("people", q=part)
    rows = ((p["name"], p["email"], when(p["signed_in_at"]) or "never", _roles(p)) for p in people)
    return Answer(people, table(("NAME", "E-MAIL", "SIGNED IN", "ROLES"), rows, "There is nobody."))


@command.command()
@click.argument("name")
@_with_account
@with_server
async def add(client: Client, name: str, **account: str | None) -> Answer:
    """Add a person before their first sign-in, or as the owner of keys alone."""
    person = await client.request("POST", "people", body={"name": name, **account})
    return Answer(person, f"Added {person['name']}.")


@command.command()
@click.argument("name")
@_with_account
@with_server
async def link(client: Client, name: str, **account: str | None) -> Answer:
    """Give a person another account at the identity provider."""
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
    """End a person's sign-ins, keys and roles, and refuse their next sign-in."""
    ended = await client.request("POST", "people", name, "offboard")
    return Answer(ended, ended["summary"])


@command.command()
@click.argument("name")
@with_server
async def restore(client: Client, name: str) -> Answer:
    """Let an offboarded person sign in again. Their keys and own roles do not come back."""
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
