from typing import Any

import click

from greenroom.cli.flags.session import session_flags, session_options


@click.command("acp")
@session_flags
def command(**flags: Any) -> None:
    """Serve the coding agent to an editor, over the Agent Client Protocol."""
    import asyncio
    import signal

    from greenroom.acp.server import serve

    async def until_stopped() -> None:
        serving = asyncio.create_task(serve(session_options(**flags)))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: serving.cancelling() or serving.cancel()
            )
        await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    asyncio.run(until_stopped())
