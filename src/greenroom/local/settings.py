"""The settings in force, once every file is merged and what is untrusted is left off."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from greenroom.agents.mcp_server import McpServer
from greenroom.agents.problems import Problem
from greenroom.errors import ConfigError
from greenroom.models.connection import Connection
from greenroom.policy.modes import Mode
from greenroom.policy.rules import Rule, Switch

TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
HOOK_EVENTS = (
    *("SessionStart", "UserPromptSubmit", *TOOL_EVENTS, "Notification"),
    *("SubagentStart", "SubagentStop", "Stop", "PreCompact", "PostCompact", "SessionEnd"),
)
GUARD_EVENTS = ("UserPromptSubmit", "PreToolUse", "PermissionRequest")  # before the step is taken
LONGEST_MATCHER = 2000
_MATCH_S = 0.1


class BadSettings(ConfigError):
    """A settings file is never skipped, since it may hold limits."""


@dataclass(frozen=True)
class Hook:
    """Describes a command that runs at an event."""

    matcher: str
    command: str  # for the shell; one that was written with `args` is quoted
    timeout_s: float | None = None
    dialect: Literal["greenroom", "claude"] = "greenroom"
    only_if: Rule | None = None
    in_background: bool = False
    on_failure: str | None = None  # "block" or "continue"
    waits: bool = False  # for trust. It does not run, and a person decides in its place.

    def is_imported_guard(self, event: str) -> bool:
        """Says whether it would hold a step back in Claude Code, and so must not be skipped."""
        return self.dialect == "claude" and event in GUARD_EVENTS and not self.in_background


class Connections(Mapping[str, Connection]):
    """Lists the usable connections. One that lacks a variable fails when asked for by name."""

    def __init__(self, entries: Mapping[str, Connection | str]) -> None:
        self._usable = {name: c for name, c in entries.items() if isinstance(c, Connection)}
        self.unusable = {name: why for name, why in entries.items() if isinstance(why, str)}

    def __getitem__(self, name: str) -> Connection:
        if name in self.unusable:
            raise ConfigError(self.unusable[name])
        return self._usable[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._usable)

    def __len__(self) -> int:
        return len(self._usable)


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    model_aliases: dict[str, str] = field(default_factory=dict)
    connections: Mapping[str, Connection] = field(default_factory=dict)  # the environment's too

    permission_mode: Mode | None = None
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    switches: tuple[Switch, ...] = ()

    mcp_servers: dict[str, McpServer] = field(default_factory=dict)
    hooks: dict[str, list[Hook]] = field(default_factory=dict)
    unresolved: tuple[Problem, ...] = ()  # imported guards that cannot be honoured
    worktree_setup: str | None = None
    agent_dirs: tuple[str, ...] = ()

    subagent_depth: int = 1
    subagent_concurrency: int = 8
    subagent_model: str | None = None


def matcher_finds(matcher: str, name: str) -> bool:
    """Searches a name for a hook's matcher. A search that takes too long counts as a match."""
    if re.fullmatch(r"[\w\s|,-]*", matcher):
        return bool(re.search(matcher, name))

    import regex

    from greenroom.regexes import has_huge_repeats

    try:
        return has_huge_repeats(matcher) or bool(regex.search(matcher, name, timeout=_MATCH_S))
    except (TimeoutError, regex.error):
        return True
