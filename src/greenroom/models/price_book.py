"""Prices and context windows, kept on disk so that a repeat run never imports genai-prices."""

import asyncio
import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from greenroom import folders
from greenroom.atomic import write_whole
from greenroom.models.connection import Connection
from greenroom.models.prices import ModelFacts, Price

_FORMAT = 1
_MOST_ENTRIES = 200


class PriceBook:
    def __init__(self) -> None:
        self._known: dict[tuple[Connection, str], ModelFacts] = {}
        self._lock = threading.Lock()

    async def facts(self, connection: Connection, name: str) -> ModelFacts:
        known = self._known.get((connection, name))
        return known or await asyncio.to_thread(self.facts_now, connection, name)

    def facts_now(self, connection: Connection, name: str) -> ModelFacts:
        """Blocks the first time this machine meets the model."""
        if known := self._known.get((connection, name)):
            return known
        given_in, given_out = connection.price_in_per_mtok, connection.price_out_per_mtok
        if given_in is not None and given_out is not None and connection.context_window:
            listed = ModelFacts()
        else:
            with self._lock:
                listed = self._listed(connection, name)
        prices = listed.prices
        if given_in is not None or given_out is not None:
            if usual := listed.price():
                given_in = usual.input if given_in is None else given_in
                given_out = usual.output if given_out is None else given_out
            prices = () if given_in is None or given_out is None else (Price(given_in, given_out),)
        facts = ModelFacts(connection.context_window or listed.context_window, prices)
        self._known[connection, name] = facts
        return facts

    def _listed(self, connection: Connection, name: str) -> ModelFacts:
        if connection.name == "ollama":  # a local namesake of a hosted model is not billed like it
            return ModelFacts()
        # Hashed because a URL may hold a password; without the port, which names no provider.
        address = urlsplit(connection.url)
        identity = (address.hostname, address.path, connection.protocol, name)
        key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
        path = folders.cache_dir() / "model-facts.json"
        entries: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):  # any damage is a miss
            stored = json.loads(path.read_bytes())
            if (stored["format"], stored["source"]) == (_FORMAT, self._source):
                entries = dict(stored["models"])
                return _restore(entries[key])

        from greenroom.models.price_list import look_up

        facts = look_up(connection.url, connection.protocol, name)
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


def _restore(entry: dict[str, Any]) -> ModelFacts:
    prices = (Price(**{**p, "hours": p["hours"] and tuple(p["hours"])}) for p in entry["prices"])
    return ModelFacts(entry["context_window"], tuple(prices))


def _save(path: Path, content: dict[str, Any]) -> None:
    with suppress(OSError):  # a read-only home only makes the next run slower
        write_whole(path, json.dumps(content))
