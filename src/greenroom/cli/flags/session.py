"""The flags that choose a session, shared by `code` and `acp`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from greenroom.agents.fields import split_names
from greenroom.agents.values import MODE_SPELLINGS
from greenroom.cli.flags.project import config_from_option, workspace_option
from greenroom.policy.modes import Mode

if TYPE_CHECKING:
    from greenroom.local.options import SessionOptions

F = TypeVar("F", bound=Callable[..., Any])


class ModeChoice(click.Choice[str]):
    def __init__(self) -> None:
        super().__init__([mode.value for mode in Mode])

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Mode:
        return MODE_SPELLINGS.get(value) or Mode(super().convert(value, param, ctx))


def _positive(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise click.BadParameter("give an amount above 0, such as 0.50")
    return value


mode_flag = click.option(
    "--permission-mode", "mode", type=ModeChoice(), help="How much the agent may do without asking."
)
_FLAGS = (
    click.option(
        "-m",
        "--model",
        metavar="MODEL",
        help="The model: CONNECTION/MODEL, an alias from your settings, or mock.",
    ),
    workspace_option,
    click.option(
        "--agent",
        metavar="NAME|FILE",
        help="Run this agent, given by its name or by the path of its file.",
    ),
    click.option(
        "--agents",
        "adhoc",
        metavar="JSON",
        help="Define more agents for this run, as a JSON object with their names as keys.",
    ),
    mode_flag,
    click.option(
        "--allowedTools",
        "allowed_tools",
        metavar="RULE",
        multiple=True,
        help="Allow these calls without asking, as in 'Bash(make test)'. May be repeated.",
    ),
    click.option("--no-tools", is_flag=True, help="Offer the model no tools."),
    click.option(
        "--effort",
        type=click.Choice(["minimal", "low", "medium", "high", "max"]),
        help="How hard the model reasons.",
    ),
    click.option("--trust", is_flag=True, help="Trust the workspace's files for this run."),
    click.option("--sandbox", is_flag=True, help="Run commands in the sandbox."),
    config_from_option,
    click.option(
        "--max-cost",
        type=float,
        metavar="USD",
        callback=_positive,
        help="Stop once this many US dollars are spent.",
    ),
)


def session_flags(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def session_options(**flags: Any) -> "SessionOptions":
    from greenroom.local.options import SessionOptions

    rules = tuple(rule for text in flags.pop("allowed_tools") for rule in split_names(text))
    return SessionOptions(root=flags.pop("workspace"), allowed_tools=rules, **flags)
