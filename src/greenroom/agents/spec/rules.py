"""Rules that span a spec's sections. They read the raw document, so that they are reported
together with the faults of single fields."""

from collections.abc import Iterator
from typing import Any

from greenroom.agents.problems import Location
from greenroom.agents.tool_lists import implied_tools
from greenroom.policy.names import BUILTIN_TOOLS, canonical

Broken = Iterator[tuple[Location, str]]

_NOT_FOR_REMOTE = ("knowledge", "skills", "mcps", "tools", "sub_agents", "plugins", "instructions")
_NAMED_LISTS = ("skills", "mcps", "tools", "sub_agents", "plugins", "triggers", "monitors")


def broken_rules(raw: dict[str, Any], slug: str | None) -> Broken:
    connections = list(_llm_connections(raw))
    if raw.get("remote") is not None:
        present: list[Location] = [(key,) for key in _NOT_FOR_REMOTE if raw.get(key)]
        present += [(k,) for k in ("harness", "memory", "permissions") if raw.get(k) is not None]
        present += [("sandbox",)] if raw.get("sandbox") not in (None, False) else []
        for location in connections + present:
            yield location, "a remote agent cannot have this: it belongs where the agent runs."
    elif raw.get("harness") is not None:
        for location in connections:
            yield location, "a spec cannot set both `llm.connection` and `harness`. Remove one."
        if raw.get("sub_agents"):
            yield ("sub_agents",), "a harness agent cannot have `sub_agents`."
        if not _binds_only_own_tools(raw.get("permissions") or {}):
            fix = "It may only have `ask`, for the tools of its spec"
            yield ("permissions",), f"a harness agent cannot have `permissions` for its CLI. {fix}."
    if not connections and isinstance(llm := raw.get("llm"), dict) and llm.get("fallback"):
        yield ("llm", "fallback"), "needs an `llm.connection` to take over from."
    for key in _NAMED_LISTS:
        yield from repeated(key, names_in(raw.get(key)))
    cases = enumerate(names_in(raw.get("tests")), 1)
    yield from repeated("tests", [name or f"case {number}" for number, name in cases])
    sub_agents = names_in(raw.get("sub_agents"))
    if slug and slug in sub_agents:
        yield ("sub_agents", sub_agents.index(slug)), "an agent cannot list itself."
    memory, knowledge = raw.get("memory") is not None, bool(raw.get("knowledge"))
    taken = implied_tools(sub_agents, memory=memory, knowledge=knowledge)
    for index, name in enumerate(names_in(raw.get("tools"))):
        if name in taken:
            yield ("tools", index, "name"), f"the agent already has a tool '{name}'. Rename this."


def _binds_only_own_tools(permissions: Any) -> bool:
    if not isinstance(permissions, dict) or permissions.keys() - {"ask"}:
        return False
    names = (canonical(rule).partition("(")[0].strip() for rule in names_in(permissions.get("ask")))
    return {*BUILTIN_TOOLS, "*"}.isdisjoint(names)


def names_in(entries: Any) -> list[str]:
    if not isinstance(entries, list):
        return []
    names = (entry.get("name") if isinstance(entry, dict) else entry for entry in entries)
    return [str(name) if isinstance(name, str | int) else "" for name in names]


def repeated(key: str, names: list[str]) -> Broken:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and first.setdefault(name, index) != index:
            yield (
                (key, index),
                f"'{name[:80]}' is already {key}[{first[name]}]. Remove or rename one.",
            )


def _llm_connections(raw: dict[str, Any]) -> Iterator[Location]:
    for location in (("llm",), ("llm", "stage"), ("llm", "prod")):
        section: Any = raw
        for key in location:
            section = section.get(key) if isinstance(section, dict) else None
        if isinstance(section, dict) and section.get("connection"):
            yield (*location, "connection")
