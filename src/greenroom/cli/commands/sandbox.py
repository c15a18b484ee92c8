import asyncio

import click


@click.group()
def command() -> None:
    """Set up the sandbox for tests, jobs and `code --sandbox`."""


@command.command()
def install() -> None:
    """Install the programs that run inside the sandbox.

    For bubblewrap, it adds Node 22. For Docker or Podman, it builds the image. GREENROOM_SANDBOX
    says which of the three you use.
    """
    from greenroom.sandbox.backends import chosen_backend

    backend = chosen_backend()
    click.echo(f"Setting up {backend.name}. A download may take a few minutes.", err=True)
    click.echo(asyncio.run(backend.install()))
