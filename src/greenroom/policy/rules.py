"""Allow, ask and deny rules, as they are written: `Tool` or `Tool(pattern)`."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import islice

from greenroom.errors import ConfigError
from greenroom.policy.globs import expand_braces
from greenroom.policy.mcp_names import PREFIX, without_digests
from greenroom.policy.names import (
    ALIASES,
    EDITORS,
    READERS,
    SHELL_COMPANIONS,
    canonical,
    is_known,
    suggest,
)

_RULE = re.compile(r"(mcp__[^\s(),]+|[\w.*-]+)\s*(?:\((.*)\))?", re.DOTALL)
_TAKE_A_PATTERN = (*READERS, *EDITORS, "Bash", "WebFetch", "Task", "Skill")
_LONGEST_PATH = 5000  # characters of a path's pattern
_MOST_SPELLINGS = 1000  # that its braces make
_MOST_OPEN_BRACKETS = 20  # fnmatch reads from each one to the end
IN_BACKGROUND = "run_in_background:true"  # the one argument that a deny or ask rule can match
# Claude Code can match others too, as in `Bash(timeout:5000)`. Read as our own patterns, these
# would match nothing. `Bash(timeout:*)` is a command, and is left alone.
_ARGUMENTS = {
    "Bash": r"run_in_background\s*:|(command|description|timeout)\s*:(?!\*$)",
    "Task": r"(run_in_background|subagent_type|description|prompt)\s*:",
    "Skill": r"args\s*:",
    **dict.fromkeys(
        (*READERS, *EDITORS),
        r"(file_path|path|pattern|glob|output_mode|offset|limit|content|replace_all)\s*:",
    ),
}


@dataclass(frozen=True, slots=True)
class Rule:
    tool: str  # may hold `*`, as in `mcp__github__*`
    pattern: str | None = None  # None covers every call of the tool

    @classmethod
    def parse(cls, text: str) -> "Rule":
        found = _RULE.fullmatch(text.strip())
        if not found:
            raise ConfigError(
                f"cannot read the rule {text!r}: write Tool or Tool(pattern), as in Bash(make test)"
            )
        tool = canonical(found[1])
        pattern = found[2] and found[2].strip()
        if pattern is None or pattern == "*":
            return cls(tool)
        if tool in ("Bash", "Task") and pattern.replace(" ", "") == IN_BACKGROUND:
            return cls(tool, IN_BACKGROUND)
        if fault := _pattern_fault(tool, pattern):
            raise ConfigError(f"cannot read the rule {text[:200]!r}: {fault}")
        return cls(tool, pattern)

    def names(self, tool: str) -> bool:
        return self.tool == tool or ("*" in self.tool and fnmatchcase(tool, self.tool))

    def allows(self, tool: str) -> bool:
        """Whether, as an allow rule, it covers every call. `mcp__s` covers a server's tools."""
        is_server = self.tool.startswith(PREFIX) and "__" not in self.tool.removeprefix(PREFIX)
        under = is_server and tool.startswith(f"{self.tool}__")
        return self.pattern is None and (under or self.names(tool))

    def bans(self, tool: str) -> bool:
        """Says whether, as a deny rule, it takes the whole tool away."""
        if self.pattern is not None:
            # No pattern can be matched against a file's own tool, so it might cover any call.
            return self.names(tool) and not is_known(tool)
        if tool.startswith(PREFIX):
            spellings = (tool, without_digests(tool))
            return any(self.names(each) or each.startswith(f"{self.tool}__") for each in spellings)
        # A file's own tool may be called `Read`, which a rule has by now spelt `ReadFile`.
        stands_for = "Bash" if tool in SHELL_COMPANIONS else ALIASES.get(tool)
        return self.names(tool) or self.tool == stands_for

    def asks_before(self, tool: str) -> bool:
        """Whether, as an ask rule, it covers every call of the tool. `Edit` covers any edit."""
        if tool in SHELL_COMPANIONS:  # Their command was asked about when it started.
            return self.names(tool)
        return self.bans(tool) or (self == EACH_EDIT and tool in EDITORS)

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"


EACH_EDIT = Rule("EditFile")


def _pattern_fault(tool: str, pattern: str) -> str | None:
    if is_known(tool) and tool not in _TAKE_A_PATTERN:
        return f"{tool} takes no pattern, so write {tool} alone"
    if pattern in ("", ":*"):
        return f"its pattern is empty. To cover every call, write {tool} alone"
    if tool in _ARGUMENTS and re.match(_ARGUMENTS[tool], pattern):
        return (
            f"a rule cannot match one argument. Give a command, path or name, or write {tool} alone"
        )
    if pattern.rpartition("]")[2].count("[") > _MOST_OPEN_BRACKETS:
        return f"it has over {_MOST_OPEN_BRACKETS} [ that are never closed. Put * in their place"
    if tool in (*READERS, *EDITORS):
        if len(pattern) > _LONGEST_PATH:
            return f"its path has over {_LONGEST_PATH:,} characters. Name a folder, or use *"
        if next(islice(expand_braces(pattern), _MOST_SPELLINGS, None), None) is not None:
            return f"its braces make over {_MOST_SPELLINGS:,} paths. Use * instead"
    if tool == "WebFetch" and not re.fullmatch(r"domain:\s*[^\s/]+", pattern):
        return "name a host, as in WebFetch(domain:example.com)"
    return None


class Switch(StrEnum):
    """A limit that any settings file can turn on, and none can turn off."""

    NO_BYPASS = "disableBypassPermissionsMode"
    NO_READS_OUTSIDE = "blockReadsOutsideWorkingDirectories"
    NO_WRITES_OUTSIDE = "blockWritesOutsideWorkingDirectories"


@dataclass(frozen=True, slots=True)
class Rules:
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    switches: frozenset[Switch] = frozenset()

    @classmethod
    def parse(
        cls,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        ask: Iterable[str] = (),
        switches: Iterable[Switch] = (),
    ) -> "Rules":
        """Reads rules. A bad one raises `ConfigError`, as does a misspelt deny or ask rule."""
        allowed, denied, asked = (tuple(map(Rule.parse, texts)) for texts in (allow, deny, ask))
        rules = cls(allowed, denied, asked, frozenset(switches))
        for rule in (*rules.deny, *rules.ask):
            if not is_known(rule.tool) and (meant := suggest(rule.tool)):
                raise ConfigError(f"the rule {rule} names no tool. Did you mean {meant}?")
        return rules

    def warnings(self, own: Collection[str] = ()) -> list[str]:
        """Names each rule that can never match. `own` are the tools that agents' files define."""
        return [
            f"the rule {rule} names no tool, so it does nothing."
            + (f" Did you mean {meant}?" if (meant := suggest(rule.tool)) else "")
            for rule in (*self.allow, *self.ask, *self.deny)
            if not (is_known(rule.tool) or any(map(rule.names, own)))
        ]
