from dataclasses import replace
from typing import Any

import click

from greenroom.cli.flags.process import (
    configure,
    with_data_dir,
    with_grace,
    with_logs,
    with_public_url,
    with_work,
)


@click.command()
@with_public_url
@with_data_dir
@with_work
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on, with --port."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="Serve /api/health, /api/ready and /metrics on this port. By default, a worker does "
    "not listen.",
)
@with_grace
@with_logs
def command(host: str, port: int | None, grace: int, **shared: Any) -> None:
    """Run a server's tests and jobs in a separate process.

    It needs the same database and vault key as the server.
    """
    import secrets

    import uvloop

    from greenroom.platform.maintenance.startup import place_of
    from greenroom.server.serving import Stopping, open_worker

    config = configure(**shared)
    # It serves nobody, and must not use up the generated admin key's one showing.
    config = replace(config, admin_token=config.admin_token or secrets.token_urlsafe())

    async def work() -> None:
        stopping = Stopping(grace_s=grace, finish_work=True)
        async with open_worker(config, host, port, stopping) as worker:
            database = place_of(worker.platform.database.engine)
            probes = f", and answers probes at {worker.url}" if worker.url else ""
            click.echo(f"Greenroom is working the queues of {database}{probes}")
            await worker.serve()

    uvloop.run(work())
