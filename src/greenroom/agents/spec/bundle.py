"""A bundle: an agent with everything it refers to, frozen. Secrets and keys stay references."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from greenroom.agents.spec.entries import CatalogMcp
from greenroom.agents.spec.fields import secret_name
from greenroom.agents.spec.kinds import ENVS, Env, LlmOverride
from greenroom.agents.spec.schema import Spec
from greenroom.agents.spec.tools import HttpTool, InlineMcp, InlineSkill, Plugin, SpecEndpoint
from greenroom.errors import GreenroomError
from greenroom.models.connection import Connection

FORMAT = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bundle:
    """A spec with the entries that it names. In the terminal it has only those of its own file.

    Its queries are about this agent alone. `walk` extends them to its subagents.
    """

    slug: str
    spec: Spec
    name: str = ""
    objective: str = ""
    final_output: str = ""
    # The catalog entries that the spec names, as they were.
    skills: Mapping[str, InlineSkill] = field(default_factory=dict)
    mcps: Mapping[str, CatalogMcp] = field(default_factory=dict)
    plugins: Mapping[str, Plugin] = field(default_factory=dict)
    connections: Mapping[str, Connection] = field(default_factory=dict)
    sub_agents: Mapping[str, "Bundle"] = field(default_factory=dict)
    # Tells it from a deleted agent of the same slug, on a server. The hash does not cover it.
    agent_id: str = ""
    hash: str = field(init=False)
    size: int = field(init=False)  # of its own part, as JSON

    def __post_init__(self) -> None:
        object.__setattr__(self, "agent_id", self.agent_id or self.slug)
        keyless = {name: each.without_credentials() for name, each in self.connections.items()}
        object.__setattr__(self, "connections", keyless)
        content = [self._own_document(), {s: sub.hash for s, sub in self.sub_agents.items()}]
        data = json.dumps(content, sort_keys=True).encode()
        object.__setattr__(self, "hash", hashlib.sha256(data).hexdigest())
        object.__setattr__(self, "size", len(data))

    def __repr__(self) -> str:
        return f"Bundle({self.slug}, {self.hash[:12]})"

    def walk(self) -> list["Bundle"]:
        """Lists each bundle once, subagents before those that list them, and so this one last."""
        done: dict[str, Bundle] = {}
        path = [(self, iter(self.sub_agents.values()))]
        while path:
            if sub := next((b for b in path[-1][1] if b.slug not in done), None):
                path.append((sub, iter(sub.sub_agents.values())))
            else:
                finished, _ = path.pop()
                done[finished.slug] = finished
        return list(done.values())

    @cached_property
    def agent_ids(self) -> tuple[str, ...]:
        return tuple(each.agent_id for each in self.walk())

    @cached_property
    def may_wait(self) -> bool:
        """Whether it or a subagent has a call that needs approval."""
        return any(each.spec.scope.ask for each in self.walk())

    def model(self, env: Env) -> tuple[Connection, str] | None:
        """The connection and the model's name on it. None for the mock and for a remote agent."""
        chosen = (self.spec.harness or self.spec.llm).at(env)
        connection = self.connections.get(chosen.connection)
        return (connection, chosen.model or connection.model) if connection else None

    def models(self, env: Env) -> list[tuple[Connection, str]]:
        """Lists its own model, and then its fallbacks. The mock has none."""
        if (own := self.model(env)) is None:
            return []
        others = ((self.connections[each.connection], each) for each in self.spec.llm.fallback)
        return [own, *((on, each.model or on.model) for on, each in others)]

    def without_fallback(self, place: int = 0) -> "Bundle":
        """Turns fallback off throughout, and runs on its own model or the fallback at `place`."""
        members = self.walk()
        if not any(each.spec.llm.fallback for each in members):
            return self
        done: dict[str, Bundle] = {}
        for each in members:
            spec = _on_one_model(each.spec, place if each is self else 0)
            sub_agents = {slug: done[slug] for slug in each.sub_agents}
            done[each.slug] = replace(each, spec=spec, sub_agents=sub_agents)
        return done[self.slug]

    def judge(self) -> tuple[Connection, str] | None:
        """The model that grades by `judge` rubrics, if there is one."""
        name, model = judge_of(self.spec)
        connection = self.connections.get(name)
        return (connection, model or connection.model) if connection else None

    def is_mock(self, env: Env) -> bool:
        return self.spec.kind != "remote" and self.model(env) is None

    def prod_differs(self) -> bool:
        """Whether production has another connection, model or temperature than stage."""
        stage, prod = ((self.model(env), self.spec.llm.at(env).temperature) for env in ENVS)
        return stage != prod

    def uses_dashboard(self) -> bool:
        return any(t.type == "builtin" and t.name == "platform_dashboard" for t in self.spec.tools)

    def all_skills(self) -> list[InlineSkill]:
        own = (self.skills.get(s) if isinstance(s, str) else s for s in self.spec.skills)
        return [*filter(None, own), *(skill for each in self._plugged() for skill in each.skills)]

    def http_tools(self, env: Env) -> list[HttpTool]:
        """The spec's and its plugins', with that environment's addresses."""
        own = [tool for tool in self.spec.tools if isinstance(tool, HttpTool)]
        plugged = [tool for plugin in self._plugged() for tool in plugin.named_tools()]
        return [tool.at(env) for tool in own + plugged]

    def mcp_servers(self, env: Env) -> list[InlineMcp]:
        """Lists its servers at that environment's addresses. The catalog's are `CatalogMcp`."""
        found = (self.mcps.get(m) if isinstance(m, str) else m for m in self.spec.mcps)
        return [server.at(env) for server in found if server]

    def endpoints(self, env: Env) -> list[SpecEndpoint]:
        remote = [self.spec.remote.at(env)] if self.spec.remote else []
        return [*self.http_tools(env), *self.mcp_servers(env), *remote]

    def secrets(self, *envs: Env, sandbox: bool = True) -> Iterator[tuple[str, str]]:
        """Yields each secret's name with an address that it goes to, by default in both."""
        for env in envs or ENVS:
            for endpoint in self.endpoints(env):
                yield from endpoint.secrets()
        for connection in self.connections.values():
            yield from secrets_of(connection)
        if sandbox and (settings := self.spec.sandbox_settings):
            yield from settings.secrets()

    def document(self) -> dict[str, Any]:
        """Returns flat JSON for storage, in which a shared subagent is written once."""
        members = [
            each._own_document()
            | ({} if each.agent_id == each.slug else {"agent_id": each.agent_id})
            for each in self.walk()
        ]
        return {"format": FORMAT, "agents": members}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Bundle":
        if document.get("format") != FORMAT:
            raise GreenroomError(
                f"This bundle has format {document.get('format')}, and this version of Greenroom "
                f"reads format {FORMAT}. Upgrade Greenroom."
            )
        read: dict[str, Bundle] = {}
        for own in document["agents"]:
            spec = Spec.model_validate(own["spec"])
            read[own["slug"]] = bundle = cls(
                **{key: own[key] for key in IDENTITY},
                agent_id=own.get("agent_id", ""),
                spec=spec,
                skills={k: InlineSkill.model_validate(v) for k, v in own["skills"].items()},
                mcps={k: CatalogMcp.model_validate(v) for k, v in own["mcps"].items()},
                plugins={k: Plugin.model_validate(v) for k, v in own["plugins"].items()},
                connections={k: Connection.from_document(v) for k, v in own["connections"].items()},
                sub_agents={slug: read[slug] for slug in spec.needs(own["slug"])},
            )
        return bundle

    def _plugged(self) -> list[Plugin]:
        return [self.plugins[name] for name in self.spec.plugins if name in self.plugins]

    def _own_document(self) -> dict[str, Any]:
        """Holds only what was set, so that a field added in a later release changes no hash."""
        return {
            **{key: getattr(self, key) for key in IDENTITY},
            "spec": self.spec.document(),
            "skills": {name: skill.document() for name, skill in self.skills.items()},
            "mcps": {name: server.document() for name, server in self.mcps.items()},
            "plugins": {name: plugin.document() for name, plugin in self.plugins.items()},
            "connections": {name: each.document() for name, each in self.connections.items()},
        }


IDENTITY = ("slug", "name", "objective", "final_output")


def secrets_of(connection: Connection) -> list[tuple[str, str]]:
    """Returns each secret that a connection's headers name, with the address that it goes to."""
    names = (secret_name(value) for _, value in connection.headers)
    return [(name, connection.url) for name in names if name]


def _on_one_model(spec: Spec, place: int) -> Spec:
    llm = spec.llm.model_copy(update={"fallback": []})
    if not 0 < place <= len(spec.llm.fallback):
        return spec.model_copy(update={"llm": llm})
    chosen = dict(spec.llm.fallback[place - 1])
    overrides: dict[str, Any] = {
        env: LlmOverride(**chosen, temperature=llm.at(env).temperature)
        for env in ENVS
        if llm.at(env).connection  # The mock stays the mock.
    }
    execution = spec.execution.model_copy(update={"light_model": "off"})
    return spec.model_copy(update={"llm": llm.model_copy(update=overrides), "execution": execution})


def judge_of(spec: Spec) -> tuple[str, str]:
    """The judge's connection and model by name. They default to the agent's own."""
    if spec.judge.connection:
        return spec.judge.connection, spec.judge.model
    own = spec.harness or spec.llm
    chosen = next((each for each in (own, *map(own.at, ENVS)) if each.connection), own)
    return chosen.connection, spec.judge.model or chosen.model
