import asyncio
import json
from pathlib import Path

import click

from greenroom.text import counted


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    type=click.Path(path_type=Path, allow_dash=True),
    help="A file, a folder, or - for standard input.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--schema", is_flag=True, help="Print the spec's JSON Schema, for an editor.")
def command(paths: tuple[Path, ...], files: tuple[Path, ...], as_json: bool, schema: bool) -> None:
    """Check agents' files for mistakes, with no server and no model.

    It reads them as `greenroom apply` would.
    """
    from greenroom.agents.problems import SpecError
    from greenroom.agents.spec.bundle import Bundle
    from greenroom.agents.spec.dataset import row_lines
    from greenroom.agents.spec.live_writes import live_writes
    from greenroom.agents.spec.schema import json_schema
    from greenroom.cli.spec_files import read_spec_files
    from greenroom.evals.selection import cases_of, dataset_files

    if schema:
        return click.echo(json.dumps(json_schema(), indent=2))
    if not paths + files:
        raise click.UsageError("Name a file or a folder to check, or - for standard input.")
    try:
        loaded = asyncio.run(read_spec_files(paths + files, needs_model=False))
    except SpecError as error:
        if not as_json:
            raise
        click.echo(json.dumps({"valid": False, "errors": error.as_json()}, indent=2))
        raise SystemExit(error.exit_status) from None
    content, contents, warnings = loaded.content, loaded.files.contents, [*loaded.warnings]
    for agent in content.agents:
        has_rows = dataset_files(agent.spec) <= contents.keys()
        cases = cases_of(agent.spec, files=contents) if has_rows else ()
        for write in live_writes(Bundle(slug=agent.slug, spec=agent.spec), cases=cases):
            warnings.append(f"{loaded.origins[agent.slug]}: {agent.slug}: {write}")
    if as_json:
        result = {"valid": True, "errors": [], "warnings": warnings, **content.document()}
        return click.echo(json.dumps(result, indent=2))
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    for agent in content.agents:
        rows = [contents.get(dataset.file) for dataset in agent.spec.datasets]
        in_files = sum(1 for frozen in rows if frozen for _ in row_lines(frozen))
        tests = counted(len(agent.spec.tests) - len(rows) + in_files, "test")
        if triggers := agent.spec.triggers:
            tests += f", {counted(len(triggers), 'trigger')} for a server"
        if monitors := agent.spec.monitors:
            tests += f", {counted(len(monitors), 'monitor')} for production"
        click.echo(f"{agent.slug}: {agent.spec.kind} agent, {tests} ({loaded.origins[agent.slug]})")
    sizes = (
        (content.agents, "agent"),
        (content.skills, "skill"),
        (content.mcp_servers, "MCP server"),
    )
    counts = [counted(len(entries), noun) for entries, noun in sizes if entries]
    return click.echo(f"Valid: {', '.join(counts) or 'nothing to apply'}.")
