"""`greenroom mcp`: the servers that every session in a workspace gets."""

import asyncio
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from greenroom.cli.flags.project import output_option, workspace_option
from greenroom.cli.stdin import read_hidden
from greenroom.text import counted, printable

_SCOPES = click.Choice(["local", "project", "user"])


class _TakesACommandLine(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"No such option: {error.option_name}. If it is the server's, put `--` before "
                "the server's command.",
                ctx,
            ) from None


@click.group("mcp")
def command() -> None:
    """Manage the MCP servers that give tools to agents in the terminal."""


@command.command(cls=_TakesACommandLine)
@click.argument("name")
@click.argument("target", metavar="URL|COMMAND")
@click.argument("args", nargs=-1)
@click.option(
    "-s",
    "--scope",
    type=_SCOPES,
    default="local",
    help="Who gets the server. `local`, the default, is you in this project. `project` is "
    "everyone in this project, through .mcp.json. `user` is you in every project.",
)
@click.option(
    "-t",
    "--transport",
    type=click.Choice(["stdio", "http", "sse"]),
    help="Default: http for a URL, else stdio.",
)
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set this environment variable for the server's command.",
)
@click.option(
    "-H",
    "--header",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Send this header to the server's URL.",
)
@click.option(
    "--timeout", help="The time limit of one call: milliseconds, or a duration such as 10m."
)
@workspace_option
def add(
    name: str,
    target: str,
    args: tuple[str, ...],
    scope: str,
    transport: str | None,
    env: tuple[str, ...],
    header: tuple[str, ...],
    timeout: str | None,
    workspace: Path,
) -> None:
    """Add a server to a settings file.

    \b
    greenroom mcp add sqlite -- uvx mcp-server-sqlite --db-path ./app.db
    greenroom mcp add docs https://example.com/mcp -H 'Authorization: Bearer ${DOCS_TOKEN}'
    """
    from greenroom.local.mcp_entries import add_server

    transport = transport or ("http" if "://" in target else "stdio")
    if transport == "stdio" and header:
        raise click.UsageError("--header is for a URL. A command takes --env.")
    if transport != "stdio" and (env or args):
        raise click.UsageError("A URL takes no arguments and no --env. Use --header.")
    fields = {
        "type": transport,
        "command" if transport == "stdio" else "url": target,
        "args": list(args),
        "env": _pairs(env, "=", "--env takes NAME=VALUE"),
        "headers": _pairs(header, ":", "--header takes 'NAME: VALUE'"),
        "timeout": int(timeout) if timeout and timeout.isdecimal() else timeout,
    }
    written = {key: value for key, value in fields.items() if value not in (None, [], {})}
    path, warnings = add_server(workspace, scope, name, written)
    click.echo(printable(f"Added {name} to {path}. Try it with `greenroom mcp list`."))
    for warning in warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)


@command.command("list")
@output_option
@workspace_option
def list_servers(output: str, workspace: Path) -> None:
    """Connect to each server, and show whether it works."""
    from greenroom.local.mcp_entries import server_reports

    reports = asyncio.run(server_reports(workspace))
    if output == "json":
        click.echo(json.dumps({"servers": reports}, indent=2))
        return
    for report in reports:
        click.echo(printable(f"{report['name']}: {_state(report)}"))
        where = f", {report['transport']}: {report['address']}" if report["address"] else ""
        click.echo(printable(f"  {report['scope']}{where}"))
    if not reports:
        click.echo("No MCP servers. Add one with `greenroom mcp add`.")


@command.command()
@click.argument("name")
@output_option
@workspace_option
def get(name: str, output: str, workspace: Path) -> None:
    """Show a server's settings, state and tools."""
    from greenroom.local.mcp_entries import server_reports

    (report,) = asyncio.run(server_reports(workspace, name))
    if output == "json":
        click.echo(json.dumps(report, indent=2))
        return
    rows = {
        "file": f"{report['path']} ({report['scope']})",
        report["transport"]: report["address"],
        "env": ", ".join(report["env"]),
        "cwd": report["cwd"],
        "headers": ", ".join(report["headers"]),
        "timeout": report["timeout"],
    }
    lines = [f"  {label:9} {value}" for label, value in rows.items() if value]
    for label in ("tools", "prompts", "resources"):
        lines += [f"  {'' if at else label:9} {each}" for at, each in enumerate(report[label])]
    for line in (f"{name}: {_state(report)}", *lines):
        click.echo(printable(line))


@command.command()
@click.argument("name")
@click.option("-s", "--scope", type=_SCOPES, help="Needed when several scopes have the name.")
@workspace_option
def remove(name: str, scope: str | None, workspace: Path) -> None:
    """Remove a server from its settings file."""
    from greenroom.local.mcp_entries import remove_server

    for path in remove_server(workspace, scope, name):
        click.echo(printable(f"Removed {name} from {path}."))


@command.command()
@click.argument("name", metavar="NAME|URL")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option(
    "--client-id", help="The id of an OAuth client that you registered with the server yourself."
)
@click.option("--client-secret", is_flag=True, help="Ask for that client's secret.")
@click.option(
    "--callback-port",
    type=click.IntRange(1, 65535),
    help="The PORT in that client's redirect address, http://localhost:PORT/callback.",
)
@click.option("--scopes", default="", help="More scopes to ask for, with spaces between them.")
@workspace_option
def login(
    name: str,
    no_browser: bool,
    client_id: str | None,
    client_secret: bool,
    callback_port: int | None,
    scopes: str,
    workspace: Path,
) -> None:
    """Sign in to a remote server, by OAuth."""
    from greenroom.cli.browser import visit
    from greenroom.local.mcp_entries import remote_server
    from greenroom.tools.mcp.sign_in import sign_in

    server = asyncio.run(remote_server(workspace, name))
    settings = replace(
        server.sign_in,
        client_id=client_id or server.sign_in.client_id,
        callback_port=callback_port or server.sign_in.callback_port,
    )
    if client_secret and not settings.client_id:
        raise click.UsageError("--client-secret goes with --client-id.")

    def ask_secret(issuer: str) -> str | None:
        return read_hidden(printable(f"Client secret for {issuer}")) if client_secret else None

    server = replace(server, sign_in=settings)
    asyncio.run(
        sign_in(server, partial(visit, may_open=not no_browser), ask_secret, scopes.split())
    )
    click.echo(printable(f"Signed in to {name}."))


@command.command()
@click.argument("name", metavar="NAME|URL")
@workspace_option
def logout(name: str, workspace: Path) -> None:
    """Forget the sign-in to a server, and revoke it there."""
    from greenroom.local.mcp_entries import remote_server
    from greenroom.tools.mcp.sign_in import sign_out

    said = {
        "none": f"You are not signed in to {name}.",
        "revoked": f"Signed out of {name}.",
        "forgotten": f"Signed out of {name} here. The server did not revoke the sign-in.",
    }
    server = asyncio.run(remote_server(workspace, name))
    click.echo(printable(said[asyncio.run(sign_out(server))]))


def _pairs(texts: tuple[str, ...], separator: str, usage: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in texts]
    if not all(name.strip() and found for name, found, _ in parts):
        raise click.UsageError(usage)  # without the text, which may be a secret
    return {name.strip(): value.strip() for name, _, value in parts}


def _state(report: dict[str, Any]) -> str:
    if report["error"]:
        return f"{report['state']}: {report['error']}"
    if report["state"] == "disabled":
        return "disabled"
    more = (counted(len(report[f"{n}s"]), n) for n in ("prompt", "resource") if report[f"{n}s"])
    return ", ".join(["connected", counted(len(report["tools"]), "tool"), *more])
