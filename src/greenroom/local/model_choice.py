"""Finds the model that an id names in the terminal's settings."""

import os

from greenroom.agents.agent import Agent
from greenroom.errors import ConfigError
from greenroom.local.settings import Settings
from greenroom.models.connection import Connection, find_model

HOW_TO_ADD_A_MODEL = (
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY, OLLAMA_HOST or another provider's variable, "
    "then run `greenroom init`"
)
# A model and then its fallbacks, each as a connection and a name on it. The mock has none.
Chain = list[tuple[Connection, str]]


class NoModel(ConfigError):
    def __init__(self) -> None:
        super().__init__(
            "no model is chosen. Pass -m CONNECTION/MODEL, or set GREENROOM_MODEL to that. "
            f"To add a connection, {HOW_TO_ADD_A_MODEL}. "
            "To look around without one, pass -m mock."
        )


def found_model(id: str, settings: Settings) -> Chain | None:
    """Looks an id or an alias up. None means that no connection serves it."""
    id = settings.model_aliases.get(id, id)
    if id == "mock":
        return []
    found = find_model(id, settings.connections)
    return [found] if found else None


def named_model(id: str, settings: Settings) -> Chain:
    """Finds a model that the user asked for, which nothing else may stand in for."""
    if (chain := found_model(id, settings)) is not None:
        return chain
    form = "" if "/" in id else " Write it as CONNECTION/MODEL."
    raise ConfigError(f"no connection serves the model {id!r}.{form} {known_connections(settings)}")


def known_connections(settings: Settings) -> str:
    names = ", ".join([*sorted(settings.connections), "mock"])
    return f"The connections are: {names}. To add one, {HOW_TO_ADD_A_MODEL}."


def default_id(settings: Settings) -> str | None:
    return os.environ.get("GREENROOM_MODEL", "").strip() or settings.model


def default_model(settings: Settings) -> Chain:
    if id := default_id(settings):
        return named_model(id, settings)
    raise NoModel


def defined_model(agent: Agent, settings: Settings) -> tuple[Chain | None, str | None]:
    """Finds the agent's own model or, where the session's must stand in, a note that says so."""
    if not agent.model:
        return None, None
    if (chain := found_model(agent.model, settings)) is not None:
        return chain, None
    if agent.model == "inherit":
        return None, "model inherit: using the session's model"
    return None, (
        f"no connection serves the model {agent.model}: using the session's model "
        "(modelAliases in settings can map it)"
    )


def with_fallbacks(own: Chain, agent: Agent, settings: Settings) -> tuple[Chain, list[str]]:
    """Adds the agent's fallbacks, or else those of settings. Also names any that is left out."""
    chain, notes = list(own), []
    for id in (agent.fallback or settings.fallback_models) if own else ():
        try:
            found = found_model(id, settings)
        except ConfigError as error:
            notes.append(f"the fallback {id} is left out: {error}")
            continue
        if not found:
            notes.append(f"the fallback {id} is left out, as no connection serves it")
        chain += [each for each in found or () if each not in chain]
    return chain, notes
