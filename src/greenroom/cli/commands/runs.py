import click

from greenroom.cli.answers import Answer, with_server
from greenroom.cli.client import Client


@click.group()
def command() -> None:
    """Find and read the runs of a server's agents."""


@command.command()
@click.argument("id")
@with_server
async def show(client: Client, id: str) -> Answer:
    """Print a run with its conversation, feedback and verdicts."""
    run = await client.get("runs", id)
    return Answer(run, f"{run['id']}: {run['status']}")
