import asyncio
from typing import get_args

import click

from greenroom.agents.spec.kinds import HarnessId


@click.group()
def command() -> None:
    """Install other makers' coding CLIs, so that they can run as agents."""


@command.command()
@click.argument(
    "ids", metavar="ID...", nargs=-1, required=True, type=click.Choice(get_args(HarnessId))
)
@click.option("--force", is_flag=True, help="Fetch it again, even if it is there.")
def install(ids: tuple[HarnessId, ...], force: bool) -> None:
    """Download a CLI, at the version that Greenroom supports.

    ID is claude-code, codex, hermes or deepseek-harness.
    """
    from greenroom.errors import GreenroomError
    from greenroom.runtime.harness import install as installer
    from greenroom.runtime.harness.clis import CLIS

    async def succeeds(id: HarnessId) -> bool:
        cli = CLIS[id]
        if force or installer.missing(cli):
            click.echo(f"Fetching {cli.package} {cli.version} from {cli.registry}…", err=True)
        try:
            click.echo(await installer.install(cli, again=force))
        except GreenroomError as error:
            click.echo(f"Error: {error}", err=True)
            return False
        return True

    async def all_succeed() -> bool:
        return all(await asyncio.gather(*map(succeeds, dict.fromkeys(ids))))

    if not asyncio.run(all_succeed()):
        raise SystemExit(1)


@command.command(name="list")
def list_() -> None:
    """List the CLIs, and show which are installed."""
    from greenroom.agents.spec.freeze import HARNESS_PROTOCOLS
    from greenroom.cli.answers import table
    from greenroom.runtime.harness.clis import CLIS
    from greenroom.runtime.harness.install import missing

    rows = [
        (id, cli.version, HARNESS_PROTOCOLS[id], "no" if missing(cli) else "yes")
        for id, cli in CLIS.items()
    ]
    click.echo(table(("ID", "VERSION", "PROTOCOL", "INSTALLED"), rows))
