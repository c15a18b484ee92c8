"""Points a spec at the models that this machine has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.bundle import judge_of
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.kinds import Env, FallbackModel
from greenroom.agents.spec.schema import Judge
from greenroom.errors import ConfigError
from greenroom.local.model_choice import (
    Chain,
    default_id,
    default_model,
    found_model,
    known_connections,
    named_model,
)
from greenroom.local.settings import Settings
from greenroom.models.connection import Connection

Named = tuple[str, str]  # a connection, and a model on it. An empty connection is the mock.


@dataclass
class LocalModels:
    settings: Settings
    env: Env
    model: str | None  # replaces every agent's
    judge: str | None
    warnings: list[str] = field(default_factory=list)

    @property
    def connections(self) -> Mapping[str, Connection]:
        return self.settings.connections

    def adapted(self, entry: AgentEntry, *, definition: bool, judged: bool) -> AgentEntry:
        """Gives an entry this machine's models, and drops connections that the run does not use."""
        spec = entry.spec
        key = "harness" if spec.harness else "llm"
        section = (spec.harness or spec.llm).at(self.env)
        own, judge = self._chosen(entry, definition)
        changes: dict[str, Any] = {"judge": Judge()}
        if not spec.remote:
            self._require(own[0], entry.slug, "-m")
            chosen: dict[str, Any] = {"connection": own[0], "model": own[1]}
            chosen |= {"stage": None, "prod": None}
            if not spec.harness:
                chosen["fallback"] = self._fallbacks(entry) if own[0] else []
            changes[key] = section.model_copy(update=chosen)
        if judged and (own[0] or spec.remote):
            self._require(judge[0], entry.slug, "--judge")
            changes["judge"] = Judge(connection=judge[0], model=judge[1])
        return entry.model_copy(update={"spec": spec.model_copy(update=changes)})

    def _chosen(self, entry: AgentEntry, definition: bool) -> tuple[Named, Named]:
        """Returns the agent's model and its judge's."""
        spec = entry.spec
        section = (spec.harness or spec.llm).at(self.env)
        own = section.connection, section.model
        judge = judge_of(spec)
        if self.model or (definition and not spec.remote):
            own = self._named(self.model) if self.model else self._as_in_the_terminal(entry)
            judge = judge if spec.judge.connection else (own[0], spec.judge.model or own[1])
        if self.judge:
            judge = self._named(self.judge)
            if not judge[0]:
                raise ConfigError("The mock cannot judge. Give --judge a real model.")
        return own, judge

    def _as_in_the_terminal(self, entry: AgentEntry) -> Named:
        own = (entry.spec.harness or entry.spec.llm).at(self.env)
        written = "/".join(filter(None, (own.connection, own.model)))
        if written and written != "inherit":
            default = default_id(self.settings)
            if not default or found_model(written, self.settings) is not None:
                return self._named(written)
            self.warnings.append(
                f"{entry.slug}: no connection serves the model {written}, so {default} is tested "
                "(modelAliases in settings can map it)."
            )
        return _first_of(default_model(self.settings))

    def _fallbacks(self, entry: AgentEntry) -> list[FallbackModel]:
        """Those that can be tested here. With -m, only that model is."""
        listed = [] if self.model else entry.spec.llm.fallback
        here = [each for each in listed if each.connection in self.settings.connections]
        self.warnings += [
            f"{entry.slug}: its fallback on '{each.connection}' is not tested, as your settings "
            "have no such connection."
            for each in listed
            if each not in here
        ]
        return here

    def _named(self, id: str) -> Named:
        return _first_of(named_model(id, self.settings))

    def _require(self, connection: str, slug: str, flag: str) -> None:
        connections = self.settings.connections
        if connection and connection not in connections:
            raise ConfigError(
                f"{slug} uses the connection '{connection}', which is not in your settings."
                f"{did_you_mean(connection, connections)} Add it there, or pass {flag} "
                f"CONNECTION/MODEL. {known_connections(self.settings)}"
            )


def _first_of(chain: Chain) -> Named:
    return (chain[0][0].name, chain[0][1]) if chain else ("", "")
