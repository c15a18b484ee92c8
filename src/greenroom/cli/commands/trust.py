import sys
from pathlib import Path

import click

from greenroom.cli.flags.project import config_from_option, open_project, workspace_option
from greenroom.text import counted, escaped_line


@click.command()
@click.option("--list", "only_list", is_flag=True, help="Only show what is waiting for your trust.")
@click.option("--revoke", is_flag=True, help="Stop trusting this project's files.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--agent",
    "file",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Also trust this agent's file, for `greenroom code --agent FILE`.",
)
@config_from_option
@workspace_option
def command(
    only_list: bool,
    revoke: bool,
    yes: bool,
    file: str | None,
    config_from: str | None,
    workspace: Path,
) -> None:
    """Let this project's files run commands and widen permissions.

    A project's hooks, MCP servers and allow rules are off until you trust them. This command shows
    them, and asks before it turns them on.
    """
    from greenroom.local.trust import record_trust, revoke_trust

    if revoke:
        if only_list:
            raise click.UsageError("Pass --list or --revoke, not both.")
        revoked = revoke_trust(workspace.resolve())
        click.echo(f"Revoked trust in {counted(len(revoked), 'file')}.")
        return

    project = open_project(workspace, config_from=config_from, agent_file=file)
    if not project.untrusted:
        click.echo("Nothing here is waiting for trust.")
    shown: set[str] = set()
    # Trusting one file can bring others into view, such as the definitions in its agentDirs.
    while waiting := [item for item in project.untrusted if item.digest not in shown]:
        for item in waiting:
            shown.add(item.digest)
            click.echo(project.shorten(str(item.path)))
            for effect in item.withheld:
                click.echo(f"  {escaped_line(effect)}")
            for script in item.scripts:
                click.echo(project.shorten(f"  the script {script}, as it is now"))
        if only_list:
            return
        files = counted(len(waiting), "file")
        if not yes and sys.stdin.isatty() and not click.confirm(f"Trust {files}?"):
            raise SystemExit(1)
        record_trust(waiting)
        click.echo(f"Trusted {files}. A file that changes needs trust again.")
        project = open_project(workspace, config_from=config_from, agent_file=file)
