"""Prices and context windows: a connection's own, then genai-prices', then its provider's."""

import asyncio
import hashlib
import json
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from greenroom import folders
from greenroom.atomic import write_whole
from greenroom.errors import GreenroomError
from greenroom.models.connection import Connection
from greenroom.models.listing import Listed
from greenroom.models.prices import ModelFacts, Price
from greenroom.models.providers import PROVIDERS

_FORMAT = 2
_MOST_ENTRIES = 200
_LIST_LIMIT_S = 5
_ASK_AGAIN_S = 300
# A window is asked for once a prompt is half the size of the smallest that is likely.
_HALF_A_LOCAL_WINDOW = 2_000
_HALF_A_HOSTED_WINDOW = 16_000


@dataclass(slots=True)
class _Listing:
    """What a provider last said of its models."""

    models: dict[str, Listed] = field(default_factory=dict)
    asked_at: float = 0
    asking: asyncio.Task[None] | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)

    def facts(self, name: str) -> ModelFacts:
        found = self.models.get(name.removeprefix("models/")) or self.models.get(f"{name}:latest")
        if not found and len(self.models) == 1:
            found = next((only for only in self.models.values() if only.answers_any_name), None)
        return found.facts if found else ModelFacts()


class PriceBook:
    """Keeps what genai-prices says on disk, so that a repeat run never imports it."""

    def __init__(
        self,
        ask: Callable[[Connection], Awaitable[list[Listed]]] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ask, self._clock = ask, clock
        self._published: dict[tuple[Connection, str], ModelFacts] = {}
        self._listings: dict[tuple[Connection, str], _Listing] = {}
        self._lock = threading.Lock()

    async def facts(self, connection: Connection, name: str, prompt_tokens: int = 0) -> ModelFacts:
        """Looks up a model, and asks the provider for what a prompt of this size still needs."""
        published = self._published.get((connection, name)) or await asyncio.to_thread(
            self._publish, connection, name
        )
        if _lacks(connection, published, prompt_tokens):
            await self._list(connection, name)
        return self.facts_now(connection, name)

    def facts_now(self, connection: Connection, name: str) -> ModelFacts:
        """Blocks the first time this machine meets the model, and never asks the provider."""
        facts = self._published.get((connection, name)) or self._publish(connection, name)
        if self._listings and (listing := self._listings.get(_listing_key(connection, name))):
            facts = facts.over(listing.facts(name))
        return _with_own(connection, facts)

    async def aclose(self) -> None:
        tasks = [listing.asking for listing in self._listings.values() if listing.asking]
        self._listings.clear()
        if tasks := [task for task in tasks if task.cancel()]:
            await asyncio.wait(tasks)

    async def _list(self, connection: Connection, name: str) -> None:
        """Waits for the first answer only. A later one arrives while calls go on."""
        if (ask := self._ask) is None:
            return
        key = _listing_key(connection, name)
        listing = self._listings.get(key) or self._listings.setdefault(key, _Listing())

        async def refresh() -> None:
            try:
                with suppress(GreenroomError, TimeoutError):  # a call works without its facts
                    async with asyncio.timeout(_LIST_LIMIT_S):
                        models = await ask(connection)
                    listing.models = {model.name: model for model in models} or listing.models
            finally:
                listing.answered.set()

        if listing.asking is None or self._clock() - listing.asked_at > _ASK_AGAIN_S:
            listing.asked_at, listing.asking = self._clock(), asyncio.create_task(refresh())
        await listing.answered.wait()

    def _publish(self, connection: Connection, name: str) -> ModelFacts:
        own = _with_own(connection, ModelFacts())
        if (own.prices and own.context_window) or connection.provider_name == "ollama":
            facts = ModelFacts()
        else:
            with self._lock:
                facts = self._look_up(connection, name)
        self._published[connection, name] = facts
        return facts

    def _look_up(self, connection: Connection, name: str) -> ModelFacts:
        # Hashed because a URL may hold a password; without the port, which names no provider.
        address = urlsplit(connection.url)
        identity = (
            address.hostname,
            address.path,
            connection.provider or connection.protocol,
            name,
        )
        key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
        path = folders.cache_dir() / "model-facts.json"
        entries: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):  # any damage is a miss
            stored = json.loads(path.read_bytes())
            if (stored["format"], stored["source"]) == (_FORMAT, self._source):
                entries = dict(stored["models"])
                return _restore(entries[key])

        from greenroom.models.price_list import look_up

        facts = look_up(connection, name)
        entries[key] = asdict(facts)
        recent = dict(list(entries.items())[-_MOST_ENTRIES:])
        _save(path, {"format": _FORMAT, "source": self._source, "models": recent})
        return facts

    @cached_property
    def _source(self) -> str:
        """Identifies the installed price list, at a fraction of `importlib.metadata`'s cost."""
        package = find_spec("genai_prices")
        assert package and package.origin
        stats = [file.stat() for file in sorted(Path(package.origin).parent.glob("*.py"))]
        return f"{sum(s.st_size for s in stats)}-{max(s.st_mtime_ns for s in stats)}"


@lru_cache(maxsize=1024)
def _with_own(connection: Connection, facts: ModelFacts) -> ModelFacts:
    """Puts the connection's figures over the others. Half a price is completed from them."""
    given_in, given_out = connection.price_in_per_mtok, connection.price_out_per_mtok
    if (given_in, given_out, connection.context_window) == (None, None, None):
        return facts
    prices = facts.prices
    if given_in is not None or given_out is not None:
        if usual := facts.price():
            given_in = usual.input if given_in is None else given_in
            given_out = usual.output if given_out is None else given_out
        prices = () if given_in is None or given_out is None else (Price(given_in, given_out),)
    return ModelFacts(
        connection.context_window or facts.context_window, prices, facts.is_deprecated
    )


def _lacks(connection: Connection, published: ModelFacts, prompt_tokens: int) -> bool:
    """Whether the provider's list may hold something that is needed now."""
    facts = _with_own(connection, published)
    if facts.context_window and facts.prices:
        return False
    provider = PROVIDERS[name] if (name := connection.provider_name) else None
    if provider and provider.lists_prices and not facts.prices:
        return True
    if facts.context_window or (provider and provider.is_cloud):  # no cloud lists a window
        return False
    if name == "ollama":  # it cuts a prompt in silence, and knows its window once it has answered
        return prompt_tokens > 0
    return prompt_tokens >= (_HALF_A_HOSTED_WINDOW if published.prices else _HALF_A_LOCAL_WINDOW)


def _listing_key(connection: Connection, name: str) -> tuple[Connection, str]:
    """Returns the key under which a provider's list is kept.

    Ollama lists only what is loaded, so it is asked for each model.
    """
    return connection, name if connection.provider_name == "ollama" else ""


def _restore(entry: dict[str, Any]) -> ModelFacts:
    prices = (Price(**{**p, "hours": p["hours"] and tuple(p["hours"])}) for p in entry["prices"])
    return ModelFacts(entry["context_window"], tuple(prices), entry["is_deprecated"])


def _save(path: Path, content: dict[str, Any]) -> None:
    with suppress(OSError):  # a read-only home only makes the next run slower
        write_whole(path, json.dumps(content))
