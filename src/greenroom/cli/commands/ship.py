import click

from greenroom.cli.answers import VERSION, Answer, with_note, with_server
from greenroom.cli.client import Client
from greenroom.cli.flags.canary import canary_option
from greenroom.cli.flags.cost import max_cost_option


@click.command()
@click.argument("slug")
@click.argument("version", type=VERSION, required=False)
@canary_option
@max_cost_option
@with_note
@with_server
async def command(
    client: Client,
    slug: str,
    version: int | None,
    canary: int | None,
    max_cost: float | None,
    note: str,
) -> Answer:
    """Test an agent on stage and, if it passes, put it in production.

    Its subagents are tested first. If you give a VERSION, it refuses unless that is still the
    latest one. The exit status is 3 if the release has to wait for a second person's approval.
    """
    from greenroom.cli.testing.on_server import ship

    return Answer(*await ship(client, slug, version, max_cost, canary, note))
