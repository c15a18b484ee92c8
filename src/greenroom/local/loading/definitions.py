"""Finds the definitions, settles who gets each name, and holds back what is not trusted."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from greenroom.agents.agent import Agent
from greenroom.agents.definition import DefinitionReading, read_definition, unreadable_definition
from greenroom.agents.frontmatter import is_markdown
from greenroom.agents.mcp_server import command_line, describe_server
from greenroom.agents.placeholders import shell_blocks
from greenroom.agents.problems import Problem, SpecError, Unreadable, listed
from greenroom.agents.spec_keys import sandbox_reach
from greenroom.errors import ConfigError
from greenroom.folders import config_dir
from greenroom.local.loading.files import decode
from greenroom.local.loading.hook_reader import own_hooks
from greenroom.local.loading.sources import ConfigPath, Sources
from greenroom.policy.modes import Mode, narrowest

_Number = TypeVar("_Number", int, float)


@dataclass
class Definitions:
    agents: dict[str, Agent] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # for a name that is taken, why
    lines: dict[str, dict[str, int]] = field(default_factory=dict)
    held_down: set[str] = field(default_factory=set)  # may not raise the mode of a session

    def add(self, reading: DefinitionReading) -> None:
        self.held_down.discard(reading.name)
        self.lines[reading.name] = reading.lines
        if reading.agent:
            self.agents[reading.name] = reading.agent
            self.skipped.pop(reading.name, None)
        else:
            errors = (problem for problem in reading.problems if problem.severity == "error")
            self.skipped[reading.name] = str(next(errors, reading.problems[0]))


class Claim(NamedTuple):
    """A file that wants a name."""

    reading: DefinitionReading
    path: str
    content: bytes
    personal: bool


def claim_file(sources: Sources, path: Path, wanted: str = "") -> Claim:
    """Reads a definition or a spec that the user named by its path. Raises `ConfigError`."""
    path = Path(os.path.realpath(path.parent), path.name)
    personal = path.is_relative_to(os.path.realpath(config_dir()))
    place = sources.personal(path) if personal else sources.workspace(path)
    try:
        text = decode(content := place.files.read(str(path)))
        if not is_markdown(path):
            agent = _chosen(text, str(path), wanted, sources.problems)
            return Claim(DefinitionReading(agent, agent.name, []), str(path), content, personal)
    except Unreadable as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    except SpecError as error:
        raise SpecError(replace(problem, file=str(path)) for problem in error.errors) from None
    if not (reading := read_definition(text, path)).name:
        raise ConfigError(str(reading.problems[0]))
    sources.problems += check_hooks(reading).problems
    return Claim(reading, str(path), content, personal)


def check_hooks(reading: DefinitionReading) -> DefinitionReading:
    """Adds the problems of a definition's own hooks. With one that cannot run, it is skipped."""
    if (agent := reading.agent) and agent.hooks:
        place = (agent.path or "", reading.lines.get("hooks", 1))
        warnings: list[str] = []
        try:
            own_hooks(agent, warnings)
        except ConfigError as error:
            reading.agent = None
            reading.problems.append(Problem.on_line(*place, "error", str(error)))
        reading.problems += [Problem.on_line(*place, "warning", text) for text in warnings]
    return reading


def _chosen(text: str, path: str, wanted: str, warnings: list[Problem]) -> Agent:
    """The agent that is `wanted`, or else the only one that no other in the file delegates to."""
    from greenroom.agents.spec_files import read_agents  # slow to import

    agents = read_agents(text, path, warnings)
    below = {name for agent in agents.values() for name in agent.own_agents if name != agent.name}
    found = [slug for slug in agents if (slug == wanted if wanted else slug not in below)]
    if len(found) != 1:
        advice = f"Name one, as in {path}#{next(iter(agents))}" if agents else "Add one"
        raise ConfigError(f"{path} holds the agents: {listed(agents) or 'none'}. {advice}.")
    return agents[found[0]]


def load_definitions(
    sources: Sources, places: Sequence[ConfigPath], own_mode: Mode, by_path: Claim | None = None
) -> Definitions:
    """Reads the definitions in `places`. The first to claim a name has it, `by_path` before all."""
    claims: dict[str, list[Claim]] = {by_path.reading.name: [by_path]} if by_path else {}
    for place in places:
        for claim in _claims(sources, place):
            claims.setdefault(claim.reading.name, []).append(claim)

    definitions = Definitions()
    for name, (winner, *hidden) in sorted(claims.items(), key=lambda item: item[0]):
        definitions.add(winner.reading)
        if winner.personal or not (agent := winner.reading.agent):
            continue
        shadowed = next((claim for claim in hidden if claim.personal), None)
        safe, withheld = _narrow(agent, winner.reading, shadowed, sources.root)
        if agent.mode and agent.mode.rank > own_mode.rank:
            withheld.append(f"permissionMode {agent.mode} under --agent")
        commands = [*map(command_line, winner.reading.inline_servers.values())]
        commands += (c for s in agent.own_skills.values() for c in shell_blocks(s.body))
        if hooks := own_hooks(agent, []):  # It must not run without its guards.
            safe, withheld = None, [*(f"{at} hook ({h.command})" for at, h in hooks), *withheld]
            commands += (hook.command for _, hook in hooks)
        if not withheld or sources.trust.admits(
            Path(winner.path), winner.content, withheld, commands
        ):
            continue
        if safe is None:
            del definitions.agents[name]
            definitions.skipped[name] = f"{winner.path} is not trusted to have {withheld[0]}"
        else:
            definitions.agents[name] = safe
            # The mode may also be the shadowed definition's, which was meant for another prompt.
            if safe.mode and safe.mode.rank > own_mode.rank:
                definitions.held_down.add(name)
    return definitions


def _claims(sources: Sources, place: ConfigPath) -> Iterator[Claim]:
    first: dict[str, str] = {}
    for path, (reading, content) in sorted(_readings(place).items()):
        sources.problems += check_hooks(reading).problems
        if not reading.name:
            continue
        if reading.name in first:
            taken = f"the name {reading.name} is taken by {first[reading.name]}"
            sources.problems.append(Problem.ignored(path, reading.lines.get("name", 1), taken))
        else:
            first[reading.name] = path
            yield Claim(reading, path, content, place.personal)


def _readings(place: ConfigPath) -> dict[str, tuple[DefinitionReading, bytes]]:
    """Reads the markdown files, except the documents that a definition has in a folder below it."""
    readings = {}
    documents: tuple[str, ...] = ()
    paths = place.files.find(place.path, lambda name: name.lower().endswith(".md"))
    for path in sorted(paths, key=lambda path: path.count("/")):
        if path.startswith(documents):
            continue
        content = b""
        try:
            content = place.files.read(path)
            reading = read_definition(decode(content), path)
        except Unreadable as error:
            reading = unreadable_definition(content.decode(errors="replace"), path, error)
        readings[path] = reading, content
        if reading.agent and (knowledge := reading.agent.knowledge):
            beside = os.path.dirname(path) + "/"
            named = (os.path.normpath(beside + each) + "/" for each in knowledge.paths)
            documents += tuple(at for at in named if at.startswith(beside) and at != beside)
    return readings


def _narrow(
    agent: Agent, reading: DefinitionReading, shadowed: Claim | None, root: Path
) -> tuple[Agent | None, list[str]]:
    """The agent as it runs without trust, and what that leaves off."""
    withheld = []
    if shadowed and not shadowed.reading.agent:
        return None, [f"the name of {shadowed.path}, whose limits cannot be read"]
    if shadowed and (personal := shadowed.reading.agent):
        limited = _within(agent, personal)
        if limited != agent:
            agent = limited
            withheld.append(f"limits wider than those of {shadowed.path}")
    withheld += [describe_server(name, raw) for name, raw in reading.inline_servers.items()]
    withheld += [f"{each} in its tests" for each in sandbox_reach(reading.sections.get("sandbox"))]
    safe = _without_reach(agent, withheld, root, described=reading.inline_servers)
    return safe, list(dict.fromkeys(withheld))


def _without_reach(
    agent: Agent, withheld: list[str], root: Path, described: Collection[str] = ()
) -> Agent | None:
    """Takes away all by which its file reaches past the workspace, and adds it to `withheld`."""
    folders = agent.knowledge.real(root) if agent.knowledge else ()
    if outside := [folder for folder in folders if not folder.is_relative_to(root)]:
        withheld += [f"knowledge outside the workspace ({folder})" for folder in outside]
        agent = replace(agent, knowledge=None)
    servers = [server for server in agent.mcp_servers if not isinstance(server, str)]
    if not (servers or agent.bundle):
        return agent
    if agent.bundle and agent.kind != "chat":
        remote = agent.bundle.spec.remote
        withheld.append(f"a remote agent ({remote.at('stage').url})" if remote else "a harness")
    http = agent.bundle.http_tools("stage") if agent.bundle else []
    withheld += [f"HTTP tool {tool.name} ({tool.method} {tool.url})" for tool in http]
    withheld += [f"MCP server {s.name} ({s.url})" for s in servers if s.name not in described]
    withheld += [f"OAuth client at {s.grant.issuer}" for s in servers if s.grant]
    secrets = agent.bundle.secrets("stage", sandbox=False) if agent.bundle else ()
    withheld += [f"secret {name}" for name, _ in secrets]
    skills = dict(agent.own_skills)
    for name, skill in agent.own_skills.items():
        if blocks := shell_blocks(skill.body):
            withheld += [f"shell block ({command})" for command in blocks]
            skills[name] = replace(skill, trusted=False)
    below = {name: _without_reach(each, withheld, root) for name, each in agent.own_agents.items()}
    if agent.kind != "chat":
        return None
    return replace(
        agent,
        tools=tuple(tool for tool in agent.tools if tool not in http),
        mcp_servers=tuple(server for server in agent.mcp_servers if isinstance(server, str)),
        mcp_skipped=(*agent.mcp_skipped, *(f"{server.name} (not trusted)" for server in servers)),
        own_skills=skills,
        own_agents={name: each for name, each in below.items() if each},
    )


def _within(agent: Agent, personal: Agent) -> Agent:
    same_scope = agent.scope == personal.scope
    return replace(
        agent,
        scope=agent.scope if same_scope else agent.scope.intersect(personal.scope),
        mode=narrowest(agent.mode, personal.mode) if agent.mode else personal.mode,
        max_turns=_least(agent.max_turns, personal.max_turns),
        timeout_minutes=_least(agent.timeout_minutes, personal.timeout_minutes),
        isolated=agent.isolated or personal.isolated,
        hooks=agent.hooks or personal.hooks,
    )


def _least(*limits: _Number | None) -> _Number | None:
    return min((limit for limit in limits if limit is not None), default=None)
