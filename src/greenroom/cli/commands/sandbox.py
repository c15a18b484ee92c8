import asyncio

import click


@click.group()
def command() -> None:
    """Set up the sandbox for tests, jobs and `code --sandbox`."""


@command.command()
def install() -> None:
    """Add Node 22 for bubblewrap, or build the image for Docker or Podman.

    GREENROOM_SANDBOX chooses the back end.
    """
    from greenroom.sandbox.backends import chosen_backend

    backend = chosen_backend()
    click.echo(f"Setting up {backend.name}. A download may take a few minutes.", err=True)
    click.echo(asyncio.run(backend.install()))
