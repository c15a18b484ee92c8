import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from greenroom.cli.flags.project import (
    config_from_option,
    open_project,
    output_option,
    workspace_option,
)
from greenroom.cli.flags.session import mode_flag
from greenroom.policy.modes import Mode
from greenroom.text import counted, escaped_line, one_line, printable

if TYPE_CHECKING:
    from greenroom.agents.agent import Agent


_WIDEST_NAME = 32


@click.group()
def command() -> None:
    """List, check, explain and create this project's agents.

    These commands read local files. For the agents on a server, see `greenroom ls`.
    """


@command.command("list")
@output_option
@click.option(
    "--agents",
    "adhoc",
    metavar="JSON",
    help="Define more agents for this run, as a JSON object with their names as keys.",
)
@click.option("--trust", is_flag=True, help="Show the agents as they are when trusted.")
@config_from_option
@workspace_option
def list_agents(output: str, workspace: Path, **options: Any) -> None:
    """List the agents of this project, and your own."""
    from greenroom.local.project import NO_AGENTS

    project = open_project(workspace, **options)
    agents = [project.agents[name] for name in sorted(project.agents)]
    lint = [project.shorten(str(p)) for p in project.problems if p.severity != "note"]
    warnings = [*map(project.shorten, project.notices), *lint, *project.left_off]
    if output == "json":
        document = {"agents": list(map(_summary, agents)), "warnings": warnings}
        click.echo(json.dumps(document, indent=2))
        return
    _print_table(agents)
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    if not agents:
        click.echo(f"No agents yet. {NO_AGENTS}")


@command.command()
@config_from_option
@workspace_option
def check(workspace: Path, config_from: str | None) -> None:
    """Check agents, skills and settings for mistakes.

    The exit status is 1 if there is an error.
    """
    from greenroom.local.inspection.lint import lint_project
    from greenroom.local.settings import BadSettings

    try:
        project = open_project(workspace, config_from=config_from)
    except BadSettings as error:
        click.echo(f"error: {error}")
        raise SystemExit(1) from None
    problems = lint_project(project)
    for notice in project.notices:
        click.echo(f"warning: {project.shorten(notice)}")
    for p in problems:
        click.echo(project.shorten(f"{p.file}:{p.line}: {p.severity}: {p.message}"))
    for line_off in project.left_off:
        click.echo(f"note: {line_off}")
    severities = [problem.severity for problem in problems] + ["warning"] * len(project.notices)
    loaded = f"{counted(len(project.agents), 'agent')}, {counted(len(project.skills), 'skill')}"
    found = ", ".join(counted(severities.count(kind), kind) for kind in ("error", "warning"))
    click.echo(f"{loaded}: {found}.")
    if "error" in severities:
        raise SystemExit(1)


@command.command()
@click.argument("name")
@click.option("--personal", is_flag=True, help="Write it to ~/.config/agents, for every project.")
@workspace_option
def new(name: str, personal: bool, workspace: Path) -> None:
    """Write the file for a new agent, ready to edit."""
    import shlex

    from greenroom.local.onboarding.starter import write_starter

    project = open_project(workspace)
    path = write_starter(project, name, personal)
    click.echo(project.shorten(f"Wrote {path}"))
    click.echo(f"Edit it, then run: greenroom code --agent {shlex.quote(name.strip())}")


def _summary(agent: "Agent") -> dict[str, Any]:
    return {
        "name": agent.name,
        "description": agent.description,
        "path": agent.path,
        "tools": agent.scope.allow,
        "disallowedTools": agent.scope.deny,
        "ask": agent.scope.ask,
        "model": agent.model,
        "permissionMode": agent.mode,
    }


def _print_table(agents: list["Agent"]) -> None:
    rows = [
        (
            escaped_line(a.name),
            a.mode or "inherit",
            escaped_line(a.model or "inherit"),
            a.description,
        )
        for a in agents
    ]
    if not rows:
        return
    rows.insert(0, ("NAME", "MODE", "MODEL", "DESCRIPTION"))
    widths = [min(max(len(row[column]) for row in rows), _WIDEST_NAME) for column in range(3)]
    for *cells, description in rows:
        start = "".join(f"{cell:<{width}}  " for cell, width in zip(cells, widths, strict=True))
        room = max(shutil.get_terminal_size((120, 0)).columns - len(start), 20)
        click.echo(start + one_line(description, room))


@command.command()
@click.argument("name")
@click.option(
    "--under",
    metavar="PARENT",
    multiple=True,
    help="Show it as a subagent of this agent. Repeat it for a chain, with the main agent first.",
)
@mode_flag
@workspace_option
@config_from_option
@click.option(
    "--agents",
    "adhoc",
    metavar="JSON",
    help="Define more agents for this run, as a JSON object with their names as keys.",
)
@click.option("--trust", is_flag=True, help="Treat the workspace's files as trusted.")
@output_option
def explain(
    name: str,
    under: tuple[str, ...],
    mode: Mode | None,
    workspace: Path,
    config_from: str | None,
    adhoc: str | None,
    trust: bool,
    output: str,
) -> None:
    """Show the mode and tools that an agent ends up with, and why."""
    import dataclasses

    from greenroom.local.inspection import explanation

    project = open_project(workspace, adhoc=adhoc, trust=trust, config_from=config_from)
    found = explanation.explain(project, name, under, mode)
    if output == "json":
        click.echo(json.dumps(dataclasses.asdict(found), indent=2))
        return
    lines = [" → ".join(found.chain), "", f"Mode: {found.mode} ({found.mode_reason})"]
    width = max(len(tool.name) for tool in found.tools)
    for title, granted in (("Granted", True), ("Lost", False)):
        if tools := [tool for tool in found.tools if tool.granted is granted]:
            lines += ["", f"{title}:", *(f"  {t.name:{width}}  {t.reason}" for t in tools)]
    if found.problems:
        lines += ["", "This delegation would be refused:", *(f"  {p}" for p in found.problems)]
    click.echo(printable("\n".join(lines)))
