import click

from greenroom.cli.answers import Answer, table, when, with_environment, with_server, with_user
from greenroom.cli.client import Client
from greenroom.text import counted


@click.group()
def command() -> None:
    """See and delete the notes that deployed agents remember.

    A SPACE says whose notes they are: agent:SLUG, team:NAME or org.
    """


@command.command()
@click.argument("space", required=False)
@click.option(
    "--env", type=click.Choice(["stage", "prod"]), help="Only this environment.  [default: both]"
)
@click.option("-q", "--query", help="Search as an agent does, best match first.")
@with_user("Only this end user's.")
@with_server
async def ls(
    client: Client, space: str | None, env: str | None, query: str | None, user: str | None
) -> Answer:
    """List notes, newest first."""
    notes = await client.get_all("memory", space=space, env=env, query=query, user=user)
    headings = ("ID", "SPACE", "USER", "ENV", "WRITTEN", "BY", "NOTE")
    rows = (
        (
            *(n["id"], n["space"], n.get("user") or "all", n["env"]),
            *(when(n["created_at"]), n["written_by"], n["content"]),
        )
        for n in notes
    )
    return Answer(notes, table(headings, rows, "No notes."))


@command.command()
@click.argument("id", type=int)
@with_server
async def rm(client: Client, id: int) -> Answer:
    """Delete one note."""
    return Answer(await client.request("DELETE", "memory", str(id)), f"Deleted note {id}.")


@command.command()
@click.argument("space", required=False)
@with_user("Delete only this end user's notes. Without a SPACE, delete them from every agent.")
@with_environment
@with_server
async def clear(client: Client, space: str | None, user: str | None, env: str) -> Answer:
    """Delete all the notes of one space or one end user.

    It works on one environment at a time.
    """
    if space is None and user is None:
        raise click.UsageError("Give a SPACE, --user, or both.")
    cleared = await client.request("DELETE", "memory", space=space, env=env, user=user)
    whose = " in ".join(filter(None, (user, space)))
    return Answer(cleared, f"Deleted {counted(cleared['deleted'], 'note')} of {whose} ({env}).")
