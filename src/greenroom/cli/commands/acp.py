from typing import Any

import click

from greenroom.cli.flags.session import session_flags, session_options


@click.command("acp")
@session_flags
def command(**flags: Any) -> None:
    """Run the coding agent for an editor, over the Agent Client Protocol.

    Your editor starts this command, and talks to it on standard input and output.
    """
    import asyncio

    from greenroom.acp.server import serve
    from greenroom.cli.stopping import on_signals, run

    async def until_stopped() -> None:
        serving = asyncio.create_task(serve(session_options(**flags)))
        on_signals(lambda: serving.cancelling() or serving.cancel())
        await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    run(until_stopped())
