"""Joins a definition's two spellings, its own keys and those under `spec:`, into one spec."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from greenroom.agents.agent import Agent
from greenroom.agents.definition_keys import SPEC_ONLY
from greenroom.agents.tool_lists import implied_tools
from greenroom.spelling import closest

BODY = "the text below the frontmatter"
# Each of a definition's keys, and the keys of a spec that say the same.
_SAME = {
    "model": ("llm.connection", "llm.model", "harness.connection", "harness.model"),
    "effort": ("execution.effort",),
    "maxTurns": ("llm.max_steps", "execution.max_turns"),
    "tools": ("permissions.tools",),
    "disallowedTools": ("permissions.disallowed_tools",),
    "ask": ("permissions.ask",),
    "permissionMode": ("permissions.mode",),
    "timeoutMinutes": ("delegation.timeout_minutes",),
    "background": ("delegation.background",),
    "mcpServers": ("mcps",),
    BODY: ("instructions",),
    **{key: (key,) for key in ("skills", "tests", "judge", "sandbox", "triggers", "knowledge")},
    "monitors": ("monitors",),
}
_SPEC_KEYS = (
    *SPEC_ONLY,
    "knowledge",
    "permissions",
    "tools",
    "skills",
    "tests",
    "judge",
    "sandbox",
    "triggers",
    "monitors",
)
_SANDBOX_KEYS = {"repos", "credential", "setup", "network", "push", "max_cost_usd"}


def said_twice(keys: Mapping[str, int], spec: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Yields a line and a message for each of the keys that `spec` repeats."""
    for key, line in keys.items():
        for path in _SAME.get(key, ()):
            section, _, name = path.partition(".")
            value = spec.get(section)
            if value is not None and (not name or (isinstance(value, dict) and name in value)):
                yield line, f"{key} and spec.{path} say the same thing: keep one"


def is_sandbox(value: Any) -> bool:
    """Tells our `sandbox` from another product's key of that name, by its shape."""
    if isinstance(value, dict):
        return not value or not _SANDBOX_KEYS.isdisjoint(value)
    return str(value).lower() in ("true", "false", "yes", "no")


def is_triggers(value: Any) -> bool:
    """Tells our `triggers` from another product's, which are phrases or events with no task."""
    entries = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
    return any(len(each.keys() & {"name", "task", "cron", "webhook"}) > 1 for each in entries)


def is_monitors(value: Any) -> bool:
    """Tells our `monitors` from another product's list of things to watch."""
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def is_knowledge(value: Any, file: str) -> bool:
    """Tells our `knowledge`, a list of paths, from another product's list of topics."""
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        return False
    return any(
        item.startswith(("./", "../", "sha256:"))
        or (item and os.path.exists(os.path.join(os.path.dirname(file), item)))
        for item in value
    ) and all(item.isprintable() for item in value)


def sandbox_reach(written: Any) -> list[str]:
    """Names all that a `sandbox` has a test run or contact. It may be as yet unchecked."""
    given = written if isinstance(written, dict) else {}
    return [
        f"sandbox.{key} ({', '.join(map(str, value)) if isinstance(value, list) else value})"
        for key in ("setup", "network", "repos", "credential")
        if (value := given.get(key))
    ]


def is_spec(value: Any) -> bool:
    """Tells our `spec` from another product's: it has a key of ours, or nearly one."""
    if not isinstance(value, dict):
        return False
    return not value or any(closest(str(key), _SPEC_KEYS) for key in value)


def own_tool_names(spec: Mapping[str, Any]) -> set[str]:
    """Returns the names that `spec` gives to tools, which a tool list may therefore hold."""
    tools, sub_agents = (v if isinstance(v := spec.get(k), list) else [] for k in _NAMING)
    named = (str(tool.get("name")) for tool in tools if isinstance(tool, dict))
    return {
        *named,
        *implied_tools(sub_agents, memory="memory" in spec, knowledge="knowledge" in spec),
    }


_NAMING = ("tools", "sub_agents")


def spec_document(agent: Agent, model: str | None, *parts: Mapping[str, Any]) -> dict[str, Any]:
    """Spells the agent's model, effort, prompt and limits as a spec, and lays `parts` over it."""
    scope, effort = agent.scope, agent.options.effort
    permissions = {
        "tools": None if scope.allow is None else list(scope.allow),
        "disallowed_tools": list(scope.deny) or None,
        "ask": list(scope.ask) or None,
        "mode": agent.mode and agent.mode.value,
    }
    own = {
        "execution": {"effort": effort} if effort else None,
        "instructions": agent.instructions,
        "permissions": {key: value for key, value in permissions.items() if value is not None},
    }
    document: dict[str, Any] = {key: section for key, section in own.items() if section}
    for key, section in (item for part in parts for item in part.items()):
        both = isinstance(section, dict) and isinstance(document.get(key), dict)
        document[key] = document[key] | section if both else section
    if model and model.lower() != "inherit":  # A spec has no session to inherit from.
        return on_model(document, model)
    return document


def on_model(document: Mapping[str, Any], model: str) -> dict[str, Any]:
    """Returns a spec's document with `[owner:]connection[/model]` as its model."""
    connection, _, name = model.strip().partition("/")
    key = "harness" if document.get("harness") else "llm"
    section = document.get(key) or {}
    if not isinstance(section, dict):
        return dict(document)  # for the schema to refuse
    rest = {k: value for k, value in section.items() if k not in ("connection", "model")}
    chosen = {"connection": connection.rpartition(":")[2]} | ({"model": name} if name else {})
    return {**document, key: chosen | rest}
