"""Everything that configures a session in one workspace."""

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.adhoc import read_adhoc
from greenroom.agents.agent import Agent
from greenroom.agents.frontmatter import is_markdown
from greenroom.agents.instructions import FILE_NAME, Instructions
from greenroom.agents.problems import Problem, did_you_mean, listed
from greenroom.agents.skill import Skill
from greenroom.agents.spec_keys import sandbox_reach
from greenroom.errors import ConfigError
from greenroom.local.loading.claude_settings import IMPORTED_FROM, RECORD
from greenroom.local.loading.definitions import check_hooks, claim_file, load_definitions
from greenroom.local.loading.instructions import instruction_paths, load_instructions
from greenroom.local.loading.settings_merge import (
    WORKSPACE_FILES,
    merge_workspace,
    personal_layer,
    to_settings,
)
from greenroom.local.loading.skills import COMMANDS, load_skills
from greenroom.local.loading.sources import Sources, git_top
from greenroom.local.loading.trust_check import TrustCheck
from greenroom.local.settings import Settings
from greenroom.local.trust import Untrusted
from greenroom.policy.modes import DEFAULT_MODE, narrowest
from greenroom.policy.scope import Scope
from greenroom.text import escaped_line

if TYPE_CHECKING:
    from greenroom.agents.published import Publishing
    from greenroom.local.loading.commit_files import CommitFiles

NO_AGENTS = "Run `greenroom init` to set the project up, or `greenroom agents new NAME`."
_MOST_SHOWN = 10  # of each kind of warning, when a session starts


# No repr: `asyncio.run` formats its result twice, which cost as much as reading every file.
@dataclass(frozen=True, kw_only=True, repr=False)
class Project:
    root: Path
    settings: Settings = field(default_factory=Settings)
    agents: dict[str, Agent] = field(default_factory=dict)  # ready to be delegated to
    skills: dict[str, Skill] = field(default_factory=dict)
    instructions: list[Instructions] = field(default_factory=list)  # from the git root down
    untrusted: list[Untrusted] = field(default_factory=list)
    commit: str | None = None  # what --config-from named; load from it again to stay on it

    problems: list[Problem] = field(default_factory=list)  # the lint of every file
    notices: list[str] = field(default_factory=list)  # about settings and folders
    skipped: dict[str, str] = field(default_factory=dict)  # why each such name has no agent
    lines: dict[str, dict[str, int]] = field(default_factory=dict)  # of each agent's keys
    held_down: frozenset[str] = frozenset()  # untrusted agents that ask for a higher mode
    from_file: str | None = None  # the name of the agent that was asked for by its path
    file: Path | None = None  # that path
    trusts_all: bool = False

    def agent(self, name: str, *, delegated: bool = False) -> Agent:
        """The agent as the main session, where an untrusted file's mode must not raise the user's.

        A delegated agent keeps the mode that it asks for, since there it is only a ceiling.
        """
        if name in self.skipped:
            raise ConfigError(
                self.shorten(f"The agent {name} cannot be used: {self.skipped[name]}")
            )
        if name not in self.agents:
            hint = did_you_mean(name, self.agents, clause=True) or "."
            if name.lower().endswith((".md", ".yaml", ".yml", ".json")):
                hint = ", and there is no such file."
            known = f"Available: {listed(self.agents)}" if self.agents else NO_AGENTS
            raise ConfigError(escaped_line(f"No agent is named {name!r}{hint} {known}"))
        agent = self.agents[name]
        if name in self.held_down and not delegated:
            own_mode = self.settings.permission_mode or DEFAULT_MODE
            return replace(agent, mode=narrowest(own_mode, agent.mode))
        return agent

    @property
    def warnings(self) -> list[str]:
        """What every session should say: files that were skipped, and things left off."""
        lost = [str(problem) for problem in self.problems if problem.loses == "file"]
        return [
            *_first(list(map(self.shorten, self.notices)), "greenroom agents check"),
            *_first(list(map(self.shorten, lost)), "greenroom agents check"),
            *_first(self.left_off, "greenroom trust --list"),
        ]

    @property
    def left_off(self) -> list[str]:
        return [self.shorten(_off_until(self._trusting(item), item)) for item in self.untrusted]

    @property
    def unresolved(self) -> list[str]:
        """Describes the imported guards that cannot be honoured, and then how to go on."""
        guards = [self.shorten(str(problem)) for problem in self.settings.unresolved]
        fix = f"Replace each, or decide to do without it. Then delete its line from `{RECORD}`."
        return [*guards, fix] if guards else []

    @property
    def has_claude_hooks(self) -> bool:
        in_settings = (hook for hooks in self.settings.hooks.values() for hook in hooks)
        return (
            any(hook.dialect == "claude" for hook in in_settings)
            or any(agent.hooks for agent in self.agents.values())
            or any(skill.hooks and skill.trusted for skill in self.skills.values())
        )

    def publishing(self, **how: Any) -> "Publishing":
        """Returns what publishing a file needs to know of this project."""
        from greenroom.agents.published import Publishing  # slow to import

        settings = self.settings
        given = {"deny rules": settings.deny, "ask rules": settings.ask, "hooks": settings.hooks}
        named = [
            name for name, has in (given | {"MCP servers": settings.mcp_servers}).items() if has
        ]
        return Publishing(
            root=self.root,
            skills=self.skills,
            agents=self.agents,
            settings=tuple(named),
            rules=Scope(deny=settings.deny, ask=settings.ask),
            **how,
        )

    def trust_needed(self, path: Path) -> str | None:
        """Returns the command that trusts a definition, if a test must wait for that.

        Outside the project's own definitions, only one with `spec:` or `sandbox:` must.
        """
        if os.path.realpath(path) in {os.path.realpath(item.path) for item in self.untrusted}:
            return "greenroom trust"
        if self.trusts_all or not is_markdown(path):
            return None
        sources = Sources(TrustCheck(self.root), None)
        claim = claim_file(sources, path)
        load_definitions(sources, [], self.settings.permission_mode or DEFAULT_MODE, claim)
        agent, sandbox = claim.reading.agent, claim.reading.sections.get("sandbox")
        waits = sources.trust.untrusted and agent and (agent.bundle or sandbox_reach(sandbox))
        return f"greenroom trust --agent {path}" if waits else None

    async def folder_instructions(self, folder: Path) -> tuple[list[Instructions], list[str]]:
        """Reads the AGENTS.md of a folder below the workspace, and says what is left out of it."""
        try:
            commit = await _commit_files(self.root, self.commit) if self.commit else None
            sources = Sources(TrustCheck(self.root, self.trusts_all), commit)
            found = await load_instructions(sources, [self.root / folder / FILE_NAME])
        except ConfigError as error:
            return [], [str(error)]
        command = f"greenroom trust -w {shlex.quote(str(folder))}"
        left_off = (_off_until(command, item) for item in sources.trust.untrusted.values())
        return found, [self.shorten(str(each)) for each in (*sources.problems, *left_off)]

    def _trusting(self, item: Untrusted) -> str:
        by_path = item.path == self.file
        return f"greenroom trust --agent {item.path}" if by_path else "greenroom trust"

    def warnings_for(self, name: str) -> list[str]:
        """Returns the lint of one agent's definition, to show when it is used."""
        path = self.agents[name].path if name in self.agents else None
        own = (p for p in self.problems if p.file == path and p.severity == "warning")
        return [self.shorten(str(problem)) for problem in own]

    def shorten(self, message: str) -> str:
        """Makes the paths in a message relative to the workspace."""
        prefix = f"{self.root}{os.sep}"
        return escaped_line(f" {message}".replace(f" {prefix}", " ")[1:])


async def load_project(
    root: Path,
    *,
    adhoc: str | None = None,
    trust: bool = False,
    config_from: str | None = None,
    agent_file: str | None = None,
) -> Project:
    """Reads a workspace's settings, agents, skills and instructions.

    Raises ConfigError for bad settings or `adhoc`. A bad definition or skill is skipped.
    """
    root = Path(os.path.realpath(root))
    if not os.path.isdir(root):
        raise ConfigError(f"the workspace {root} is not a directory")
    commit = None if config_from is None else await _commit_files(root, config_from)
    sources = Sources(TrustCheck(root, trust_all=trust), commit)
    agent_places = sources.standard_places("agents")
    skill_places = sources.standard_places("skills", Path.home() / ".agents" / "skills")
    in_workspace = (
        *WORKSPACE_FILES,
        *IMPORTED_FROM.values(),
        ".agents/agents",
        ".agents/skills",
        COMMANDS,
    )
    await sources.fetch(root / name for name in in_workspace)

    personal = personal_layer(sources)
    settings = to_settings(merge_workspace(sources, personal), sources.warnings)
    for folder in settings.agent_dirs:
        location = sources.agent_dir(folder, named_by_user=folder in personal.agent_dirs)
        if all(location.path != other.path for other in agent_places):
            agent_places.append(location)
            await sources.fetch([] if location.personal else [location.path])

    file, _, wanted = (agent_file or "").partition("#")
    await sources.fetch([Path(file)] if file and Path(file).is_relative_to(sources.top) else [])
    own_mode = settings.permission_mode or DEFAULT_MODE
    by_path = claim_file(sources, Path(file), wanted) if file else None
    definitions = load_definitions(sources, agent_places, own_mode, by_path)
    for reading in [] if adhoc is None else read_adhoc(adhoc):
        definitions.add(check_hooks(reading))
        sources.problems += reading.problems
    skills = load_skills(sources, skill_places)
    instructions = await load_instructions(sources, instruction_paths(sources))
    sources.warnings += _project_above(root)
    if commit:
        await commit.require_unchanged(sources.trust.scripts)
    return Project(
        root=root,
        settings=settings,
        agents=definitions.agents,
        skills=skills,
        instructions=instructions,
        untrusted=list(sources.trust.untrusted.values()),
        commit=commit.commit if commit else None,
        problems=sources.problems,
        notices=sources.warnings,
        skipped=definitions.skipped,
        lines=definitions.lines,
        held_down=frozenset(definitions.held_down),
        file=Path(by_path.path) if by_path else None,
        from_file=by_path.reading.name if by_path else None,
        trusts_all=trust,
    )


def _off_until(command: str, item: Untrusted) -> str:
    return f"{item.path} is not trusted; off until you run `{command}`: {'; '.join(item.withheld)}"


def _project_above(root: Path) -> list[str]:
    """Warns if the session starts below a project's folder.

    Starting in a subfolder loses the project's deny rules and agents, which needs saying.
    """
    top = git_top(root)
    for folder in (root, *(parent for parent in root.parents if parent.is_relative_to(top))):
        if any(os.path.exists(folder / ".agents" / name) for name in ("agents", "settings.json")):
            above = os.path.relpath(folder, root)
            note = f"the agents and settings in {above}/.agents are not read from this subfolder"
            return [] if folder == root else [f"{note}. Start there, or add -w {above}"]
    return []


async def _commit_files(root: Path, ref: str) -> "CommitFiles":
    from greenroom.local.loading.commit_files import CommitFiles

    return await CommitFiles.at(git_top(root), ref)


def _first(lines: list[str], command: str) -> list[str]:
    if len(lines) <= _MOST_SHOWN:
        return lines
    return [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN} more: run `{command}`"]
