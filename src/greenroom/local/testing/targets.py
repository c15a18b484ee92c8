"""The agents that a test run is pointed at, by file or by name, and what they refer to."""

import os
from collections.abc import Sequence
from pathlib import Path

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.entries import AgentEntry, CatalogMcp
from greenroom.agents.spec.freeze import Catalog, freeze
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.agents.spec.tools import InlineSkill
from greenroom.agents.spec_files import STDIN, load_files
from greenroom.agents.spec_keys import sandbox_reach
from greenroom.errors import ConfigError
from greenroom.local.project import Project
from greenroom.local.testing.models import LocalModels
from greenroom.text import printable, slugify


class Targets:
    """Names pick from the files' agents, and then from the workspace's. With no name, all count."""

    def __init__(self, words: Sequence[str], project: Project, files: LocalFiles) -> None:
        self.warnings: list[str] = []
        self._project = project
        self._files = files
        self._defined = {slugify(name): a.path for name, a in project.agents.items() if a.path}
        self._agents: dict[str, AgentEntry] = {}
        self._origins: dict[str, str] = {}
        self._definitions: set[str] = set()
        self._skills = {
            name: InlineSkill.model_construct(
                name=name, description=skill.description, content=skill.body
            )
            for name, skill in project.skills.items()
        }
        self._mcps = {
            name: CatalogMcp.model_construct(name=name, url=server.url, headers=server.headers)
            for name, server in project.settings.mcp_servers.items()
            if server.transport == "http"
        }
        paths = [word for word in words if self.is_path(word)]
        self._read(list(map(Path, paths)))
        named = [self._by_name(word) for word in words if word not in paths]
        self.slugs = list(dict.fromkeys(named or self._agents)) if words else self._with_tests()
        if not self.slugs:
            raise ConfigError(
                f"There is no agent in {', '.join(paths)}."
                if paths
                else "No definition in this workspace has `tests`. Name a file or an agent."
            )

    def bundle(
        self, slug: str, models: LocalModels, *, judged: bool, offline: bool = False
    ) -> Bundle:
        """Freezes an agent. `offline`, an MCP server that it names need not be in the settings."""
        adapted = {
            each: models.adapted(
                entry, definition=each in self._definitions, judged=judged and each == slug
            )
            for each, entry in self.members(slug).items()
        }
        named = (name for entry in adapted.values() for name in entry.spec.mcps)
        unreached = {
            name: CatalogMcp.model_construct(name=name, url=f"https://{slugify(name)}.invalid")
            for name in named
            if offline and isinstance(name, str)
        }
        catalog = Catalog(
            agents=self._agents | adapted,
            skills=self._skills,
            mcps=unreached | self._mcps,
            connections=models.connections,
        )
        return freeze(slug, catalog)

    def members(self, slug: str) -> dict[str, AgentEntry]:
        """Finds an agent and all the agents below it, as their files have them."""
        found: dict[str, AgentEntry] = {}
        waiting = [slug]
        while waiting:
            if (each := waiting.pop()) not in found and (entry := self._entry(each)):
                found[each] = entry
                waiting += entry.spec.needs(each)
        return found

    def entry(self, slug: str) -> AgentEntry:
        return self._agents[slug]

    def file(self, slug: str) -> Path:
        if not os.path.isfile(self._origins[slug]):
            raise ConfigError(f"{slug} is not read from a file. Save it in one, and name that.")
        return Path(self._origins[slug])

    def knows(self, word: str) -> bool:
        """Says whether a word names a file that exists, or an agent of the workspace."""
        named = word in self._project.skipped or (
            "/" not in word and slugify(word) in self._defined
        )
        return named or word == str(STDIN) or os.path.exists(word)

    def is_path(self, word: str) -> bool:
        if word in self._project.agents or word in self._defined:
            return False
        like_one = "/" in word or word.lower().endswith((".yaml", ".yml", ".json", ".md"))
        return like_one or word == str(STDIN) or os.path.exists(word)

    def _by_name(self, name: str) -> str:
        if self._entry(slug := slugify(name)):
            return slug
        if self._agents:
            hint = did_you_mean(name, self._agents) or f" They hold: {', '.join(self._agents)}."
            raise ConfigError(f"No agent is named {name!r}, here or in the files given.{hint}")
        self._project.agent(name)  # raises, and says which there are
        raise ConfigError(f"The agent {name} has no file to read tests from.")

    def _with_tests(self) -> list[str]:
        agents = self._project.agents.items()
        return [self._by_name(name) for name, agent in agents if agent.tests]

    def _entry(self, slug: str) -> AgentEntry | None:
        if slug not in self._agents and slug in self._defined:
            self._read([Path(self._defined[slug])])
        return self._agents.get(slug)

    def _read(self, paths: Sequence[Path]) -> None:
        publishing = self._project.publishing(without_model="allow")
        loaded = load_files(paths, publishing, self._files)
        self._agents |= {agent.slug: agent for agent in loaded.content.agents}
        self._skills |= {skill.name: skill for skill in loaded.content.skills}
        self._mcps |= {server.name: server for server in loaded.content.mcp_servers}
        self._origins |= loaded.origins
        origins = loaded.origins.items()
        self._definitions |= {slug for slug, file in origins if file.lower().endswith(".md")}
        for slug, file in origins:
            spec = self._agents[slug].spec
            reach = sandbox_reach(spec.document().get("sandbox"))
            if Bundle(slug=slug, spec=spec).endpoints("stage"):
                reach.append("MCP servers or addresses of its own")
            defined = self._project.agents.get(self._agents[slug].name)
            if spec.knowledge and defined and defined.path == file and not defined.knowledge:
                reach.append("knowledge outside the workspace")
            if reach and (command := self._project.trust_needed(Path(file))):
                raise ConfigError(
                    self._project.shorten(
                        f"{file} has {printable(', '.join(reach))}, and is not trusted. "
                        f"Run `{command}`, or pass --trust."
                    )
                )
        self.warnings += [self._project.shorten(text) for text in loaded.warnings]
