"""The flags of a process that runs agents, and works the queues."""

import click

from greenroom.cli.flags.process import F


def with_work(command: F) -> F:
    """Gives a command `allow_host`, `run_timeout`, `work_at_once` and `lease`."""
    hosts = click.option(
        "--allow-host",
        multiple=True,
        metavar="HOST",
        help="A private host that a spec's tools may reach. May be repeated.",
    )
    timeout = click.option(
        "--run-timeout",
        default=600,
        show_default=True,
        type=click.IntRange(1),
        metavar="SECONDS",
        help="The time limit of one call to an agent.",
    )
    at_once = click.option(
        "--work-at-once",
        envvar="GREENROOM_WORK_AT_ONCE",
        default=4,
        show_default=True,
        type=click.IntRange(1),
        metavar="N",
        help="Test runs at once on each worker, and as many jobs. Give all workers the same.",
    )
    lease = click.option(
        "--lease",
        envvar="GREENROOM_LEASE",
        default=30,
        show_default=True,
        type=click.IntRange(1),
        metavar="SECONDS",
        help="How long this worker may be silent before others take its work.",
    )
    return hosts(timeout(at_once(lease(command))))
