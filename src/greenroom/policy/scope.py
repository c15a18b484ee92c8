"""A definition's `tools`, `disallowedTools` and `ask`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from greenroom.errors import ConfigError
from greenroom.policy.names import EDITORS, READERS, SHELL_COMPANIONS
from greenroom.policy.rules import Rule


@dataclass(frozen=True)
class Scope:
    """Narrows an agent's tools: `Bash(git log:*)` takes other commands away, and approves none."""

    allow: tuple[str, ...] | None = None  # None inherits
    deny: tuple[str, ...] = ()
    also: tuple[tuple[str, ...], ...] = ()  # further allowlists that bind, after `intersect`
    ask: tuple[str, ...] = ()  # calls that wait for a person

    def covers(self, tool: str) -> bool:
        """Says whether some call of the tool is within this scope."""
        return self.lists(tool) and not any(rule.bans(tool) for rule in self.denied)

    def lists(self, tool: str) -> bool:
        """Says whether a tool is listed or, for a name such as `mcp__s__*`, any such tool."""
        names = (tool, "Bash") if tool in SHELL_COMPANIONS else (tool,)
        return all(
            any(any(map(rule.names, names)) or Rule(tool).names(rule.tool) for rule in allowlist)
            for allowlist in self.allowlists
        )

    def limits_by_pattern(self, tool: str) -> bool:
        """Says whether an entry such as `Bash(git log:*)` allows only some calls of the tool."""
        tool = "Bash" if tool in SHELL_COMPANIONS else tool
        if any(_has_pattern_for(rule, tool) for rule in self.denied):
            return True
        listed = [[rule for rule in rules if rule.names(tool)] for rules in self.allowlists]
        return any(rules and all(rule.pattern for rule in rules) for rules in listed)

    def asks_about(self, tool: str) -> bool:
        """Says whether an ask rule covers some call of the tool."""
        return any(rule.asks_before(tool) or _has_pattern_for(rule, tool) for rule in self.asked)

    def intersect(self, other: "Scope") -> "Scope":
        """Combines both limits. `allow` becomes the entries that survive, for display."""
        deny = tuple(dict.fromkeys(self.deny + other.deny))
        ask = tuple(dict.fromkeys(self.ask + other.ask))
        if self.allow is None or other.allow is None:
            allow = other.allow if self.allow is None else self.allow
            return Scope(allow, deny, self.also + other.also, ask)
        shared = (*self._entries_within(other), *other._entries_within(self))
        also = (self.allow, other.allow, *self.also, *other.also)
        return Scope(tuple(dict.fromkeys(shared)), deny, tuple(dict.fromkeys(also)), ask)

    def _entries_within(self, other: "Scope") -> list[str]:
        def survives(rule: Rule) -> bool:
            return any(
                theirs.names(rule.tool) and (theirs.pattern is None or rule.pattern is not None)
                for theirs in _readable(other.allow or ())
            ) or (rule.tool in SHELL_COMPANIONS and other.lists(rule.tool))

        return [str(rule) for rule in _readable(self.allow or ()) if survives(rule)]

    @cached_property
    def allowlists(self) -> tuple[tuple[Rule, ...], ...]:
        """The lists of allowed tools. A call must be on every one of them."""
        lists = self.also if self.allow is None else (self.allow, *self.also)
        return tuple(map(_readable, lists))

    @property
    def subagent_types(self) -> list[str]:
        """The names in its `Task(a, b)` entries."""
        patterns = (rule.pattern for rule in _readable(self.allow or ()) if rule.tool == "Task")
        return [
            name.strip() for each in patterns if each for name in each.split(",") if name.strip()
        ]

    @cached_property
    def denied(self) -> tuple[Rule, ...]:
        return tuple(map(_denial, self.deny))

    @cached_property
    def asked(self) -> tuple[Rule, ...]:
        return tuple(map(_denial, self.ask))


def _has_pattern_for(rule: Rule, tool: str) -> bool:
    """Says whether a rule's pattern applies to a tool.

    A path that one file tool may not touch is as closed to the others of its sort.
    """
    alike = next((sort for sort in (READERS, EDITORS) if tool in sort), (tool,))
    return bool(rule.pattern) and any(map(rule.names, alike))


def _readable(entries: tuple[str, ...]) -> tuple[Rule, ...]:
    """Parses allow entries. One that cannot be read grants nothing."""
    rules = []
    for entry in entries:
        with suppress(ConfigError):
            rules.append(Rule.parse(entry))
    return tuple(rules)


def _denial(entry: str) -> Rule:
    """Parses a deny entry. One whose pattern cannot be read covers the whole tool."""
    try:
        return Rule.parse(entry)
    except ConfigError:
        return Rule(entry.partition("(")[0].strip())
