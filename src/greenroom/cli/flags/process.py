"""The flags of the commands that run on a server's machine, and work on its database."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from greenroom.folders import data_dir

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from greenroom.platform.config import Config, IdentityProvider


F = TypeVar("F", bound=Callable[..., Any])

_ORIGIN = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?/?", re.ASCII | re.IGNORECASE)


def with_data_dir(command: F) -> F:
    """Gives a command `folder`."""
    return click.option(
        "--data-dir",
        "folder",
        envvar="GREENROOM_DATA_DIR",
        type=click.Path(file_okay=False, path_type=Path),
        callback=lambda _context, _option, given: (given or data_dir() / "server").expanduser(),
        help="The folder with the server's database and vault key.  [default: "
        "~/.local/share/greenroom/server]",
    )(command)


def with_logs(command: F) -> F:
    """Gives a command `log_level` and `log_format`."""
    level = click.option(
        "--log-level",
        envvar="GREENROOM_LOG_LEVEL",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="warning",
        show_default=True,
        help="How much to log. With info, each request and each run gets a line.",
    )
    format = click.option(
        "--log-format",
        envvar="GREENROOM_LOG_FORMAT",
        type=click.Choice(["json", "text"], case_sensitive=False),
        default=lambda: "text" if os.isatty(2) else "json",
        help="The format of the log.  [default: text on a terminal, otherwise json]",
    )
    return level(format(command))


def with_public_url(command: F) -> F:
    return click.option(
        "--public-url",
        envvar="GREENROOM_PUBLIC_URL",
        default="",
        metavar="URL",
        callback=lambda _context, _option, given: _public_url(given.strip()),
        help="The address at which clients reach the server, such as that of its TLS proxy. The "
        "links that the server gives out use it.",
    )(command)


def _public_url(given: str) -> str:
    if given and not _ORIGIN.fullmatch(given):
        raise click.BadParameter("must look like https://agents.example.com, with no path.")
    return given.lower().rstrip("/")


def with_grace(command: F) -> F:
    return click.option(
        "--grace",
        envvar="GREENROOM_GRACE",
        default=30,
        show_default=True,
        type=click.IntRange(0),
        metavar="SECONDS",
        help="How long work in flight may go on after SIGTERM or Ctrl-C.",
    )(command)


@contextmanager
def database_in(folder: Path) -> Iterator[tuple["Config", "Engine"]]:
    """Opens the database that `greenroom serve` would use."""
    from greenroom.platform.config import Config
    from greenroom.platform.storage.database import open_engine

    config = Config.from_environment(os.environ, folder)
    engine = open_engine(config.database)
    try:
        yield config, engine
    finally:
        engine.dispose()


def with_work(command: F) -> F:
    """Gives a command `allow_host`, `run_timeout`, `work_at_once` and `lease`."""
    hosts = click.option(
        "--allow-host",
        multiple=True,
        metavar="HOST",
        help="Let agents reach this private HOST or HOST:PORT. May be repeated.",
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
        help="How many test runs, and how many jobs, each worker runs at once. Give all workers "
        "the same number.",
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


def configure(
    folder: Path,
    allow_host: tuple[str, ...],
    run_timeout: int,
    work_at_once: int,
    lease: int,
    log_level: str,
    log_format: str,
    public_url: str,
    identity_provider: "IdentityProvider | None" = None,
) -> "Config":
    """Reads the flags that a server and a worker share, and sets up their logs."""
    from greenroom.platform.config import Config
    from greenroom.platform.telemetry.logs import set_up_logs
    from greenroom.runtime.services import Limits

    config = replace(
        Config.from_environment(os.environ, folder),
        public_url=public_url,
        identity_provider=identity_provider,
        allow_hosts=allow_host,
        limits=Limits(run_s=run_timeout),
        work_at_once=work_at_once,
        lease_s=lease,
    )
    set_up_logs(config, log_level, as_json=log_format == "json")
    return config
