"""Resolves an agent's references into a bundle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import islice
from typing import Any

from greenroom.agents.problems import Location, Problem, SpecError, did_you_mean
from greenroom.agents.spec.bundle import Bundle, judge_of
from greenroom.agents.spec.entries import AgentEntry, CatalogMcp, cycle_message, find_cycle
from greenroom.agents.spec.kinds import ENVS, HarnessId
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.models.connection import Connection, ProtocolName
from greenroom.models.providers import PROVIDERS

MAX_BUNDLE_BYTES = 32 << 20
BUNDLE_TOO_LARGE = (
    f"With its subagents and skills, the agent is larger than {MAX_BUNDLE_BYTES >> 20} MB. "
    "Move long texts into `knowledge`, and cases into a dataset."
)
_MOST_PROBLEMS = 50

HARNESS_PROTOCOLS: dict[HarnessId, ProtocolName] = {
    "claude-code": "anthropic",
    "codex": "openai",
    "hermes": "openai",
    "deepseek-harness": "deepseek",
}


@dataclass(frozen=True, kw_only=True)
class Catalog:
    """The entries among which a spec's references are looked up."""

    agents: Mapping[str, AgentEntry] = field(default_factory=dict)
    skills: Mapping[str, InlineSkill] = field(default_factory=dict)
    mcps: Mapping[str, CatalogMcp] = field(default_factory=dict)
    plugins: Mapping[str, Plugin] = field(default_factory=dict)
    connections: Mapping[str, Connection] = field(default_factory=dict)
    agent_ids: Mapping[str, str] = field(default_factory=dict)  # by slug


def freeze(slug: str, catalog: Catalog) -> Bundle:
    """Makes an agent's bundle, or raises `SpecError` with all that it and its subagents lack."""
    if slug not in catalog.agents:
        raise SpecError(
            [Problem("", f"There is no agent '{slug}'.{did_you_mean(slug, catalog.agents)}")]
        )
    entries: dict[str, AgentEntry] = {}
    problems: list[Problem] = []
    waiting = [slug]
    while waiting:
        if (current := waiting.pop()) in entries or current not in catalog.agents:
            continue
        entry = entries[current] = catalog.agents[current]
        within = "" if current == slug else f"in subagent '{current}', "
        lacking = islice(unresolved(entry.spec, catalog), _MOST_PROBLEMS - len(problems))
        problems += [Problem.at(at, within + text) for at, text in lacking]
        waiting += entry.spec.needs(current)
    graph = {name: entry.spec.needs(name) for name, entry in entries.items()}
    if cycle := find_cycle(graph):
        problems.append(Problem("sub_agents", cycle_message(cycle)))
    if problems:
        raise SpecError(problems)
    bundles: dict[str, Bundle] = {}
    size = 0
    for name in TopologicalSorter(graph).static_order():
        bundles[name] = _bundle(entries[name], catalog, bundles)
        if (size := size + bundles[name].size) > MAX_BUNDLE_BYTES:
            raise SpecError([Problem("", BUNDLE_TOO_LARGE)])
    return bundles[slug]


def _bundle(entry: AgentEntry, catalog: Catalog, frozen: dict[str, Bundle]) -> Bundle:
    spec = entry.spec
    return Bundle(
        slug=entry.slug,
        agent_id=catalog.agent_ids.get(entry.slug, ""),
        name=entry.name,
        objective=entry.objective,
        final_output=entry.final_output,
        spec=spec,
        skills={name: catalog.skills[name] for name in spec.skills if isinstance(name, str)},
        mcps={name: catalog.mcps[name] for name in spec.mcps if isinstance(name, str)},
        plugins={name: catalog.plugins[name] for name in spec.plugins},
        connections={name: catalog.connections[name] for _, name, _ in models_named(spec)},
        sub_agents={name: frozen[name] for name in spec.needs(entry.slug)},
    )


def unresolved(spec: Spec, catalog: Catalog) -> Iterator[tuple[Location, str]]:
    """Yields each reference of a spec that the catalog cannot meet, with its place."""
    lists: list[tuple[str, str, Mapping[str, Any]]] = [
        ("skills", "skill", catalog.skills),
        ("mcps", "MCP server", catalog.mcps),
        ("plugins", "plugin", catalog.plugins),
        ("sub_agents", "agent", catalog.agents),
    ]
    for key, noun, known in lists:
        for index, name in enumerate(getattr(spec, key)):
            if isinstance(name, str) and name not in known:
                yield (key, index), _missing(noun, name, known)
    for name, slug in spec.delegates.items():
        if slug not in catalog.agents and slug not in spec.sub_agents:
            yield ("permissions", "tools"), _missing("agent", name, catalog.agents)
    for location, name, model in models_named(spec):
        if (connection := catalog.connections.get(name)) is None:
            yield location, _missing("connection", name, catalog.connections)
            continue
        harness = spec.harness.id if spec.harness and location[0] == "harness" else None
        if harness and (misfit := _harness_misfit(harness, connection)):
            yield location, misfit
        if not (model or connection.model):
            yield location, f"connection '{name}' has no default model. Set `model` beside it."


def _harness_misfit(harness: HarnessId, connection: Connection) -> str | None:
    """Says why a job's proxy cannot carry this CLI's calls to the connection."""
    if connection.provider:
        provider = PROVIDERS[connection.provider]
        at = f"'{connection.name}' is at {provider.title}"
        if connection.provider in ("bedrock", "vertex"):
            return f"{at}, which no harness can use. Choose another connection, or a chat agent."
        if harness == "codex" and "responses" not in provider.wires:
            return f"codex needs the Responses wire, and {at}, which has none. Try hermes."
    if connection.protocol != HARNESS_PROTOCOLS[harness]:
        needs = f"{harness} needs protocol {HARNESS_PROTOCOLS[harness]}"
        return f"{needs}, and '{connection.name}' has protocol {connection.protocol}."
    return None


def models_named(spec: Spec) -> Iterator[tuple[Location, str, str]]:
    """Each connection in use, where it is named, and the model that is asked of it."""
    key, section = ("harness", spec.harness) if spec.harness else ("llm", spec.llm)
    for env in ENVS:
        if (chosen := section.at(env)).connection:
            within = (key,) if chosen.connection == section.connection else (key, env)
            yield (*within, "connection"), chosen.connection, chosen.model
    for index, fallback in enumerate(spec.llm.fallback):
        yield ("llm", "fallback", index, "connection"), fallback.connection, fallback.model
    name, model = judge_of(spec)
    checks = [*spec.monitors, *(each for case in spec.tests for each in case.all_checks)]
    judged = spec.datasets or any(each.judge for each in checks)
    if spec.judge.connection or (name and judged):
        yield ("judge" if spec.judge.connection else key, "connection"), name, model


def _missing(noun: str, name: str, known: Mapping[str, Any]) -> str:
    return f"there is no {noun} '{name}'.{did_you_mean(name, known) or ' Add it first.'}"
