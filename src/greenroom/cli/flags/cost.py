"""The limit on what a command's test runs may cost."""

import math

import click


def _dollars(_context: click.Context, _option: click.Parameter, most: float | None) -> float | None:
    if most is not None and not 0 < most < math.inf:
        raise click.BadParameter("must be a number of US dollars above 0.")
    return most


max_cost_option = click.option(
    "--max-cost",
    type=float,
    callback=_dollars,
    metavar="USD",
    help="Stop testing once this many US dollars are spent. A run that is stopped does not pass.",
)
