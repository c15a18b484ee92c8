"""Reads a definition's `tools`, `disallowedTools` and `ask`."""

import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import filter as filter_names
from functools import lru_cache

from greenroom.agents.fields import Field, boolean, name_list
from greenroom.agents.problems import Unreadable, quoted
from greenroom.errors import ConfigError
from greenroom.policy.names import BUILTIN_TOOLS, FOREIGN_TOOLS, canonical, is_known, suggest
from greenroom.policy.rules import Rule
from greenroom.policy.scope import Scope

Warn = Callable[[int, str], None]

_ENTRY = re.compile(r"([\w.*/-]+)\s*(\(.*\))?")
_NAME = re.compile(r"(?!(?i:true|false|yes|no|on|off|null)$)[A-Za-z_*][\w.*-]*")


def read_scope(
    tools: Field | None,
    disallowed: Field | None,
    warn: Warn,
    own: Collection[str] = (),
    ask: tuple[str, ...] = (),
) -> Scope:
    """Makes a scope of the two fields. It raises `Unreadable` where a slip would widen it.

    `own` names the tools that the file itself defines.
    """
    allow: list[str] | None = None
    deny: list[str] = []
    if tools is not None:
        value = tools.names()
        if value == "":
            fix = "write [] for no tools, or remove the line to inherit them"
            raise Unreadable(tools.line, f"tools is empty: {fix}")
        if isinstance(value, dict) and value:
            switches = {name: boolean(tools, switch) for name, switch in value.items()}
            allow = [name for name, on in switches.items() if on] or None
            deny = _entries(
                tools, [name for name, on in switches.items() if not on], True, warn, own
            )
        else:
            allow = name_list(tools, value)
        if allow is not None:
            allow = _entries(tools, allow, False, warn, own)
    if disallowed is not None:
        value = disallowed.names()
        names = name_list(disallowed, list(value) if isinstance(value, dict) else value)
        deny += _entries(disallowed, names, True, warn, own)
    return Scope(None if allow is None else tuple(allow), tuple(deny), ask=ask)


def read_ask(field: Field, warn: Warn, own: Collection[str]) -> tuple[str, ...] | None:
    """Reads ask rules, or returns None for another product's `ask`, such as a sentence."""

    def is_tool(name: str) -> bool:
        return name in own or is_known(name)

    try:
        value = field.names()
    except Unreadable:
        if (first := re.search(r"\w+", field.text())) and is_tool(first[0]):
            raise
        return None
    items = value if isinstance(value, list) else [value]
    names = name_list(field, [item for item in items if isinstance(item, str)])
    all_names = all(isinstance(item, str) for item in items) and all(
        _NAME.fullmatch(name.partition("(")[0]) for name in names
    )
    if not (all_names or any(_is_rule_for(name, is_tool) for name in names)):
        return None
    return tuple(_entries(field, name_list(field, value), True, warn, own))


def _is_rule_for(entry: str, is_tool: Callable[[str], bool]) -> bool:
    """Whether it has only tools' names before any bracket or comment, however it goes on."""
    words = re.split(r"[(#]", entry)[0].split()
    return bool(words) and all(map(is_tool, words))


def implied_tools(sub_agents: Iterable[str], *, memory: bool, knowledge: bool = False) -> list[str]:
    """Names the tools that an agent has for its `sub_agents`, `memory` and `knowledge`."""
    names = [f"ask_{slug}" for slug in sub_agents]
    names += ["memory__recall", "memory__remember"] if memory else []
    return [*names, "knowledge__search", "knowledge__read"] if knowledge else names


def tool_meant(name: str) -> str | None:
    """Names the tool that an unknown name was probably meant to be."""
    if name.lower().startswith("mcp") and name not in FOREIGN_TOOLS:
        return "mcp__server__tool"
    return suggest(name)


def _entries(
    field: Field, names: list[str], denies: bool, warn: Warn, own: Collection[str]
) -> list[str]:
    entries = []
    for name in names:
        try:
            entry, warning = (
                (name, None) if name in own else _entry(name, denies, field.key == "ask")
            )
        except ConfigError as error:
            raise Unreadable(field.line, f"{field.key}: {error}") from None
        if warning:
            warn(field.line, warning)
        entries.append(entry)
    return list(dict.fromkeys(entries))


@lru_cache(maxsize=4096)
def _entry(written: str, denies: bool, asks: bool) -> tuple[str, str | None]:
    """Resolves an entry's alias, and gives a warning if it names nothing."""
    match = _ENTRY.fullmatch(written)
    if match is None:
        if denies or written.count("(") != written.count(")") or re.search(r"[\[\]{}]", written):
            fix = (
                "separate names with commas, close each bracket, and put comments on their own line"
            )
            raise ConfigError(f"{quoted(written)} is not a tool name: {fix}")
        return written, f"{quoted(written)} grants nothing: separate tool names with commas"
    name, limit = match[1], match[2] or ""
    if is_known(name) or ("*" in name and filter_names(BUILTIN_TOOLS, name)):
        entry = canonical(name) + limit
        if limit:
            Rule.parse(entry)
        return entry, None
    if not denies:
        hint = f"; did you mean {meant}?" if (meant := tool_meant(name)) else ""
        return written, f"unknown tool {quoted(name)} grants nothing{hint}"
    verb, verbs = ("ask about", "asks about") if asks else ("deny", "denies")
    if meant := tool_meant(name):
        raise ConfigError(f"{quoted(name)} would {verb} nothing: write {meant}")
    return written, f"unknown tool {quoted(name)} {verbs} nothing"
