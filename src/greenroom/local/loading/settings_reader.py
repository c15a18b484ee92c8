"""Reads one settings file. Anything invalid raises `BadSettings` with its line and the fix."""

import os
from dataclasses import dataclass, field
from typing import Any

from greenroom.agents.json_text import line_of, load_object
from greenroom.agents.mcp_server import (
    OAUTH_FIELDS,
    SERVER_FIELDS,
    McpServer,
    idle_fields,
    parse_mcp_server,
)
from greenroom.agents.problems import Problem, Unreadable
from greenroom.agents.values import MODE_SPELLINGS
from greenroom.agents.variables import UnsetVariable
from greenroom.errors import ConfigError
from greenroom.json_values import has_too_many_values
from greenroom.local.loading.claude_settings import RECORD
from greenroom.local.loading.connection_reader import read_connection
from greenroom.local.loading.files import decode
from greenroom.local.loading.hook_reader import read_hooks
from greenroom.local.loading.node import Node, SettingsFile
from greenroom.local.loading.rule_reader import is_on, read_rules
from greenroom.local.settings import BadSettings, Hook
from greenroom.models.connection import Connection
from greenroom.policy.modes import Mode
from greenroom.policy.rules import Switch
from greenroom.spelling import closest

KEYS = (
    *("model", "modelAliases", "connections", "permissionMode", "permissions", "mcpServers"),
    *("hooks", "worktreeSetup", "agentDirs", "subagentDepth", "subagentConcurrency"),
    *("subagentModel", "fallbackModel", "allowedTools", "$schema", RECORD),
)
_MOST_VALUES = 20_000
# A key that resembles one of these, and is not in its place, would drop a limit if it were ignored.
_LIMITS = {
    "permissions": "permissions",
    "permissionMode": "permissionMode",
    "defaultMode": "permissionMode, at the top level",
    **dict.fromkeys(
        ("deny", "denied", "disallow", "disallowedTools", "permissions.deny"),
        '"permissions": {"deny": […]}',
    ),
    **dict.fromkeys(("ask", "permissions.ask"), '"permissions": {"ask": […]}'),
    **{switch.value: f"{switch}, under permissions" for switch in Switch},
}


@dataclass(kw_only=True)
class SettingsLayer:
    """Holds what one settings file says, or several once they are merged."""

    model: str | None = None
    fallback_models: tuple[str, ...] | None = None
    subagent_model: str | None = None
    model_aliases: dict[str, str] = field(default_factory=dict)
    # In these two, text in place of an entry says which variable it lacks.
    connections: dict[str, Connection | str] = field(default_factory=dict)
    mcp_servers: dict[str, McpServer | str] = field(default_factory=dict)

    permission_mode: Mode | None = None
    allow: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    deny: list[str] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    hooks: list[tuple[str, Hook]] = field(default_factory=list)  # each with its event
    unresolved: list[Problem] = field(default_factory=list)
    worktree_setup: str | None = None
    agent_dirs: list[str] = field(default_factory=list)
    subagent_depth: int | None = None
    subagent_concurrency: int | None = None

    written: dict[str, Any] = field(default_factory=dict)  # the JSON, with no variable expanded

    def then(self, later: "SettingsLayer") -> "SettingsLayer":
        """Merges the two: lists accumulate, tables merge by name, and a later value wins."""
        merged: dict[str, Any] = {}
        for name, earlier in vars(self).items():
            value = getattr(later, name)
            if isinstance(value, list):
                merged[name] = list(dict.fromkeys([*earlier, *value]))
            elif isinstance(value, dict):
                merged[name] = earlier | value
            else:
                merged[name] = earlier if value is None else value
        return SettingsLayer(**merged)


def read_layer(path: str, content: bytes, warnings: list[str]) -> SettingsLayer:
    """Checks a file's content, and adds to `warnings` each part of it that has no effect."""
    try:
        text = decode(content)
        if has_too_many_values(content, _MOST_VALUES):
            raise Unreadable(1, f"it has over {_MOST_VALUES:,} values: make it shorter")
        written = load_object(text) if text.strip() else {}
    except Unreadable as error:
        raise BadSettings(str(Problem("", str(error), error.line, path))) from None
    known = ("mcpServers", "$schema") if path.endswith(".mcp.json") else KEYS
    layer = SettingsLayer(written=written)
    for key, node in _members(Node(SettingsFile(path, text, warnings), (), written), known).items():
        match key:
            case "model":
                layer.model = node.text() or None
            case "subagentModel":
                layer.subagent_model = node.text() or None
            case "fallbackModel":
                ids = node.items() if isinstance(node.value, list) else [node]
                layer.fallback_models = tuple(filter(None, (id.text() for id in ids)))
            case "modelAliases":
                layer.model_aliases = {name: id.text() for name, id in node.members().items()}
            case "connections":
                layer.connections = {n: read_connection(n, c) for n, c in node.members().items()}
            case "permissionMode":
                layer.permission_mode = MODE_SPELLINGS.get(node.text()) or Mode(
                    node.choice(tuple(Mode))
                )
            case "permissions":
                for name, member in _members(node, ("allow", "ask", "deny", *Switch)).items():
                    if name not in tuple(Switch):
                        getattr(layer, name).extend(read_rules(member, name))
                    elif is_on(member):
                        layer.switches.append(Switch(name))
            case "allowedTools":
                layer.allow += read_rules(node, "allow")
            case "mcpServers":
                layer.mcp_servers = {n: _server(n, s) for n, s in node.members().items()}
            case "hooks":
                layer.hooks = list(read_hooks(node))
            case "claudeImport":
                guards = node.members(("digest", "unresolved")).get("unresolved")
                layer.unresolved = [_unresolved(item) for item in guards.items()] if guards else []
            case "worktreeSetup":
                layer.worktree_setup = node.text() or None
            case "agentDirs":
                layer.agent_dirs = list(filter(None, (item.text() for item in node.items())))
            case "subagentDepth":
                layer.subagent_depth = node.count(least=0)
            case "subagentConcurrency":
                layer.subagent_concurrency = node.count(least=1)
    return layer


def _members(node: Node, known: tuple[str, ...]) -> dict[str, Node]:
    for key, member in node.members().items():
        # These two are as near to a limit as a slip is, and are none.
        meant = closest(key, (*_LIMITS, "allowedTools", "task"))
        if key not in known and meant in _LIMITS:
            home = "" if "permissions" in known or node.keys else " in settings.json"
            raise member.error(
                f"looks like a limit, but would be ignored: write {_LIMITS[meant]}{home}"
            )
    return node.members(known)


def _unresolved(item: Node) -> Problem:
    line = line_of(item.file.text, *item.keys, item.text())
    return Problem("", item.text(), line, item.file.path)


def _server(name: str, node: Node) -> McpServer | str:
    if (oauth := node.members(SERVER_FIELDS).get("oauth")) and isinstance(oauth.value, dict):
        oauth.members(OAUTH_FIELDS)
    try:
        server = parse_mcp_server(name, node.value, os.environ)
    except UnsetVariable as error:
        return node.say(f"skipped: {error}")
    except ConfigError as error:
        raise node.error(str(error)) from None
    for warning in idle_fields(server, node.value):
        node.warn(warning)
    return server
