"""Reads hooks, from settings, a definition or a skill. A guard that would not hold is an error."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from greenroom.agents.agent import Agent
from greenroom.agents.problems import did_you_mean
from greenroom.agents.skill import Skill
from greenroom.errors import ConfigError
from greenroom.local.loading.node import Node, SettingsFile
from greenroom.local.settings import (
    GUARD_EVENTS,
    HOOK_EVENTS,
    LONGEST_MATCHER,
    TOOL_EVENTS,
    Hook,
    matcher_finds,
)
from greenroom.policy.names import ALIASES, is_known, suggest
from greenroom.policy.rules import Rule

Dialect = Literal["greenroom", "claude"]

_SHAPE = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "…"}]}'
_FIELDS = ("type", "command", "args", "if", "timeout", "dialect", "async", "onFailure", "shell")
COSMETIC_FIELDS = ("statusMessage", "once")  # Claude Code itself ignores `once` outside a skill.
# Its events at which a hook guards nothing that can happen here. Any other may hold a guard.
_HARMLESS_EVENTS = (
    *("SessionStart", "SessionEnd", "Setup", "Notification", "MessageDisplay", "StopFailure"),
    *("SubagentStart", "PostToolUseFailure", "PermissionDenied", "PreCompact", "PostCompact"),
    *("InstructionsLoaded", "CwdChanged", "FileChanged", "DirectoryAdded", "WorktreeRemove"),
    *("TaskCreated", "TaskCompleted", "TeammateIdle", "Elicitation", "ElicitationResult"),
    "PostModelSwitch",
)
_SUBJECTS = {
    "SessionStart": ("startup", "resume", "clear", "compact"),
    "Notification": ("permission_prompt",),
    **dict.fromkeys(("PreCompact", "PostCompact"), ("manual", "auto")),
}
_PROJECT_DIR = re.compile(r"\$\{((?:CLAUDE|GREENROOM)_PROJECT_DIR)\}")


def may_guard(event: str) -> bool:
    """Says whether one of Claude Code's hooks at this event may be there to stop something."""
    return event not in _HARMLESS_EVENTS


def own_hooks(agent: Agent, warnings: list[str]) -> list[tuple[str, Hook]]:
    """Reads a definition's `hooks`, which are Claude Code's feature, and so in its dialect."""
    if not agent.hooks:
        return []
    node = Node(SettingsFile("", "", warnings), ("hooks",), agent.hooks)
    if agent.kind != "chat":
        raise node.error(f"a {agent.kind} agent has tools of its own, which no hook sees")
    return list(read_hooks(node, "claude"))


def skill_hooks(skill: Skill, warnings: list[str]) -> list[tuple[str, Hook]]:
    """Reads a skill's `hooks`. One that cannot run is left out, with a warning."""
    found: list[tuple[str, Hook]] = []
    node = Node(SettingsFile("", "", warnings), ("hooks",), skill.hooks or {})
    try:
        for event, group, entry in hook_entries(node):
            try:
                found += read_hooks(
                    replace(node, value={event: [group | {"hooks": [entry]}]}), "claude"
                )
            except ConfigError as error:
                warnings.append(f"a guard is left out: {error}")
    except ConfigError as error:
        warnings.append(f"a guard is left out: {error}")
    if any(event == "SessionStart" for event, _ in found):
        warnings.append("hooks.SessionStart: a skill loads too late for the session's start")
    return found


def hook_entries(hooks: Node) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yields each hook with its event and its group. Raises `ConfigError` for another shape."""
    for event, groups in hooks.members().items():
        for group in groups.items():
            if "hooks" not in group.members():
                raise group.error("an entry has no `hooks`, so neither it nor the rest was read")
            for entry in group.members()["hooks"].items():
                entry.members()
                yield event, group.value, entry.value


def read_hooks(node: Node, usual: Dialect = "greenroom") -> Iterator[tuple[str, Hook]]:
    """Yields each hook with its event. Raises `BadSettings`."""
    for event, groups in node.members().items():
        if event not in HOOK_EVENTS:
            hint = did_you_mean(event, HOOK_EVENTS, clause=True)
            if may_guard(event) and (usual == "claude" or _names_claude(groups)):
                fix = "Move the guard to an event that does, or remove it"
                raise groups.error(f"this event never fires here{hint or '.'} {fix}")
            groups.warn(f"this event never fires here{hint}")
            continue
        for group in groups.items():
            members = group.members(("matcher", "hooks", "dialect"))
            if "hooks" not in members:
                raise group.error(f"write each entry as {_SHAPE}")
            for entry in members["hooks"].items():
                reader = _HookReader(event, entry, _dialect(entry, _dialect(group, usual)))
                if hook := reader.read(members.get("matcher")):
                    yield event, hook


def _names_claude(groups: Node) -> bool:
    with suppress(ConfigError):  # What has no known event need have no known shape.
        for group in groups.items():
            entries = group.members()["hooks"].items() if "hooks" in group.members() else ()
            if any(_dialect(each, "greenroom") == "claude" for each in (group, *entries)):
                return True
    return False


def _dialect(node: Node, usual: Dialect) -> Dialect:
    if not (given := node.members().get("dialect")):
        return usual
    return "claude" if given.choice(("greenroom", "claude")) == "claude" else "greenroom"


class _HookReader:
    def __init__(self, event: str, entry: Node, dialect: Dialect) -> None:
        self._event = event
        self._entry = entry
        self._dialect = dialect
        self._fields = entry.members()

    def read(self, matcher: Node | None) -> Hook | None:
        fields = self._fields
        if (kind := fields.get("type")) and kind.text() != "command":
            self._lacks(kind, f"only hooks of type command run, and this is a {kind.text()}")
            return None
        if (shell := fields.get("shell")) and shell.text() != "bash":
            self._lacks(shell, f"hooks run in bash, and this one is for {shell.text()}")
            return None
        if "command" not in fields or not fields["command"].text():
            raise self._entry.error(f"a hook needs a command: {_SHAPE}")
        for key in fields.keys() - _FIELDS:
            unknown = f"unknown key, ignored{did_you_mean(key, _FIELDS, clause=True)}"
            if key in COSMETIC_FIELDS or not self._is_guard:
                fields[key].warn(unknown)
            else:
                raise fields[key].error("this guard needs a field that is unknown here: remove it")
        if "if" in fields and self._event not in TOOL_EVENTS:
            fields["if"].warn("only a tool call can meet it, so this hook never runs")
            return None
        if (aside := fields.get("async")) and not isinstance(aside.value, bool):
            raise aside.expected("true or false")
        pattern = self._matcher(matcher) if matcher else ""
        if matcher and pattern not in ("", "*") and (known := _SUBJECTS.get(self._event)):
            alternatives = re.sub(r"\s*[|,]\s*", "|", pattern)
            if not any(matcher_finds(alternatives, subject) for subject in known):
                matcher.warn(f"{pattern} is never met: here it can be {' or '.join(known)}")
                return None
        on_failure, in_background = fields.get("onFailure"), bool(aside and aside.value)
        can_block = self._event in GUARD_EVENTS and not in_background
        if on_failure and on_failure.value == "block" and not can_block:
            on_failure.warn(f"is ignored: it needs one of {', '.join(GUARD_EVENTS)}, and no async")
        return Hook(
            pattern,
            self._command(),
            (fields["timeout"].number() if "timeout" in fields else None) or None,
            dialect=self._dialect,
            only_if=self._condition(fields["if"]) if "if" in fields else None,
            in_background=in_background,
            on_failure=on_failure.choice(("block", "continue")) if on_failure else None,
        )

    @property
    def _is_guard(self) -> bool:
        return self._dialect == "claude" and may_guard(self._event)

    def _lacks(self, node: Node, what: str) -> None:
        if self._is_guard:
            raise node.error(f"{what}. Write this guard as a bash command, or remove it")
        node.warn(f"{what}, so it is ignored")

    def _command(self) -> str:
        """Returns a hook's command line.

        With `args`, every word is quoted, so that the shell reads nothing into it.
        """
        command = self._fields["command"]
        if self._is_guard and "CLAUDE_PLUGIN_ROOT" in str(self._entry.value):
            raise command.error("there are no plugins here: write the path of the guard's script")
        if "args" not in self._fields:
            return command.text()
        words = [command.text(), *(_verbatim(word) for word in self._fields["args"].items())]
        return " ".join(map(_quoted, words))

    def _condition(self, node: Node) -> Rule:
        try:
            rule = Rule.parse(node.text())
        except ConfigError as error:
            raise node.error(str(error)) from None
        if not is_known(rule.tool) and (meant := suggest(rule.tool)):
            raise node.error(f"there is no tool {rule.tool}, so it would never run: write {meant}")
        return rule

    def _matcher(self, node: Node) -> str:
        if (matcher := node.text()) in ("", "*"):
            return matcher
        if len(matcher) > LONGEST_MATCHER:
            raise node.error(f"it has over {LONGEST_MATCHER:,} characters: split the hook in two")
        try:
            re.compile(matcher)
        except (re.error, RecursionError, OverflowError) as error:
            fix = "write it like Edit|Write"
            raise node.error(f"not a regular expression ({error}): {fix}") from None
        if self._event in TOOL_EVENTS:
            self._check_tools(node, matcher)
        return matcher

    def _check_tools(self, node: Node, matcher: str) -> None:
        names = re.findall(r"[\w-]+", matcher)
        if self._dialect != "claude":
            if theirs := [name for name in names if name in ALIASES]:
                node.warn(
                    f"{theirs[0]} is Claude Code's name, but the hook is told of "
                    f"{ALIASES[theirs[0]]}. "
                    'If it was written for Claude Code, add "dialect": "claude" to it. '
                    f"If not, write {ALIASES[theirs[0]]}"
                )
            return
        fix = ""
        if re.fullmatch(r"\w+\(.*[ :*/].*\)", matcher) and is_known(names[0]):
            fix = f'write {names[0]}, and give the hook "if": "{matcher}"'
        elif not re.fullmatch(r"[\w\s|,-]+", matcher) or any(map(is_known, names)):
            return
        elif "NotebookEdit" in names:
            fix = "notebooks are changed with Edit and Write here, so guard those"
        elif meant := next(filter(None, map(suggest, names)), ""):
            fix = f"write {meant}"
        if fix and self._event in GUARD_EVENTS:
            raise node.error(f"meets no tool, so the guard would never run: {fix}")
        node.warn(f"meets no built-in tool: {fix}".removesuffix(": "))


def _verbatim(word: Node) -> str:
    word.text()  # which checks it, and also trims it
    return str(word.value)


def _quoted(word: str) -> str:
    parts = enumerate(_PROJECT_DIR.split(word))
    return "".join(f'"${p}"' if odd % 2 else p and shlex.quote(p) for odd, p in parts) or "''"
