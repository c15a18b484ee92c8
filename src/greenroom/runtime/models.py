"""Models on connections: with the key of the moment, and within the connection's limits."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass

from greenroom.models.client import ModelClient
from greenroom.models.connection import Connection
from greenroom.models.model import Model, ModelError, Request, StreamItem
from greenroom.models.wrappers import Health, ModelWrapper, Watched

_RETRY_AFTER_S = 1.0


@dataclass(frozen=True, slots=True)
class CallLimits:
    concurrency: int = 2048  # model calls at once on one connection
    queue: int = 1024  # calls that may wait for one of those places
    queue_s: float = 30.0


class Models:
    """Gives out the models of a process, which share its connections and its known outages."""

    def __init__(
        self,
        client: ModelClient,
        with_credentials: Callable[[Connection], Awaitable[Connection]],
        limits: CallLimits,
    ) -> None:
        self.client = client
        self.with_credentials = with_credentials
        self.clock = time.monotonic
        self._health: dict[tuple[Connection, str], Health] = {}
        self._queues: dict[str, _Queue] = defaultdict(lambda: _Queue(limits))

    def through(self, with_credentials: Callable[[Connection], Awaitable[Connection]]) -> "Models":
        """Returns the same models, queues and outages, with keys from another source."""
        other = copy(self)
        other.with_credentials = with_credentials
        return other

    def model(self, connection: Connection, name: str) -> Model:
        return _KeyedModel(self, connection, name, self._queues[connection.name])

    def watched(self, connection: Connection, name: str) -> Watched:
        """Returns the model with the record of its outages, which all its users share."""
        health = self._health.setdefault((connection, name), Health(self.clock))
        return Watched(self.model(connection, name), health)

    async def names(self, connection: Connection) -> list[str]:
        """Lists the models that the connection has."""
        return await self.client.list_models(await self.with_credentials(connection))


class _Queue:
    """Lets some calls run and some wait, and turns the rest away at once."""

    def __init__(self, limits: CallLimits) -> None:
        self._limits = limits
        self._slots = asyncio.Semaphore(limits.concurrency)
        self._waiting = 0

    async def enter(self) -> bool:
        if not self._slots.locked():
            return await self._slots.acquire()
        if self._waiting >= self._limits.queue:
            return False
        self._waiting += 1
        try:
            async with asyncio.timeout(self._limits.queue_s):
                return await self._slots.acquire()
        except TimeoutError:
            return False
        finally:
            self._waiting -= 1

    def leave(self) -> None:
        self._slots.release()


class _KeyedModel(ModelWrapper):
    def __init__(self, models: Models, connection: Connection, name: str, queue: _Queue) -> None:
        self._models = models
        self._connection = connection
        self._name = name
        self._queue = queue
        self._keyed = connection
        self._priced = False
        super().__init__(models.client.model(connection, name))

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        keyed = await self._models.with_credentials(self._connection)
        if keyed is not self._keyed and keyed != self._keyed:
            self._keyed, self.model = keyed, self._models.client.model(keyed, self._name)
        if not await self._queue.enter():
            busy = f"The connection {self._connection.name} has too many calls waiting. Try again."
            raise ModelError(busy, "rate_limit", _RETRY_AFTER_S)
        try:
            if request.payer:  # after the queue, where a budget may have run out
                await request.payer.approve(self.id, self._priced or await self._has_price())
            async with aclosing(self.model.stream(request)) as stream:
                async for item in stream:
                    yield item
        except ModelError as error:
            if error.kind == "rate_limit" and not error.retry_after_s:
                error.retry_after_s = _RETRY_AFTER_S
            raise
        finally:
            self._queue.leave()

    async def _has_price(self) -> bool:
        self._priced = await self._models.client.price(self._connection, self._name) is not None
        return self._priced
