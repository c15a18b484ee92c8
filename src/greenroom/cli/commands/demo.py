import os
import sys

import click


@click.command()
@click.option("--fast", is_flag=True, help="Do not pause between the steps.")
@click.option(
    "--keep/--no-keep",
    default=None,
    help="Leave the server up at the end, until you stop it.  [default: on a terminal]",
)
def command(fast: bool, keep: bool | None) -> None:
    """Watch an agent fail its test, get fixed and ship, and a canary roll back.

    It needs no key. The model is scripted, and everything else is real. It works in a temporary
    folder, touches none of your settings, and leaves nothing behind.
    """
    import asyncio

    from greenroom.cli.demo.story import run_demo

    watched = os.isatty(0) and os.isatty(1)
    keep = watched if keep is None else keep
    sys.exit(asyncio.run(run_demo(watched=watched, paced=watched and not fast, keep=keep)))
