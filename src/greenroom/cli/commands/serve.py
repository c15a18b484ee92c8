import gc
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from greenroom.cli.flags.identity import identity_provider, with_identity_provider
from greenroom.cli.flags.process import (
    configure,
    with_data_dir,
    with_grace,
    with_logs,
    with_public_url,
    with_work,
)

_FILES = 65_536
# Between collections. At Python's 700, the objects of calls in flight are scanned again and again.
_YOUNG_OBJECTS = 20_000


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8090,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="The port to listen on.",
)
@with_public_url
@with_identity_provider
@with_data_dir
@click.option(
    "--concurrency",
    default=2048,
    show_default=True,
    type=click.IntRange(1),
    help="How many model calls may run at once on each connection.",
)
@click.option(
    "--queue",
    default=1024,
    show_default=True,
    type=click.IntRange(0),
    help="How many more may wait for each connection. Further callers get HTTP 429.",
)
@with_work
@click.option("--no-worker", is_flag=True, help="Leave tests and jobs to `greenroom worker`.")
@click.option(
    "--drain",
    envvar="GREENROOM_DRAIN",
    default=0,
    show_default=True,
    type=click.IntRange(0),
    metavar="SECONDS",
    help="How long to keep taking calls after SIGTERM, while /api/ready tells a load "
    "balancer to stop sending them.",
)
@with_grace
@with_logs
@click.option("--json", "as_json", is_flag=True, help="Announce the start as one line of JSON.")
def command(
    host: str,
    port: int,
    concurrency: int,
    queue: int,
    no_worker: bool,
    drain: int,
    grace: int,
    as_json: bool,
    **shared: Any,
) -> None:
    """Start a server that stores, tests and serves agents.

    At its first start, it prints an admin key and a link to the web console.
    """
    gc.set_threshold(_YOUNG_OBJECTS)  # before the imports, which it speeds up too

    import json
    import logging
    import resource

    import uvloop

    from greenroom.platform.identity.guesses import SHORT
    from greenroom.platform.identity.sign_ins import first_link
    from greenroom.server.serving import Stopping, open_server

    provider = identity_provider(shared)
    config = configure(**shared, identity_provider=provider)
    limits = replace(config.limits, concurrency=concurrency, queue=queue)
    config = replace(config, limits=limits, works=not no_worker)
    for name, value in (("ADMIN_TOKEN", config.admin_token), ("SECRET_KEY", config.secret_key)):
        if 0 < len(value) < SHORT:
            logging.getLogger(__name__).warning("GREENROOM_%s is short enough to guess.", name)

    async def serve() -> None:
        stopping = Stopping(drain, grace, finish_work=True)
        async with open_server(config, host, port, stopping) as server:
            url, folder, key = server.url, config.data_dir, server.platform.new_admin_key
            token = await first_link(server.platform)
            public = config.public_url or url
            link = token and f"{public}/sign-in#link={token}"
            started = {"url": url, "data_dir": str(folder), "admin_key": key, "sign_in_link": link}
            started |= {"public_url": public} if config.public_url else {}
            greeting = _greeting(url, public, folder, key, link)
            if provider:
                greeting += f"\nPeople sign in through {provider.issuer}."
                greeting += f"\nIts client's redirect address is {public}/sign-in/callback"
            click.echo(json.dumps(started) if as_json else greeting)
            gc.freeze()  # what exists now stays, so no collection need pause streams to scan it
            await server.serve()

    # Each open stream takes two sockets, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES if hard == resource.RLIM_INFINITY else min(hard, _FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    uvloop.run(serve())


def _greeting(url: str, public: str, folder: Path, key: str | None, link: str | None) -> str:
    behind = f", behind {public}" if public != url else ""
    greeting = f"Greenroom is serving at {url}{behind}\nData: {folder}"
    if key:
        greeting += f"\n\nAdmin key, shown only now: {key}\nSign in with: greenroom login {public}"
    if link:
        greeting += f"\nOpen the console, once and within 15 minutes: {link}"
    return greeting
