"""Which model an agent runs on."""

import os

from greenroom.agents.agent import Agent
from greenroom.errors import ConfigError
from greenroom.models.client import ModelClient
from greenroom.models.ids import find_model
from greenroom.models.mock import MockModel
from greenroom.models.model import Model
from greenroom.session.settings import Settings

HOW_TO_ADD_A_MODEL = (
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY or OLLAMA_HOST, then run `greenroom init`"
)


class NoModel(ConfigError):
    def __init__(self) -> None:
        super().__init__(
            f"no model is chosen. Pass -m CONNECTION/MODEL, or {HOW_TO_ADD_A_MODEL}. "
            "To look around without one, pass -m mock."
        )


def named_model(id: str, settings: Settings, client: ModelClient) -> Model:
    """A model that the user asked for, which nothing else may stand in for."""
    if model := _served(id, settings, client):
        return model
    names = ", ".join([*sorted(settings.connections), "mock"])
    raise ConfigError(
        f"no connection serves the model {id!r}. Write it as CONNECTION/MODEL; the connections "
        f"are: {names}. To add one, {HOW_TO_ADD_A_MODEL}."
    )


def default_model(settings: Settings, client: ModelClient) -> Model:
    if id := os.environ.get("GREENROOM_MODEL", "").strip() or settings.model:
        return named_model(id, settings, client)
    raise NoModel


def defined_model(
    agent: Agent, settings: Settings, client: ModelClient
) -> tuple[Model | None, str | None]:
    """The definition's model or, where the session's must stand in, a note that says so."""
    if not agent.model:
        return None, None
    if model := _served(agent.model, settings, client):
        return model, None
    if agent.model == "inherit":
        return None, "model inherit: using the session's model"
    return None, (
        f"no connection serves the model {agent.model}: using the session's model "
        "(modelAliases in settings can map it)"
    )


async def require_price(model: Model, settings: Settings, client: ModelClient) -> None:
    found = find_model(model.id, settings.connections)
    if found and await client.price(*found) is None:
        raise ConfigError(
            f"--max-cost needs the price of {model.id}, which is not known. Give its connection "
            "price_in_per_mtok and price_out_per_mtok in settings, or limit the run with --timeout."
        )


def _served(id: str, settings: Settings, client: ModelClient) -> Model | None:
    id = settings.model_aliases.get(id, id)
    if id == "mock":
        return MockModel()
    found = find_model(id, settings.connections)
    return client.model(*found) if found else None
