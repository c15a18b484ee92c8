from typing import Any

import click

from greenroom.cli.flags.session import session_flags, session_options


@click.command("acp")
@session_flags
def command(**flags: Any) -> None:
    """Serve the coding agent to an editor, over the Agent Client Protocol."""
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
