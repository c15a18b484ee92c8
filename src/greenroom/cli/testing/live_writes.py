"""Says what a test run could change in production, before it starts."""

import sys
from collections.abc import Iterable

import click

from greenroom.cli.warnings import warn
from greenroom.errors import ConfigError


def announce(warnings: Iterable[str], tools: Iterable[str], *, ask: bool) -> None:
    """Prints the warnings. With `ask`, a person at a terminal must agree to the tools' requests."""
    for warning in warnings:
        warn(warning)
    names = ", ".join(dict.fromkeys(tools))
    if not (ask and names and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    if not click.confirm(f"Let the tests call {names} in production?", err=True):
        raise ConfigError("No test was run.")
