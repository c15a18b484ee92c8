"""Reads what a provider says of its models, in each of the shapes that providers use."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from greenroom.json_values import read_json
from greenroom.models.connection import Connection
from greenroom.models.endpoint import Endpoint
from greenroom.models.failures import AttemptFailed
from greenroom.models.prices import ModelFacts, Price
from greenroom.models.providers import PROVIDERS
from greenroom.models.retries import final_error
from greenroom.models.transport import Transport

_MOST_PAGES = 20
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
_LISTS = ("data", "models", "inferenceProfileSummaries", "publisherModels")
_WINDOWS = (
    "max_input_tokens",  # Anthropic
    "context_length",  # OpenRouter, and a model that Ollama has loaded
    "inputTokenLimit",  # Gemini
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_model_len",  # vLLM
    "n_ctx",  # llama.cpp
)
_ENDS = ("deprecated_at", "shutdown_date", "deprecation", "expiration_date")
_NEXT_PAGE = {"nextPageToken": "pageToken", "nextToken": "nextToken"}


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    facts: ModelFacts
    takes_tools: bool = True  # unless the list says that it does not
    answers_any_name: bool = False  # as llama.cpp's one model does


async def list_models(connection: Connection, transport: Transport) -> list[Listed]:
    """Lists the models in the provider's own order. Raises ModelError."""
    endpoint = Endpoint(connection)
    subject = f"Listing the models of {connection.name}"
    priced = bool(connection.provider_name and PROVIDERS[connection.provider_name].lists_prices)
    found: dict[str, Listed] = {}
    try:
        first, headers = await endpoint.list_request()
        url = first
        for _ in range(_MOST_PAGES):
            page = read_json(await endpoint.get(transport, url, headers))
            page = page if isinstance(page, dict) else {"data": page}
            entries = page[next((key for key in _LISTS if key in page), "data")] or ()
            for listed in (_read(entry, priced) for entry in entries):
                found.setdefault(listed.name, listed)
            if not (more := _next_page(page, list(found))):
                break
            url = f"{first}{'&' if '?' in first else '?'}{more}"
    except AttemptFailed as failure:
        raise final_error(subject, failure, endpoint) from None
    except _UNREADABLE:
        unreadable = AttemptFailed("the answer is not a list of models", 200)
        raise final_error(subject, unreadable, endpoint) from None
    return list(found.values())


async def served_models(connection: Connection, transport: Transport) -> list[Listed]:
    """Lists the models with the windows that they run with, which a local server tells apart."""
    endpoint = Endpoint(connection)

    async def beside_v1(path: str) -> Any:
        url, headers = await endpoint.list_request()
        return read_json(await endpoint.get(transport, url.replace("/v1/models", path), headers))

    if connection.provider_name == "ollama":
        with suppress(AttemptFailed, *_UNREADABLE):
            return [_read(entry, False) for entry in (await beside_v1("/api/ps"))["models"]]
        return []
    models = await list_models(connection, transport)
    if len(models) == 1 and models[0].answers_any_name and not models[0].facts.context_window:
        with suppress(AttemptFailed, *_UNREADABLE):
            settings = (await beside_v1("/props"))["default_generation_settings"]
            return [replace(models[0], facts=ModelFacts(_window(settings)))]
    return models


def _next_page(page: Mapping[str, Any], names: list[str]) -> str:
    if page.get("has_more"):
        return f"after_id={quote(names[-1])}"
    cursors = (
        f"{to}={quote(page[key], safe='')}" for key, to in _NEXT_PAGE.items() if page.get(key)
    )
    return next(cursors, "")


def _read(entry: Mapping[str, Any], priced: bool) -> Listed:
    name = entry.get("id") or entry.get("inferenceProfileId")
    name = name or entry["name"].removeprefix("publishers/google/").removeprefix("models/")
    abilities = entry.get("capabilities")
    takes_tools = (
        "tools" in (entry.get("supported_parameters") or ["tools"])
        and "generateContent" in (entry.get("supportedGenerationMethods") or ["generateContent"])
        and not (isinstance(abilities, dict) and abilities.get("function_calling") is False)
    )
    is_deprecated = (
        any(map(entry.get, _ENDS))
        or entry.get("lifecycle") in ("deprecated", "retired")
        or entry.get("active") is False
    )
    window = _window(entry) or _window(entry.get("meta"))
    facts = ModelFacts(window, _prices(entry.get("pricing")) if priced else (), is_deprecated)
    return Listed(str(name), facts, takes_tools, entry.get("owned_by") == "llamacpp")


def _window(entry: object) -> int | None:
    sizes = map(entry.get, _WINDOWS) if isinstance(entry, dict) else ()
    return next((size for size in sizes if type(size) is int and size > 0), None)


def _prices(pricing: Any) -> tuple[Price, ...]:
    """Reads a listed model's prices.

    OpenRouter gives dollars a token, as text, and -1 where the price depends on the route.
    """
    with suppress(*_UNREADABLE):
        usual = float(pricing["prompt"]), float(pricing["completion"])
        cached = (pricing.get(key, usual[0]) for key in ("input_cache_read", "input_cache_write"))
        input, output, read, write = rates = [round(float(r) * 1e6, 9) for r in (*usual, *cached)]
        if all(0 <= rate < math.inf for rate in rates):
            return (Price(input, output, read, write),)
    return ()
