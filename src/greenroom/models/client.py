"""Models that are reached over HTTP."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import TracebackType
from typing import Self
from urllib.parse import quote

from pydantic_core import from_json

from greenroom.errors import ConfigError
from greenroom.models.answer import Answer
from greenroom.models.connection import Connection
from greenroom.models.encoding import encode
from greenroom.models.endpoint import Endpoint
from greenroom.models.failures import AttemptFailed
from greenroom.models.model import Model, Remark, Request, Retry, StreamItem
from greenroom.models.price_book import PriceBook
from greenroom.models.prices import ModelFacts, Price
from greenroom.models.retries import Patience, final_error
from greenroom.models.transport import Transport
from greenroom.models.wires.draft import Draft, Feature
from greenroom.models.wires.wire import Wire

_MOST_PAGES = 20


@dataclass(slots=True)
class HttpModel:
    id: str
    _name: str
    _connection: Connection
    _endpoint: Endpoint = field(repr=False)
    _wire: Wire
    _transport: Transport
    _patience: Patience
    _prices: PriceBook
    _refused: set[str] = field(default_factory=set)
    _remarked: set[str] = field(default_factory=set)

    @property
    def context_window(self) -> int | None:
        own = self._connection.context_window
        return own or self._prices.facts_now(self._connection, self._name).context_window

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        endpoint, is_openai = self._endpoint, self._connection.is_openai
        suspects: dict[Feature, str] = {}  # believed only once a request without them succeeds
        retries = 0
        while True:
            refused = self._refused | {feature.name for feature in suspects}
            draft = Draft(request, self.id, self._name, is_openai, refused)
            body = encode(self._wire.body(draft))
            answer = Answer(self._wire.reader(), self._patience.idle_s)
            spoke = shown = False
            started = time.monotonic()
            try:
                async with self._transport.open(endpoint, endpoint.url, body) as content:
                    while not answer.ended:
                        for delta in answer.feed(await content.readany()):
                            shown = True
                            spoke = spoke or delta.kind == "text"
                            yield delta
                    reply = answer.reply(request, self.id)
                break
            except (asyncio.CancelledError, GeneratorExit):
                self._charge(request, answer, started)
                raise
            except AttemptFailed as failure:
                if shown:
                    self._charge(request, answer, started)
                reason = endpoint.redact(str(failure))
                if not shown and (feature := draft.blame(failure)):
                    suspects[feature] = reason
                    continue
                delay = self._patience.delay(failure, retries)
                if delay is None or (spoke and not request.options.restartable):
                    raise final_error(self.id, failure, endpoint, retries + 1) from None
            retries += 1
            yield Retry(reason, delay)
            await asyncio.sleep(delay)

        self._refused.update(feature.name for feature in suspects if feature.lasting)
        remarks = {remark: f"{self.id}: {remark}." for remark in draft.remarks} | {
            feature.name: f"{self.id} refused {feature.name}; going on without ({reason})"
            for feature, reason in suspects.items()
        }
        for topic, text in remarks.items():
            if topic not in self._remarked:
                self._remarked.add(topic)
                yield Remark(text)
        facts = await self._prices.facts(self._connection, self._name)
        yield replace(reply, usage=facts.priced(reply.usage))

    def _charge(self, request: Request, answer: Answer, started: float) -> None:
        """The provider bills an attempt that is cut short, so whoever asked must count it."""
        if request.payer:
            facts = self._prices.facts_now(self._connection, self._name)
            usage = facts.priced(answer.usage_so_far(request))
            request.payer.spend(self.id, usage, time.monotonic() - started)


class ModelClient:
    """Owns the pool of connections, and remembers what each model has refused."""

    def __init__(self, patience: Patience | None = None) -> None:
        self._patience = patience or Patience.from_environment()
        self._transport = Transport(self._patience.stall_s)
        self._prices = PriceBook()
        self._models: dict[tuple[Connection, str], HttpModel] = {}

    def model(self, connection: Connection, name: str = "") -> Model:
        name = name or connection.model
        if not name:
            raise ConfigError(f"Name a model of this connection, as in {connection.name}/MODEL.")
        if (connection, name) not in self._models:
            self._models[connection, name] = HttpModel(
                f"{connection.name}/{name}",
                name,
                connection,
                Endpoint(connection),
                import_module(f"greenroom.models.wires.{connection.effective_wire}").WIRE,
                self._transport,
                self._patience,
                self._prices,
            )
        return self._models[connection, name]

    async def facts(self, connection: Connection, name: str = "") -> ModelFacts:
        """Looks off the event loop. Afterwards the model's `context_window` never blocks."""
        return await self._prices.facts(connection, name or connection.model)

    async def price(self, connection: Connection, name: str = "") -> Price | None:
        """Today's price for a short prompt, or None when it is unknown."""
        return (await self.facts(connection, name)).price()

    async def list_models(self, connection: Connection) -> list[str]:
        """In the provider's own order."""
        endpoint = Endpoint(connection)
        subject = f"Listing the models of {connection.name}"
        url, names = endpoint.models_url, []
        try:
            for _ in range(_MOST_PAGES):
                async with self._transport.open(endpoint, url) as content:
                    page = from_json(await content.read())
                page = page if isinstance(page, dict) else {"data": page}
                names += [str(entry["id"]) for entry in page["data"] or ()]
                if not page.get("has_more"):
                    break
                joint = "&" if "?" in endpoint.models_url else "?"
                url = f"{endpoint.models_url}{joint}after_id={quote(names[-1])}"
        except AttemptFailed as failure:
            raise final_error(subject, failure, endpoint) from None
        except (ValueError, LookupError, TypeError):
            unreadable = AttemptFailed("the answer is not a list of models", 200)
            raise final_error(subject, unreadable, endpoint) from None
        return list(dict.fromkeys(names))

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()
