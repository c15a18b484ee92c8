"""Checks the values of a settings file, so that each complaint names its line and the fix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from greenroom.agents.json_text import line_of
from greenroom.agents.problems import Problem, did_you_mean, quoted
from greenroom.local.settings import BadSettings

_MOST_LOCATED = 200


@dataclass(frozen=True)
class SettingsFile:
    """Holds the file that is being read, and gathers its warnings."""

    path: str
    text: str
    warnings: list[str]


@dataclass(frozen=True)
class Node:
    """Holds one value with the keys that lead to it. A reader raises if it has another type."""

    file: SettingsFile
    keys: tuple[str, ...]
    value: Any

    def say(self, message: str) -> str:
        trail = (*self.keys, self.value) if isinstance(self.value, str) else self.keys
        line = line_of(self.file.text, *trail) if self.file.text else None
        return str(Problem(".".join(self.keys), message, line, self.file.path))

    def error(self, message: str) -> BadSettings:
        return BadSettings(self.say(message))

    def warn(self, message: str) -> None:
        # Finding a line reads the whole file, so only the first warnings get theirs.
        few = len(self.file.warnings) < _MOST_LOCATED
        node = self if few else replace(self, file=replace(self.file, text=""))
        self.file.warnings.append(node.say(message))

    def expected(self, what: str) -> BadSettings:
        return self.error(f"must be {what}, not {quoted(self.value)}")

    def members(self, known: tuple[str, ...] | None = None) -> dict[str, "Node"]:
        """Gives an object's members that are not null. With `known`, any other is a warning."""
        if not isinstance(self.value, dict):
            raise self.expected('an object, {"key": …}')
        members = {}
        for key, value in self.value.items():
            member = Node(self.file, (*self.keys, key), value)
            if known is not None and key not in known:
                member.warn(f"unknown key, ignored{did_you_mean(key, known, clause=True)}")
            elif value is not None:
                members[key] = member
        return members

    def items(self) -> Iterator["Node"]:
        if not isinstance(self.value, list):
            raise self.expected("a list, […]")
        return (Node(self.file, self.keys, item) for item in self.value)

    def text(self) -> str:
        if not isinstance(self.value, str) or "\0" in self.value:
            raise self.expected("text in double quotes")
        return self.value.strip()

    def choice(self, choices: tuple[str, ...]) -> str:
        if self.text() not in choices:
            raise self.expected(f"one of {', '.join(choices)}")
        return self.text()

    def count(self, least: int) -> int:
        if type(self.value) is not int or self.value < least:
            raise self.expected(f"a whole number, {least} or more")
        return self.value

    def number(self) -> float:
        if type(self.value) not in (int, float) or not 0 <= self.value < 1e12:
            raise self.expected("a number, 0 or more")
        return float(self.value)
