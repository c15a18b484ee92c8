"""Breaks a tool call into the things that it needs permission for."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path
from typing import assert_never
from urllib.parse import urlsplit

from greenroom.policy import command_rules
from greenroom.policy.actions import (
    Action,
    Command,
    Delegate,
    Edit,
    External,
    Fetch,
    Internal,
    LoadSkill,
    Read,
)
from greenroom.policy.addresses import literal_address, normal_host
from greenroom.policy.names import DEFAULT, EDITORS, GENERAL_AGENT
from greenroom.policy.reading import readings
from greenroom.policy.rules import Rule
from greenroom.policy.script import Invocation, Redirect, Script
from greenroom.policy.work_area import WorkArea


class Effect(Enum):
    READ = auto()
    PLAN = auto()  # an edit of the plan file
    EDIT = auto()
    RUN = auto()  # a command, an MCP tool or a fetch


@dataclass(frozen=True, slots=True)
class Need:
    effect: Effect
    what: str  # for a reason, as in "editing src/a.py"
    covered_by: Callable[[Rule], bool]
    rule: Rule | None = None  # the narrowest that covers it
    guard: str | None = None  # why it asks whatever the rules say, short of bypass-permissions
    marked_read_only: bool = False  # by its MCP server
    invocation: str | None = None  # the program that it would run, with its arguments


def needs_of(tool: str, action: Action, area: WorkArea) -> list[Need]:
    """Lists what an action needs. A command is taken as one that cannot be parsed."""

    def whole(rule: Rule) -> bool:
        return rule.allows(tool)

    match action:
        case Read(path):
            return [_read(tool, path, area)]
        case Edit(path):
            return [edit(tool, path, area)]
        case Command():
            guard = "it cannot be parsed with certainty, so write it more simply"
            return [Need(Effect.RUN, "this command", whole, guard=guard)]
        case Fetch(url):
            host = host_of(url)
            covered = _covered(tool, lambda pattern: is_domain(pattern, host))
            rule = Rule(tool, f"domain:{host}") if host and "*" not in host else None
            return [Need(Effect.RUN, f"fetching {url}", covered, rule)]
        case External(read_only=True, own=True):
            return [Need(Effect.READ, f"calling {tool}", whole)]
        case External(read_only):
            return [Need(Effect.RUN, f"calling {tool}", whole, Rule(tool), None, read_only)]
        case Delegate(agent):
            covered = _covered(tool, lambda pattern: lists_agent(pattern, agent))
            return [Need(Effect.READ, f"delegating to {agent}", covered)]
        case LoadSkill(name):
            covered = _covered(tool, lambda pattern: is_skill(pattern, action))
            return [Need(Effect.READ, f"loading the skill {name}", covered)]
        case Internal():
            return [Need(Effect.READ, f"calling {tool}", lambda rule: True)]
    assert_never(action)


def needs_of_script(
    command: Command, script: Script, area: WorkArea, may_edit: Callable[[Path], bool]
) -> Iterator[Need]:
    """Yields what a command needs. `may_edit` tells whether the agent could write a path."""
    written = [path for each in script.redirects if each.writes for path in targets(each)]
    # An agent with no edit tool does not get one out of `echo text > file`.
    may_be_read_only = all(path and may_edit(path) for path in written)
    if not area.is_readable(command.cwd):
        yield replace(_read("Bash", command.cwd, area), covered_by=lambda rule: True)
    for call in script.calls:
        # A file written by the same command line could be what a wildcard matches.
        unsettled = written and any(word.wildcards for word in call.words)
        harmless = may_be_read_only and not unsettled and _only_reads_inside(call, area)
        yield _run(call, command.text.strip(), Effect.READ if harmless else Effect.RUN)
    for redirect in script.redirects:
        for path in targets(redirect):
            if path is None:
                effect = Effect.EDIT if redirect.writes else Effect.RUN
                what = f"the redirect to {redirect.target.source}"
                guard = "its path is only known when it runs"
                yield Need(effect, what, _covered("Bash", lambda pattern: False), guard=guard)
            elif redirect.writes:
                yield edit("WriteFile", path, area, through_shell=True)
            else:
                yield replace(_read("Bash", path, area), covered_by=lambda rule: True)


def targets(redirect: Redirect) -> list[Path | None]:
    """Lists the paths that a redirect may open, with None for one that cannot be told."""
    name = None if redirect.target.wildcards else redirect.target.text
    if name and name.startswith("/"):
        return [Path(name)]
    return [folder / name if folder and name else None for folder in redirect.folders]


def edit(tool: str, path: Path, area: WorkArea, through_shell: bool = False) -> Need:
    def covered_by(rule: Rule) -> bool:
        if rule.pattern is None:
            return any(map(rule.names, EDITORS if through_shell else [tool]))
        return rule.tool in EDITORS and _covers(rule.pattern, path, area)

    what = f"{'the redirect into' if through_shell else 'editing'} {area.show(path)}"
    if area.is_plan_file(path):
        return Need(Effect.PLAN, what, covered_by)
    if not area.is_inside(path):
        return Need(Effect.EDIT, what, covered_by, guard="it is outside the workspace")
    if area.is_protected(path):
        return Need(Effect.EDIT, what, covered_by, guard="it is a protected path")
    return Need(Effect.EDIT, what, covered_by, Rule(tool, area.pattern_for(path)))


def host_of(url: str) -> str | None:
    """Returns a URL's host, or None where URL parsers might disagree about it."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return None
    if not parts.hostname or any(sign in parts.netloc for sign in "\\% "):
        return None
    return str(literal_address(parts.hostname) or normal_host(parts.hostname))


def is_domain(pattern: str, host: str | None, *, or_below: bool = False) -> bool:
    """Whether a host matches: `domain:a.com` is that host, and `domain:*.a.com` those under it."""
    domain = pattern.removeprefix("domain:").strip()
    if domain == "*":
        return True
    name = domain.removeprefix("*.")
    wild, name = name != domain, str(literal_address(name) or normal_host(name))
    above = r".+\." if wild else r"(.+\.)?" if or_below else ""
    # Anywhere else a `*` stays between two dots, so `example.*` is not `example.evil.com`.
    return bool(re.fullmatch(above + re.escape(name).replace(r"\*", "[^.]*"), host or ""))


def lists_agent(pattern: str, agent: str, *, denial: bool = False) -> bool:
    """Says whether a list of names has an agent. A denial also reads `*` and Claude Code's name."""
    names = [name.strip() for name in pattern.split(",")]
    spellings = (agent, GENERAL_AGENT) if agent == DEFAULT else (agent,)
    widely = (fnmatchcase(each, name) for each in spellings for name in names)
    return agent in names or (denial and any(widely))


def is_skill(pattern: str, load: LoadSkill) -> bool:
    """Says whether `name`, `name *` or `name:*` matches. A name alone covers any arguments."""
    pattern = re.sub(r"^(skill\s*:\s*)?/?", "", pattern)
    return any(
        fnmatchcase(text, each)
        for text in (load.name, " ".join([load.name, *load.arguments.split()]))
        for each in (pattern, re.sub(r"[ :]\*$", "", pattern), re.sub(r":\*$", " *", pattern))
    )


def _read(tool: str, path: Path, area: WorkArea) -> Need:
    covered = _covered(tool, lambda pattern: _covers(pattern, path, area))
    guard = None if area.is_readable(path) else "it is outside the workspace"
    return Need(Effect.READ, f"reading {area.show(path)}", covered, guard=guard)


def _run(call: Invocation, line: str, effect: Effect) -> Need:
    covered = _covered("Bash", lambda text: text == line or command_rules.allows(text, call))
    pattern = command_rules.pattern_for(call)
    rule = Rule("Bash", pattern) if pattern else None
    return Need(effect, f"running `{call}`", covered, rule, invocation=str(call))


def _only_reads_inside(call: Invocation, area: WorkArea) -> bool:
    found = readings(call)
    return found is not None and all(
        area.is_readable(path) for each in found for path in (each.folder, *each.paths)
    )


def _covered(tool: str, matches: Callable[[str], bool]) -> Callable[[Rule], bool]:
    return lambda rule: rule.names(tool) and (rule.pattern is None or matches(rule.pattern))


def _covers(pattern: str, path: Path, area: WorkArea) -> bool:
    return any(glob.covers(area.disk.resolve(path)) for glob in area.globs(pattern, denial=False))
