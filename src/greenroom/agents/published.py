"""Spells a markdown definition as a spec, and names all that it loses on the way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from greenroom.agents.agent import Agent
from greenroom.agents.definition import DefinitionReading, read_definition
from greenroom.agents.mcp_server import is_disabled
from greenroom.agents.placeholders import shell_blocks
from greenroom.agents.problems import Location, Problem, SpecError, listed
from greenroom.agents.skill import Skill
from greenroom.agents.spec.closed_documents import ClosedDocuments
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.kinds import MAX_STEPS, MAX_TURNS
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.path_reader import real_path
from greenroom.agents.spec.rules import names_in
from greenroom.agents.spec.validate import validate, validate_spec
from greenroom.agents.spec_keys import spec_document
from greenroom.policy.names import BUILTIN_TOOLS
from greenroom.policy.scope import Scope
from greenroom.text import slugify

_TERMINAL_ONLY = ("isolation", "initialPrompt", "color")
_DELEGATION = {"timeoutMinutes": "timeout_minutes", "background": "background"}


@dataclass(frozen=True, kw_only=True)
class Publishing:
    """How files are published, and what the project around them has."""

    model: str | None = None  # from `-m`: it replaces a definition's, and fills a spec's if empty
    without_model: Literal["refuse", "warn", "allow"] = "refuse"  # for a definition
    sandbox: bool = False  # for a definition that does not say
    root: Path | None = None
    skills: Mapping[str, Skill] = field(default_factory=dict)
    agents: Mapping[str, Agent] = field(default_factory=dict)
    settings: tuple[str, ...] = ()  # what settings give an agent in the terminal, in a few words
    rules: Scope = field(default_factory=Scope)  # the deny and ask rules of settings


def publish(
    text: str, path: Path, how: Publishing, files: LocalFiles
) -> tuple[AgentEntry, list[str], int | None]:
    """Returns the agent, any warnings, and the line of its `model`. Raises `SpecError`."""
    reading = read_definition(text, path)
    if reading.plain is None:
        causes = [p for p in reading.problems if p.severity == "error"] or reading.problems
        raise SpecError(Problem("", problem.message, problem.line) for problem in causes)
    draft = _Draft(reading, reading.plain, how)
    try:
        spec = validate_spec(draft.document(), draft.lines, slug=slugify(reading.name))
        spec = files.freeze(spec, path, draft.lines)
    except SpecError as error:
        raise SpecError(draft.problems + error.errors) from None
    if not slugify(reading.name):
        draft.refuse("name", "needs a Latin letter or a digit, from which its slug is made.")
    if draft.problems:
        raise SpecError(draft.problems)
    chose = "sandbox" in spec.model_fields_set
    if spec.kind == "chat" and not chose and any(map(spec.scope.covers, BUILTIN_TOOLS)):
        draft.warnings.append(
            "In its tests and in production it has none of the terminal's tools, standard prompt "
            "or AGENTS.md. Add `sandbox: true` to keep them, or `sandbox: false` to do without."
        )
    entry = {"name": reading.name, "objective": reading.plain.description, "spec": spec.document()}
    return validate(AgentEntry, entry), draft.warnings, reading.lines.get("model")


def left_in_the_terminal(entry: AgentEntry, how: Publishing) -> Iterator[str]:
    """Names what the terminal gives an agent, and its bundle does not hold."""
    spec = entry.spec
    if not (spec.sandbox and spec.kind == "chat"):
        return
    own = {skill if isinstance(skill, str) else skill.name for skill in spec.skills}
    skills = [name for name, s in how.skills.items() if s.model_invocable and name not in own]
    if skills and spec.scope.covers("Skill"):
        yield (
            f"Only the terminal offers it the skills {listed(skills, 5)}. "
            "List those that it needs under `skills`."
        )
    agents = [name for name in how.agents if slugify(name) not in (entry.slug, *spec.needs(""))]
    if agents and spec.scope.covers("Task") and not spec.scope.limits_by_pattern("Task"):
        yield (
            f"Only the terminal lets it delegate to {listed(agents, 5)}. "
            "Name those that it needs in its tool list, as in Task(a, b)."
        )
    if how.settings:
        yield (
            f"The {' and '.join(how.settings)} in settings apply only in the terminal. "
            "Put the limits and servers that it needs in its own file."
        )


def hidden_in_the_terminal(
    entry: AgentEntry, others: Sequence[AgentEntry], how: Publishing, files: LocalFiles
) -> Iterator[str]:
    """Names the documents that its bundle holds, and that a rule keeps from it in the terminal."""
    if not entry.spec.knowledge:
        return
    lineage = [entry]
    for child in lineage:  # It grows, up to the agents that nobody delegates to.
        lineage += [a for a in others if child.slug in a.spec.needs(a.slug) and a not in lineage]
    scopes = how.rules, *(each.spec.scope for each in lineage)
    closed = ClosedDocuments.by(scopes, real_path(how.root or Path.cwd()))
    held = (each for ref in entry.spec.knowledge for each in files.documents.get(ref, ()))
    if names := {each.name for each in held if closed.covers(each)}:
        yield (
            f"A rule on Read hides {listed(names, 10)} only in the terminal. In tests and in "
            "production it can read each. To keep one out everywhere, list it in .ignore."
        )


class _Draft:
    def __init__(self, reading: DefinitionReading, agent: Agent, how: Publishing) -> None:
        self.reading = reading
        self.agent = agent
        self.how = how
        self.sections = ({"sandbox": True} if how.sandbox else {}) | reading.sections
        sandbox = self.sections.get("sandbox", False)
        self.sandbox = str(sandbox).lower() not in ("false", "no", "none")
        self.problems: list[Problem] = []
        self.lines: dict[Location, int] = {(key,): line for key, line in reading.lines.items()}
        self.lines["mcps",] = reading.lines.get("mcpServers", 1)
        self.lines |= reading.section_lines
        self.warnings = [
            f"line {problem.line}: {problem.message}"
            for problem in reading.problems
            if problem.line != reading.lines.get("mcpServers")
        ]
        if agent.hooks:
            self.warnings.append(
                "Its hooks run only in the terminal: nothing that they guard is guarded in its "
                "tests or in production. Put its limits in `tools` and `disallowedTools`."
            )
        unused = (*_TERMINAL_ONLY, *(() if self.sandbox else _DELEGATION))
        if idle := [key for key in reading.lines if key in unused]:
            self.warnings.append(f"A served agent does not use {', '.join(idle)}.")

    def refuse(self, key: str, message: str) -> None:
        self.problems.append(Problem.at((key,), message, self.lines))

    def document(self) -> dict[str, Any]:
        agent = self.agent
        delegation = {key: getattr(agent, key) for key in _DELEGATION.values() if self.sandbox}
        own = self.turns() | {
            "skills": [skill for name in agent.skills if (skill := self.skill(name))],
            "mcps": self.servers(),
            "delegation": {key: value for key, value in delegation.items() if value is not None},
        }
        given = {key: section for key, section in own.items() if section}
        document = spec_document(agent, self.how.model or agent.model, given, self.sections)
        if self.sandbox and "harness" not in document:
            self.add_project_skills(document)
        return document

    def turns(self) -> dict[str, Any]:
        if (turns := self.agent.max_turns) is None:
            return {}
        section, key, most = "llm", "max_steps", MAX_STEPS
        if self.sandbox or "harness" in self.reading.sections:
            section, key, most = "execution", "max_turns", MAX_TURNS
        if turns > most:
            self.warnings.append(f"maxTurns becomes {most}, the most for one served message.")
        return {section: {key: min(turns, most)}}

    def skill(self, name: str) -> str | dict[str, Any] | None:
        if (skill := self.how.skills.get(name)) is None:
            self.warnings.append(f"Skill {name!r} is not in the workspace: the catalog's is used.")
            return name
        if not skill.model_invocable:
            self.warnings.append(f"Skill {name!r} is left out, as it is not model-invocable.")
            return None
        if skill.hooks or skill.disallowed_tools:
            self.warnings.append(
                f"Skill {name!r} has hooks or disallowed-tools, which hold only in the terminal."
            )
        inline: dict[str, Any] = {"name": name, "description": skill.description}
        inline["content"] = skill.body
        beside = skill.folder.iterdir() if skill.folder else ()
        has_files = any(path.name.lower() != "skill.md" and path.name[0] != "." for path in beside)
        if self.sandbox:
            return inline | ({"files": str(skill.folder)} if has_files else {})
        if shell_blocks(skill.body):
            self.warnings.append(f"Skill {name!r} has shell blocks, which run only with `sandbox`.")
        if has_files:
            self.warnings.append(f"Skill {name!r} has files, which are kept only with `sandbox`.")
        return inline

    def add_project_skills(self, document: dict[str, Any]) -> None:
        """Adds those that the `Skill` tool offers it in the terminal, but for personal ones."""
        skills, root = document.get("skills") or [], self.how.root
        assert self.reading.agent is not None
        if not (root and isinstance(skills, list) and self.reading.agent.scope.covers("Skill")):
            return
        named = names_in(skills)
        skills = [
            self.skill(s) if isinstance(s, str) and s in self.how.skills else s for s in skills
        ]
        for name, skill in self.how.skills.items():
            in_project = skill.folder and skill.folder.is_relative_to(root)
            if name not in named and in_project and skill.model_invocable and skill.body.strip():
                inline = self.skill(name)
                assert isinstance(inline, dict)
                skills.append(inline | {"preload": False})
        document |= {"skills": list(filter(None, skills))} if skills else {}

    def servers(self) -> list[Any]:
        """Lists the MCP servers as written, so that no local variable's value reaches the spec."""
        inline = self.reading.inline_servers
        for skipped in self.agent.mcp_skipped:
            if not skipped.startswith(tuple(f"{name} (" for name in inline)):
                self.refuse("mcpServers", f"cannot be read: {skipped}.")
        servers: list[Any] = [name for name in self.agent.mcp_servers if isinstance(name, str)]
        for name, raw in inline.items():
            if is_disabled(raw):
                continue
            if "command" in raw or raw.get("type") not in (None, "http", "streamable-http"):
                why = "is not a Streamable HTTP server, and a served agent starts no programs"
                self.refuse("mcpServers", f"'{name}' {why}. Give it a `url`, or remove it.")
            elif raw.get("oauth"):
                fix = "Write it under `spec.mcps`, with `client_credentials`."
                self.refuse("mcpServers", f"'{name}' has `oauth`, which needs a person. {fix}")
            elif "${" in str([raw.get("url"), raw.get("headers")]):
                fix = "Write the address in full, and a credential as secret://name."
                self.refuse(
                    "mcpServers", f"'{name}' uses ${{…}}, which a server leaves alone. {fix}"
                )
            else:
                servers.append({"name": name} | {k: raw[k] for k in ("url", "headers") if k in raw})
                if "timeout" in raw:
                    self.warnings.append(f"A served agent does not use the timeout of {name!r}.")
        return servers
