"""A definition's keys, and the check that no limit is lost to a slip in one."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from greenroom.agents.fields import Field, Written
from greenroom.agents.frontmatter import MarkdownFile
from greenroom.agents.problems import Problem, did_you_mean, quoted
from greenroom.policy.modes import Mode
from greenroom.spelling import closest

LIMITS = ("tools", "disallowedTools", "permissionMode", "maxTurns", "timeoutMinutes", "isolation")
KEYS = (
    *LIMITS,
    *("name", "description", "model", "effort", "skills", "mcpServers", "background"),
    *("initialPrompt", "color", "hooks", "tests", "judge", "ask", "sandbox", "knowledge", "spec"),
    *("triggers", "monitors"),
)
# A spec's keys that a definition takes only under `spec:`.
SPEC_ONLY = (
    *("llm", "harness", "remote", "cors", "execution", "instructions", "mcps", "sub_agents"),
    *("memory", "plugins", "delegation", "channels", "approvals", "notify", "live_writes"),
)
# Other products' ways to hold an agent back. Running without them would widen it.
_GUARDS = ("hooks", "permission", "permissions", "readonly")
_SPELLINGS = {
    "tools": "tools",
    "allowedTools": "tools",
    "disallowedTools": "disallowedTools",
    "deniedTools": "disallowedTools",
    "blockedTools": "disallowedTools",
    "excludeTools": "disallowedTools",
    "disallowed": "disallowedTools",
    "deny": "disallowedTools",
    "permissionMode": "permissionMode",
}
_BURIED = re.compile(
    r"""[\s\-*"']*(tools|(?i:(?:dis)?allowed[ _-]?tools|permission[ _-]?mode)|hooks|maxTurns)"""
    r"""["'*]*(?:\s*[:=\uff1a]|\s+(?:[A-Z\[]|read-only|plan\b))"""
)


@lru_cache(maxsize=1024)
def limit_meant(key: str) -> str | None:
    return _SPELLINGS.get(closest(key, tuple(_SPELLINGS)) or "")


def is_field(key: str) -> bool:
    return key in KEYS or key.lower() in (*_GUARDS, "mode") or limit_meant(key) is not None


def key_problems(fields: Sequence[Field], path: str) -> Iterator[Problem]:
    seen: dict[str, int] = {}
    for field in fields:
        key, line = field.key, field.line
        if key not in KEYS:
            yield _unknown(field, path)
        elif key in seen:
            twice = f"{key} is already set on line {seen[key]}: keep one"
            essential = key in (*LIMITS, "hooks", "ask", "tests", "spec")
            yield Problem.on_line(path, line, "error" if essential else "warning", twice)
        seen[key] = line


def buried_limits(document: MarkdownFile, path: str) -> Iterator[Problem]:
    """Lines that were meant as limits, but would be read as part of some text."""
    suspects = [(document.body_line, document.body.partition("\n")[0])]
    for field in document.fields:
        nests = not field.inline and field.key not in ("description", "initialPrompt")
        for number, line in enumerate(field.below, field.line + 1):
            if not (line[:1].isspace() and (nests or field.is_block_scalar)):
                suspects.append((number, line))
    for number, line in suspects:
        if (match := _BURIED.match(line)) and (number != document.body_line or match.start(1) == 0):
            fix = "write it as `key: value`, unindented, between the --- lines"
            buried = f"{quoted(line.strip())} is not a field: {fix}"
            yield Problem.on_line(path, number, "error", buried)


def _unknown(field: Field, path: str) -> Problem:
    key, line = field.key, field.line
    value = "".join([field.inline, *field.below]) if isinstance(field, Written) else field.value
    written = str(value).strip().lower()
    if key.lower() in _GUARDS and written not in ("", "{}", "[]", "false"):
        instead = "write hooks" if key.lower() == "hooks" else "use tools and permissionMode"
        guard = f"{key} is a guard that is not supported: {instead}"
        return Problem.on_line(path, line, "error", guard)
    if key.lower() in _GUARDS:
        return Problem.on_line(path, line, "note", f"{key} is empty and is ignored")
    if meant := "permissionMode" if key == "mode" and written in tuple(Mode) else limit_meant(key):
        slip = f"unknown key {key!r} looks like a limit: write {meant}"
        return Problem.on_line(path, line, "error", slip)
    if key in SPEC_ONLY:
        misplaced = f"{key} is ignored here: put it under `spec:`"
        return Problem.on_line(path, line, "warning" if key == "live_writes" else "note", misplaced)
    ignored = f"unknown key {quoted(key)} is ignored{did_you_mean(key, KEYS, clause=True)}"
    near_a_limit = closest(key, KEYS) in LIMITS or key.lower() in ("ask", "asks")
    return Problem.on_line(path, line, "warning" if near_a_limit else "note", ignored)
