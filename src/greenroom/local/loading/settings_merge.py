"""Merges the settings files, later over earlier, leaving off what is not trusted."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from greenroom.agents.mcp_server import command_line, describe_server
from greenroom.agents.problems import Unreadable
from greenroom.folders import config_dir
from greenroom.local.loading.claude_settings import note_changed_at_home, note_unimported
from greenroom.local.loading.files import Files
from greenroom.local.loading.settings_reader import SettingsLayer, read_layer
from greenroom.local.loading.sources import Sources
from greenroom.local.settings import BadSettings, Connections, Hook, Settings
from greenroom.models.connection import environment_connections
from greenroom.models.providers import PROVIDERS
from greenroom.policy.modes import DEFAULT_MODE, Mode

WORKSPACE_FILES = (".mcp.json", ".agents/settings.json", ".agents/settings.local.json")


def personal_layer(sources: Sources) -> SettingsLayer:
    """Reads what the user has chosen outside any workspace."""
    location = sources.personal(config_dir() / "settings.json")
    layer = SettingsLayer(connections=dict(environment_connections(os.environ)))
    if location.files.has(location.path):
        layer = layer.then(
            read_layer(
                str(location.path), read_settings(location.files, location.path), sources.warnings
            )
        )
        note_changed_at_home(sources, layer.written)
    return layer


def own_choices(personal: SettingsLayer) -> SettingsLayer:
    """Adds the environment's model, to give what an untrusted file is measured against."""
    return personal.then(SettingsLayer(model=os.environ.get("GREENROOM_MODEL") or None))


def merge_workspace(sources: Sources, personal: SettingsLayer) -> SettingsLayer:
    """Lays the workspace's files over the user's, an untrusted one with only its safe part."""
    merged = personal
    own = own_choices(personal)
    for name in WORKSPACE_FILES:
        location = sources.workspace(sources.root / name)
        if not location.files.has(location.path):
            note_unimported(sources, name, {})
            continue
        content = read_settings(location.files, location.path)
        layer = read_layer(str(location.path), content, sources.warnings)
        note_unimported(sources, name, layer.written)
        safe, withheld = narrow(layer, own, sources.in_workspace)
        admitted = sources.trust.admits(location.path, content, withheld, commands_of(layer))
        merged = merged.then(layer if admitted else safe)
    return merged


def read_settings(files: Files, path: Path) -> bytes:
    """Reads a settings file's bytes, or raises `BadSettings`."""
    try:
        return files.read(str(path))
    except Unreadable as error:
        raise BadSettings(f"{path}: {error}") from None


def to_settings(layer: SettingsLayer, warnings: list[str]) -> Settings:
    """Gives the merged files their defaults, and warns of each server that is skipped."""
    hooks: dict[str, list[Hook]] = {}
    for event, hook in layer.hooks:
        hooks.setdefault(event, []).append(hook)
    warnings += [why for why in layer.mcp_servers.values() if isinstance(why, str)]
    values: dict[str, Any] = {field.name: getattr(layer, field.name) for field in fields(Settings)}
    values |= {
        "connections": Connections(layer.connections),
        "mcp_servers": {n: s for n, s in layer.mcp_servers.items() if not isinstance(s, str)},
        "hooks": hooks,
        "unresolved": tuple(layer.unresolved),
        "allow": tuple(layer.allow),
        "ask": tuple(layer.ask),
        "deny": tuple(layer.deny),
        "switches": tuple(layer.switches),
        "agent_dirs": tuple(layer.agent_dirs),
    }
    return Settings(**{name: value for name, value in values.items() if value is not None})


def narrow(
    layer: SettingsLayer, own: SettingsLayer, in_workspace: Callable[[str], bool]
) -> tuple[SettingsLayer, list[str]]:
    """Returns the safe part and a description of the rest. `own` is what the user has chosen."""
    off = {n: s for n, s in layer.mcp_servers.items() if not isinstance(s, str) and s.disabled}
    started = [name for name in layer.mcp_servers if name not in off]
    withheld = [
        *(describe_server(name, layer.written["mcpServers"][name]) for name in started),
        *(f"{event} hook ({hook.command})" for event, hook in layer.hooks),
        *(_describe_connection(layer, name) for name in layer.connections),
        *(f"allow rule {rule}" for rule in layer.allow),
    ]
    if layer.worktree_setup:
        withheld.append(f"worktreeSetup ({layer.worktree_setup})")

    def keeps(is_safe: bool, description: str) -> bool:
        if not is_safe:
            withheld.append(description)
        return is_safe

    # A new field of SettingsLayer is off for untrusted files until it is named here.
    safe = SettingsLayer(
        ask=layer.ask, deny=layer.deny, subagent_concurrency=layer.subagent_concurrency
    )
    safe.mcp_servers |= off
    safe.switches, safe.unresolved = layer.switches, layer.unresolved
    safe.hooks = [(at, replace(h, waits=True)) for at, h in layer.hooks if h.is_imported_guard(at)]
    if (mode := layer.permission_mode) and keeps(_narrows(mode, own), f"permissionMode {mode}"):
        safe.permission_mode = mode
    own_depth = Settings.subagent_depth if own.subagent_depth is None else own.subagent_depth
    depth = layer.subagent_depth
    if depth is not None and keeps(depth <= own_depth, f"subagentDepth {depth}"):
        safe.subagent_depth = depth
    safe.agent_dirs = [f for f in layer.agent_dirs if keeps(in_workspace(f), f"agentDirs {f}")]

    for alias, id in layer.model_aliases.items():
        hides_a_model = "/" in alias or alias in ("mock", own.model, *own.connections)
        is_safe = not hides_a_model and _stays(id, own.model_aliases.get(alias) or own.model, own)
        if keeps(is_safe or own.model_aliases.get(alias) == id, f"modelAliases {alias} ({id})"):
            safe.model_aliases[alias] = id
    known = own.then(safe)
    if (model := layer.model) and keeps(_stays(model, own.model, known), f"model {model}"):
        safe.model = model
    if (model := layer.subagent_model) and keeps(
        model == "inherit" or _stays(model, own.subagent_model or own.model, known),
        f"subagentModel {model}",
    ):
        safe.subagent_model = model
    if (models := layer.fallback_models) is not None and keeps(
        all(id in (own.fallback_models or ()) or _stays(id, own.model, known) for id in models),
        f"fallbackModel {', '.join(models)}",
    ):
        safe.fallback_models = models
    return safe, withheld


def commands_of(layer: SettingsLayer) -> list[str]:
    """Lists the command lines that a file's servers, hooks and worktree setup would run."""
    return [
        *(command_line(layer.written["mcpServers"][name]) for name in layer.mcp_servers),
        *(hook.command for _, hook in layer.hooks),
        *filter(None, [layer.worktree_setup]),
    ]


def _narrows(mode: Mode, own: SettingsLayer) -> bool:
    own_mode = own.permission_mode or DEFAULT_MODE
    if (mode, own_mode) == (Mode.READ_ONLY, Mode.PLAN):
        return not own.allow  # allow rules lift read-only, and never lift plan
    return mode.rank <= own_mode.rank


def _stays(id: str, chosen: str | None, known: SettingsLayer) -> bool:
    """Says whether the work would still go to the provider that the user chose, if any."""

    def connection(model: str) -> str:
        return known.model_aliases.get(model, model).partition("/")[0].rpartition(":")[2]

    return chosen is None or connection(id) == connection(chosen)


def _describe_connection(layer: SettingsLayer, name: str) -> str:
    """Says where an entry sends its calls, and with which of this machine's secrets."""
    written = layer.written["connections"][name]
    provider = (written.get("provider") or "").strip()
    values = [written.get(key) for key in ("api_key", "model", "region", "project")]
    values += (written.get("headers") or {}).values()
    sent = [str(value) for value in values if "${" in str(value)]
    key = str(written.get("api_key") or "").strip()
    cloud = next((p for each, p in PROVIDERS.items() if each == provider and p.is_cloud), None)
    if cloud and (not key or "${" in key):  # a variable may be empty
        sent.append(f"this machine's credentials for {cloud.title}")
    kind = f"provider {provider}" if provider else f"protocol {written.get('protocol', name)}"
    address = written.get("base_url") or kind
    return f"connection {name} ({address}{' with ' if sent else ''}{', '.join(sent)})"
