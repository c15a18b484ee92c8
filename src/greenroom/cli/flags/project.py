"""What the commands that inspect a project share."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from greenroom.errors import ConfigError

if TYPE_CHECKING:
    from greenroom.local.project import Project


def _reachable(ctx: click.Context, param: click.Parameter, folder: Path) -> Path:
    try:
        folder.absolute()
    except FileNotFoundError:
        raise ConfigError("the current folder was deleted. Change to one that exists.") from None
    return folder


workspace_option = click.option(
    "-w",
    "--workspace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    callback=_reachable,
    help="The project's folder, if it is not the current one.",
)
config_from_option = click.option(
    "--config-from", metavar="REF", help="Read the project's files from this git ref."
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Print text or JSON.",
)


def open_project(workspace: Path, **options: Any) -> "Project":
    from greenroom.local.project import load_project

    return asyncio.run(load_project(workspace, **options))
