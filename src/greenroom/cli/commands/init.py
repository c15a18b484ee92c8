import asyncio
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from greenroom.cli.flags.project import open_project, workspace_option
from greenroom.text import counted, escaped_line

if TYPE_CHECKING:
    from greenroom.local.onboarding.set_up import SetUpResult

_MOST_CHOICES = 15


@click.command()
@click.option("-m", "--model", metavar="MODEL", help="Use this CONNECTION/MODEL.")
@click.option("-y", "--yes", is_flag=True, help="Take the suggested model without asking.")
@click.option(
    "--user", is_flag=True, help="Import your personal files from ~/.claude, for all projects."
)
@workspace_option
def command(model: str | None, yes: bool, user: bool, workspace: Path) -> None:
    """Set up this project: choose a model, and import any Claude Code files."""
    from greenroom.local.model_choice import HOW_TO_ADD_A_MODEL, named_model
    from greenroom.local.onboarding.offers import list_offers, suggest_aliases
    from greenroom.local.onboarding.set_up import set_up, set_up_user

    if user and model:
        raise click.UsageError("--user sets no model. Run init in a project for that.")
    if user:
        _show(asyncio.run(set_up_user(workspace)))
        return
    settings = open_project(workspace).settings
    offers = asyncio.run(list_offers(settings.connections))
    for failure in offers.failures:
        click.echo(f"Warning: {escaped_line(failure)}", err=True)
    if not model and not settings.model and offers.models:
        model = offers.models[0] if yes or not sys.stdin.isatty() else _choose(offers.models)
    if model:
        named_model(model, settings)  # refuses a name that no connection serves
    in_use = model or settings.model or os.environ.get("GREENROOM_MODEL")
    id = in_use and settings.model_aliases.get(in_use, in_use)
    aliases = suggest_aliases(id, offers.models) if id and "/" in id else {}
    report = asyncio.run(set_up(workspace, model, aliases))

    _show(report)
    project = report.project
    if not in_use:
        click.echo(f"No model yet: {HOW_TO_ADD_A_MODEL}. To look around, pass -m mock.")
    else:
        first = "" if project.agents else "`greenroom agents new NAME`, or "
        first = "`greenroom trust`, then " if project.untrusted else first
        click.echo(f"Next: {first}`greenroom code`.")


def _show(report: "SetUpResult") -> None:
    project = report.project
    _section("Set up", report.done)
    _section("Will not carry over", report.lost)
    _section("Guards that do not hold here, so no session starts", project.unresolved)
    _section("Needs your trust", project.left_off)
    click.echo(
        f"{counted(len(project.agents), 'agent')} and {counted(len(project.skills), 'skill')}."
    )


def _choose(models: list[str]) -> str:
    shown = models[:_MOST_CHOICES]
    for number, id in enumerate(shown, 1):
        click.echo(f"{number:>3}  {id}")
    if len(models) > len(shown):
        click.echo(f"     and {len(models) - len(shown)} more, which you can type by name")
    choices = {str(number): id for number, id in enumerate(shown, 1)} | {id: id for id in models}
    while (answer := click.prompt("Model", default="1").strip()) not in choices:
        click.echo(f"Type a number from 1 to {len(shown)}, or a CONNECTION/MODEL that is served.")
    return choices[answer]


def _section(title: str, lines: list[str]) -> None:
    if lines:
        click.echo(f"{title}:")
        click.echo("".join(f"  {escaped_line(line)}\n" for line in lines))
