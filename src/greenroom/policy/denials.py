"""Matches deny and ask rules. They hold in every mode, and also where they only might apply."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from greenroom.policy.actions import Action, Command, Delegate, Edit, Fetch, LoadSkill, Read
from greenroom.policy.command_rules import might_run, might_wrap
from greenroom.policy.globs import Descent, PathGlob
from greenroom.policy.names import EDITORS, READERS
from greenroom.policy.needs import host_of, is_domain, is_skill, lists_agent, targets
from greenroom.policy.read_only_commands import COMMANDS, GIT_COMMANDS, Shows
from greenroom.policy.reading import Reading, readings
from greenroom.policy.rules import EACH_EDIT, IN_BACKGROUND, Rule
from greenroom.policy.script import Invocation, Script
from greenroom.policy.work_area import WorkArea
from greenroom.policy.wrappers import everything_run
from greenroom.policy.writing import changed_by

_SEARCH_INSTEAD = "Name narrower paths, or use GrepSearch or GlobSearch, which leave it out"
_PLAIN_FORM = "closes paths that this might read. Use plain arguments and common flags"
_SPELL_IT_OUT = (
    "might apply, as part of the command is only known when it runs. "
    "Spell it out, with no variable or alias"
)
_MOST_WRAPPED = 2_000  # wrappers in wrappers multiply the commands that a line might run
_MOST_WRAPPED_WORDS = 500_000
_MOST_ENTRIES = 2_000_000  # past this, a folder is taken to hold what is looked for


class Breach(NamedTuple):
    rule: Rule | None  # it counts only if there is one
    text: str  # follows a deny rule's name
    certain: bool = True


class ClosedPaths:
    """Knows which paths the deny rules close."""

    def __init__(self, rules: Iterable[Rule], area: WorkArea) -> None:
        self._area = area
        self._rules = [(rule, rule.pattern) for rule in rules if rule.pattern]
        self._here = {
            glob: rule for rule, pattern in self._rules for glob in area.globs(pattern, denial=True)
        }

    @property
    def globs(self) -> tuple[PathGlob, ...]:
        return tuple(self._here)

    @property
    def any_rule(self) -> Rule | None:
        return self._rules[0][0] if self._rules else None

    def rule_for(self, path: Path) -> Rule | None:
        for spelling in self._area.disk.spellings(path) if self._rules else ():
            for glob, rule in self._near(spelling).items():
                if glob.covers(spelling):
                    return rule
        return None

    def below(self, folder: Path, *, folders_only: bool = False) -> Breach:
        """Finds a rule that closes something existing under a folder. Links are not followed."""
        start, shown = self._area.disk.resolve(folder), self._area.show(folder)
        near = self._near(start) if self._rules else {}
        if not (globs := {glob: rule for glob, rule in near.items() if glob.below(start)}):
            return Breach(None, "")
        rests = frozenset(rest for glob in globs for rest in glob.below(start))
        todo, seen = [(str(start), Descent(rests))], 0
        while todo:
            current, descent = todo.pop()
            entries = self._area.disk.entries(current)
            if (seen := seen + len(entries)) > _MOST_ENTRIES:
                size = f"which has over {_MOST_ENTRIES:,} entries to check"
                text = f"might close something under {shown}, {size}"
                return Breach(next(iter(globs.values())), text, certain=False)
            for name, is_folder in sorted(entries):
                if is_folder or not folders_only:
                    inner = descent if descent.covered else descent.into(name)
                    if inner.covered:
                        path = Path(current, name)
                        rule = next(rule for glob, rule in globs.items() if glob.covers(path))
                        return Breach(rule, f"closes something under {shown}")
                    if is_folder and not inner.over:
                        todo.append((os.path.join(current, name), inner))
        return Breach(None, "")

    def _near(self, path: Path) -> dict[PathGlob, Rule]:
        if path.is_relative_to(self._area.home):
            return self._here
        return self._here | {
            glob: rule
            for rule, pattern in self._rules
            for glob in self._area.globs_in_other_worktrees(pattern)
        }


class Denials:
    def __init__(self, rules: Sequence[Rule], area: WorkArea) -> None:
        self.rules = rules
        self.area = area

    @cached_property
    def unreadable(self) -> ClosedPaths:
        return ClosedPaths((rule for rule in self.rules if rule.tool in READERS), self.area)

    @cached_property
    def _unwritable(self) -> ClosedPaths:
        return ClosedPaths((r for r in self.rules if r.tool in READERS + EDITORS), self.area)

    @cached_property
    def _unchangeable(self) -> ClosedPaths:
        return ClosedPaths((rule for rule in self.rules if rule.tool in EDITORS), self.area)

    def breach(self, action: Action, script: Script | None) -> Breach | None:
        found = self._breaches(action, script) if self.rules else ()
        return next((breach for breach in found if breach.rule), None)

    def _breaches(self, action: Action, script: Script | None) -> Iterator[Breach]:
        if isinstance(action, Command | Delegate) and action.background:
            rule = Rule("Bash" if isinstance(action, Command) else "Task", IN_BACKGROUND)
            if rule in self.rules:
                yield Breach(rule, "forbids running it in the background")
        match action:
            case Read(path):
                yield self._closes(self.unreadable, path)
            case Edit(path):
                yield self._closes(self._unwritable, path)
            case Fetch(url):
                host = host_of(url)
                for rule, pattern in self._patterns("WebFetch"):
                    if host is None or is_domain(pattern, host, or_below=True):
                        yield Breach(rule, f"forbids fetching {url}")
            case Delegate(agent):
                for rule, pattern in self._patterns("Task"):
                    if lists_agent(pattern, agent, denial=True):
                        yield Breach(rule, f"forbids delegating to {agent}")
            case LoadSkill(name):
                for rule, pattern in self._patterns("Skill"):
                    if is_skill(pattern, action):
                        yield Breach(rule, f"forbids the skill {name}")
            case Command(text, cwd) if script is not None:
                yield self._closes(self.unreadable, cwd)
                yield from self._in_script(text.strip(), script)
            case Command():
                yield from self._in_unknown()

    def _in_unknown(self) -> Iterator[Breach]:
        hidden = [rule for rule, _ in self._patterns("Bash")]
        text = "might apply, as the command cannot be parsed. Write it more simply"
        for each in (*hidden, self._unwritable.any_rule, self._no_writing):
            yield Breach(each, text, certain=False)

    def _in_script(self, text: str, script: Script) -> Iterator[Breach]:
        calls: list[Invocation] = []
        calls_left, words_left = len(script.calls) + _MOST_WRAPPED, _MOST_WRAPPED_WORDS
        for inner in (inner for call in script.calls for inner in everything_run(call)):
            calls_left, words_left = calls_left - 1, words_left - len(inner.words)
            if min(calls_left, words_left) < 0:
                yield from self._in_unknown()
                break
            calls.append(inner)
        for rule, pattern in self._patterns("Bash"):
            if fnmatchcase(text, pattern):
                yield Breach(rule, "forbids this command")
            for call in calls:
                if might_run(pattern, call):
                    if all(word.text is not None for word in call.words):
                        yield Breach(rule, f"forbids `{call}`")
                    yield Breach(rule, _SPELL_IT_OUT, certain=False)
            for call in script.calls:
                if might_wrap(pattern, call):
                    yield Breach(rule, f"might apply, as `{call}` may run it", certain=False)
        for call in calls:
            yield from self._in_changes(call)
        for redirect in script.redirects:
            closed = self._unwritable if redirect.writes else self.unreadable
            if redirect.writes:
                yield Breach(self._no_writing, "forbids writing a file, also by a redirect")
            for path in targets(redirect):
                if path is None:
                    yield Breach(
                        closed.any_rule,
                        f"might close {redirect.target.source}. Spell it out",
                        certain=False,
                    )
                else:
                    yield self._closes(closed, path)
        direct = set(script.calls)
        for call in calls if self.unreadable.any_rule else ():
            # Only a direct call is followed exactly, and has closed paths left out by git.
            found = readings(call) if call in direct else None
            for reading in found or ():
                yield from self._in_reading(call, reading)
            if found is None:
                yield from self._in_other_call(call)

    def _in_changes(self, call: Invocation) -> Iterator[Breach]:
        """Holds edit rules against a nested redirect, and programs such as `rm` and `sed -i`."""
        closed = self._unchangeable
        whole = self._no_writing if call.words[0].text == ">" else self._no_changes
        for path, with_contents in changed_by(call) if whole or closed.any_rule else ():
            yield Breach(whole, "forbids writing a file, also by a redirect")
            if path is None:
                yield Breach(closed.any_rule, _SPELL_IT_OUT, certain=False)
            else:
                yield self._closes(closed, path)
                if with_contents:
                    yield closed.below(path)

    def _in_reading(self, call: Invocation, reading: Reading) -> Iterator[Breach]:
        for path in (reading.folder, *reading.paths):
            yield self._closes(self.unreadable, path)
        for path in reading.paths if reading.descends else ():
            yield self._closes_below(path, reading.usage.shows)
        if reading.subcommand_at is None:
            return
        subcommand = call.words[reading.subcommand_at].text
        folder = call.disk.resolve(reading.folder)
        for operand in reading.operands:
            revision, *rest = operand.split(":")
            for at in range(len(rest)):  # `HEAD:.env`, `:0:.env`
                name = ":".join(rest[at:])
                base = folder if name.startswith(("./", "../")) else call.disk.checkout_of(folder)
                yield self._closes(self.unreadable, base / name.lstrip("/"))
            if revision and rest and subcommand != "show" and reading.usage.shows is Shows.CONTENTS:
                yield Breach(self.unreadable.any_rule, _PLAIN_FORM, certain=False)

    def _in_other_call(self, call: Invocation) -> Iterator[Breach]:
        """Yields the ways in which a command could break a deny rule.

        Any program is refused a closed path by name. One on the list is held to more.
        """
        program = PurePosixPath(call.words[0].text or "").name
        usage = COMMANDS.get(program)
        if usage and usage.shows is Shows.NOTHING:
            return
        if program == "git":
            for name, each in GIT_COMMANDS.items():
                if each.shows is Shows.CONTENTS and might_run(f"git {name}:*", call):
                    text = f"{_PLAIN_FORM}, and run git {name} with no alias or wrapper"
                    yield Breach(self.unreadable.any_rule, text, certain=False)
        shows_contents = usage is not None and usage.shows is Shows.CONTENTS
        for folder in call.folders:
            expansions = [
                word.expand(folder, call.disk) if folder else None for word in call.words[1:]
            ]
            if shows_contents and None in expansions:
                yield Breach(self.unreadable.any_rule, _PLAIN_FORM, certain=False)
            if folder is None:
                continue
            names = [name for expansion in expansions for name in expansion or ()]
            for name in {*names, *(name.partition("=")[2] for name in names)} - {""}:
                yield self._closes(self.unreadable, folder / name)
                if shows_contents:
                    yield self._closes_below(folder / name, Shows.CONTENTS)
            if shows_contents and usage and usage.descends:
                yield self._closes_below(folder, Shows.CONTENTS)

    def _closes(self, closed: ClosedPaths, path: Path) -> Breach:
        return Breach(closed.rule_for(path), f"closes {self.area.show(path)}")

    def _closes_below(self, folder: Path, shows: Shows) -> Breach:
        breach = self.unreadable.below(folder, folders_only=shows is Shows.NAMES)
        return breach._replace(text=f"{breach.text}. {_SEARCH_INSTEAD}")

    def _patterns(self, tool: str) -> list[tuple[Rule, str]]:
        rules = (rule for rule in self.rules if rule.tool == tool and rule.pattern != IN_BACKGROUND)
        return [(rule, rule.pattern) for rule in rules if rule.pattern]

    @property
    def _no_writing(self) -> Rule | None:
        return next((rule for rule in self.rules if rule.bans("WriteFile")), None)

    @property
    def _no_changes(self) -> Rule | None:
        """Returns the rule that covers every change by a command. No deny rule does.

        Denying a whole edit tool takes that tool away, and leaves `rm` to the rules on Bash.
        """
        return None


class _Asks(Denials):
    @property
    def _no_writing(self) -> Rule | None:
        return next((rule for rule in self.rules if rule.asks_before("WriteFile")), None)

    @property
    def _no_changes(self) -> Rule | None:
        return EACH_EDIT if EACH_EDIT in self.rules else None


def asking(
    rules: Sequence[Rule], tool: str, action: Action, script: Script | None, area: WorkArea
) -> dict[Rule, bool]:
    """Finds the ask rules that cover a call, each with whether it does so for certain."""
    found = {rule: True for rule in rules if rule.asks_before(tool)}
    while True:
        breach = _Asks([rule for rule in rules if rule not in found], area).breach(action, script)
        if breach is None or breach.rule is None:
            return found
        found[breach.rule] = breach.certain
