from functools import partial
from pathlib import Path
from typing import Any

import click

from greenroom.cli.answers import Answer, table, with_server
from greenroom.cli.client import Client
from greenroom.errors import ConfigError
from greenroom.text import counted, printable

_PATH = click.Path(path_type=Path, allow_dash=True)


@click.command()
@click.argument("paths", nargs=-1, type=_PATH)
@click.option(
    "-f", "--file", "files", multiple=True, type=_PATH, help="A file, a folder, or - for stdin."
)
@click.option("-m", "--model", help="The CONNECTION[/MODEL] for definitions that name no model.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option(
    "--ship",
    is_flag=True,
    help="Then test and ship each agent that differs from what production runs.",
)
@click.option(
    "--drop-saved-cases",
    is_flag=True,
    help="Remove test cases that were saved in the console and are not in the files.",
)
@click.option(
    "--prune",
    metavar="SET",
    help="Remember these agents under the name SET, and delete those that were in SET before "
    "but are no longer in the files.",
)
@click.option(
    "--force", is_flag=True, help="With --prune, also delete agents that are in production."
)
@with_server
async def command(
    client: Client,
    paths: tuple[Path, ...],
    files: tuple[Path, ...],
    model: str | None,
    dry_run: bool,
    ship: bool,
    drop_saved_cases: bool,
    prune: str | None,
    force: bool,
) -> Answer:
    """Upload agents' files to the server, as new versions.

    Give it markdown definitions, YAML or JSON specs, or folders of them. If one file has an error,
    nothing is saved. Nothing is deployed unless you pass --ship.
    """
    from greenroom.agents.spec_files import gaps_in
    from greenroom.cli.files import find_missing, upload
    from greenroom.cli.spec_files import read_spec_files

    if not paths + files:
        raise click.UsageError("Name a file or a folder to apply, or - for standard input.")
    if ship and dry_run:
        raise click.UsageError("--dry-run saves nothing, so there is nothing to --ship.")
    if force and prune is None:
        raise click.UsageError("--force does nothing without --prune.")
    loaded = await read_spec_files(paths + files, model=model)
    local, missing = loaded.files.contents, await find_missing(client, loaded.content, loaded.files)
    if absent := [ref for ref in missing if ref not in local]:
        raise ConfigError(
            f"The files name {absent[0]}, which this key does not have on this server. Write its "
            "path in its place. `greenroom export --output FOLDER` does that, where it came from."
        )
    document = {"agents": [], **loaded.content.document()}
    query: dict[str, Any] = {"prune": prune, "force": int(force) or None}
    query["drop_saved_cases"] = int(drop_saved_cases) or None
    send = partial(client.request, "POST", "apply", body=document, **query)
    gap = prune and next(gaps_in(paths + files, loaded.files), None)
    if gap and (lacking := [each["slug"] for each in (await send(dry_run=1))["removed"]]):
        raise ConfigError(
            f"The files lack {', '.join(lacking)}, and {gap}. Nothing was saved. "
            "Mend or remove that, and apply again."
        )
    if not dry_run:
        await upload(client, {ref: local[ref] for ref in missing})
    result = await send(dry_run=int(dry_run))
    removed = result.get("removed", ())  # A server of 0.1.0 sends none.
    # Both sides check each spec, so a warning of the server's may repeat one with its file's name.
    fresh = [w for w in result["warnings"] if not any(own.endswith(w) for own in loaded.warnings)]
    result["warnings"] = loaded.warnings + fresh
    rows = [
        *(("skill", skill["name"], skill["action"]) for skill in result["skills"]),
        *(("mcp", server["name"], server["action"]) for server in result["mcp_servers"]),
        *(("agent", a["slug"], f"{a['action']}, v{a['version']}") for a in result["agents"]),
        *(
            ("agent", a["slug"], "deleted" + ", from production" * a["in_production"])
            for a in removed
        ),
    ]
    text = table((), rows, "The files hold nothing to apply.")
    if missing:
        size = sum(len(local[ref]) for ref in missing)
        result["uploaded"] = {"files": len(missing), "bytes": size}
        verb = "Would upload" if dry_run else "Uploaded"
        text = f"{verb} {counted(len(missing), 'file')} ({size:,} bytes).\n{text}"
    if not ship:
        text += "\nDry run: nothing was saved." if dry_run else ""
        would_fail = not force and any(each["in_production"] for each in removed)
        return Answer(result, text, failed=would_fail)
    from greenroom.cli.testing.on_server import ship_each

    # Subagents last: most will have gone with the agent that lists them.
    listed = {slug for agent in loaded.content.agents for slug in agent.spec.needs(agent.slug)}
    saved = sorted(result["agents"], key=lambda agent: agent["slug"] in listed)
    if saved and not click.get_current_context().params["as_json"]:
        click.echo(printable(text))  # now, since the tests may take minutes
        text = ""
    fared, lines = await ship_each(client, {a["slug"]: a["version"] for a in saved})
    result["warnings"] += [f"{s['agent']}: {w}" for s in fared["shipped"] for w in s["warnings"]]
    failed = bool(fared["refused"])
    waits = bool(fared["waiting"]) and not failed
    return Answer(result | fared, "\n".join(lines) or text, failed=failed, waiting=waits)
