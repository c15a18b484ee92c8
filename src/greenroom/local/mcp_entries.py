"""The MCP servers in settings files: adding one, removing one, and finding out how each is."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greenroom.agents.mcp_server import McpServer, is_disabled, parse_mcp_server
from greenroom.agents.problems import listed
from greenroom.agents.variables import UnsetVariable
from greenroom.errors import ConfigError
from greenroom.local.loading.settings_reader import read_layer
from greenroom.local.project import load_project
from greenroom.local.settings_files import edit_settings, personal_settings_path
from greenroom.tools.mcp.connection import McpConnection
from greenroom.tools.mcp.masking import address, looks_secret


@dataclass(frozen=True, slots=True)
class McpEntry:
    name: str
    scope: str
    path: Path
    written: dict[str, Any]


def settings_files(root: Path) -> list[tuple[str, Path]]:
    """Lists the files with their scopes. A later one wins; `add` writes to a scope's first."""
    root = root.resolve()
    return [
        ("user", personal_settings_path()),
        ("project", root / ".mcp.json"),
        ("project", root / ".agents" / "settings.json"),
        ("local", root / ".agents" / "settings.local.json"),
    ]


def add_server(
    root: Path, scope: str, name: str, written: dict[str, Any]
) -> tuple[Path, list[str]]:
    """The file that it went to, and warnings."""
    path = next(path for each, path in settings_files(root) if each == scope)
    warnings = []
    try:
        parse_mcp_server(name, written, os.environ)
    except UnsetVariable as error:
        warnings.append(str(error))
    except ConfigError as error:
        raise ConfigError(f"cannot add {name!r}: {error}") from None

    def add(settings: dict[str, Any]) -> None:
        servers = settings["mcpServers"] = settings.get("mcpServers") or {}
        if name in servers:
            raise ConfigError(
                f"{path} already has a server named {name}. To replace it, first run "
                f"`greenroom mcp remove {name} --scope {scope}`."
            )
        servers[name] = written

    edit_settings(path, add)
    values = {**written.get("env", {}), **written.get("headers", {})}
    literal = [key for key, value in values.items() if looks_secret(key) and "${" not in value]
    if literal and scope != "user":
        warnings.append(
            f"{listed(literal)} is stored as plain text in the workspace. "
            "Write '${VARIABLE}' in its place to keep it out of git."
        )
    if (winner := _in_force(root)[name].path) != path:
        warnings.append(f"the server of the same name in {winner} outranks it")
    return path, warnings


def remove_server(root: Path, scope: str | None, name: str) -> list[Path]:
    entries = [entry for entry in _entries(root) if scope in (None, entry.scope)]
    found = [entry for entry in entries if entry.name == name]
    if not found:
        raise _unknown(name, {entry.name: entry for entry in entries})
    if len(scopes := list(dict.fromkeys(entry.scope for entry in found))) > 1:
        raise ConfigError(f"{name} is in the scopes {listed(scopes)}. Choose one with --scope.")
    for entry in found:
        edit_settings(entry.path, lambda settings: settings["mcpServers"].pop(name, None))
    return [entry.path for entry in found]


async def server_reports(root: Path, name: str | None = None) -> list[dict[str, Any]]:
    """Connects to the one named, or to all, as a session would. Nothing untrusted is started."""
    project = await load_project(root)
    entries = _in_force(root)
    if name is not None and name not in entries:
        raise _unknown(name, entries)
    untrusted = {item.path for item in project.untrusted}
    chosen = [entries[each] for each in sorted(entries) if name in (None, each)]
    async with asyncio.TaskGroup() as group:
        reports = [
            group.create_task(_report(entry, project.root, entry.path not in untrusted))
            for entry in chosen
        ]
    return [report.result() for report in reports]


async def remote_server(root: Path, name: str) -> McpServer:
    """Finds the server to sign in to: in settings, in a definition, or at the address given."""
    if "://" in name:
        return parse_mcp_server(name, {"url": name}, {})
    project, entries = await load_project(root), _in_force(root)
    if name in project.settings.mcp_servers:  # as a session has it, with untrusted files left out
        found = [project.settings.mcp_servers[name]]
    elif name in entries:
        if entries[name].path in {item.path for item in project.untrusted}:
            raise ConfigError(f"{name} is in a file that is not trusted. Run `greenroom trust`.")
        found = [parse_mcp_server(name, entries[name].written, os.environ)]
    else:
        own = (server for agent in project.agents.values() for server in agent.mcp_servers)
        found = list({s.url: s for s in own if not isinstance(s, str) and s.name == name}.values())
    if not found:
        trust = " If a definition has it, run `greenroom trust`." if project.untrusted else ""
        raise ConfigError(f"{_unknown(name, entries)}{trust} For any other, give its URL.")
    if len(found) > 1:
        raise ConfigError(f"Several agents have a server named {name}. Give its URL.")
    if found[0].disabled:
        raise ConfigError(f"{name} is disabled. Turn it on, or give its URL.")
    if not found[0].url:
        raise ConfigError(f"{name} is a program on this machine, which has no sign-in.")
    return found[0]


async def _report(entry: McpEntry, root: Path, trusted: bool) -> dict[str, Any]:
    shown = _as_written(entry)
    report = {
        "name": entry.name,
        "scope": entry.scope,
        "path": str(entry.path),
        "transport": shown.transport,
        "address": address(shown),
        "env": list(shown.env),
        "headers": list(shown.headers),
        "cwd": entry.written.get("cwd"),
        "timeout": entry.written.get("timeout"),
        "tools": [],
        "prompts": [],
        "resources": [],
    }
    if is_disabled(entry.written):
        return {**report, "state": "disabled", "error": None}
    if not trusted:
        return {**report, "state": "untrusted", "error": "run `greenroom trust` to use it"}
    try:
        connection = McpConnection(parse_mcp_server(entry.name, entry.written, os.environ), root)
    except ConfigError as error:
        return {**report, "state": "failed", "error": str(error)}
    try:
        await connection.connect()
        tools, prompts = connection.tool_names, connection.prompt_commands
        found = {"tools": tools, "prompts": prompts, "resources": connection.offer.resources}
        return {**report, **found, "state": connection.state, "error": connection.error}
    finally:
        await connection.aclose()


def _as_written(entry: McpEntry) -> McpServer:
    """Makes a server's settings with each `${VAR}` left in, so that no value is shown."""
    written = entry.written
    kind = written.get("type", "http" if written.get("url") else "stdio")
    return McpServer(
        name=entry.name,
        transport="stdio" if kind == "stdio" else "sse" if kind == "sse" else "http",
        command=str(written.get("command", "")),
        args=tuple(map(str, written.get("args") or ())),
        url=str(written.get("url", "")),
        env=_texts(written.get("env")),
        headers=_texts(written.get("headers")),
    )


def _texts(table: object) -> dict[str, str]:
    return {key: str(value) for key, value in table.items()} if isinstance(table, dict) else {}


def _entries(root: Path) -> list[McpEntry]:
    entries = []
    for scope, path in settings_files(root):
        try:
            content = path.read_bytes() if path.is_file() else b""
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        servers = read_layer(str(path), content, []).written.get("mcpServers") or {}
        entries += [McpEntry(name, scope, path, raw) for name, raw in servers.items() if raw]
    return entries


def _in_force(root: Path) -> dict[str, McpEntry]:
    return {entry.name: entry for entry in _entries(root)}


def _unknown(name: str, entries: Mapping[str, McpEntry]) -> ConfigError:
    known = f"There are: {listed(entries)}." if entries else "Add one with `greenroom mcp add`."
    return ConfigError(f"No MCP server is named {name!r}. {known}")
