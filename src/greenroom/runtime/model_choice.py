"""The models that an agent runs on: its own, its fallbacks, and a light one for simple requests."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from greenroom.errors import GreenroomError
from greenroom.models.calls import read_arguments
from greenroom.models.connection import Connection
from greenroom.models.messages import Image, ToolCall, UserMessage
from greenroom.models.mock import MockModel
from greenroom.models.model import (
    Delta,
    Model,
    ModelError,
    Remark,
    Reply,
    Request,
    Retry,
    StreamItem,
)
from greenroom.models.names import takes_tools
from greenroom.models.prices import Price
from greenroom.models.wrappers import Fallback, ModelWrapper, Watched
from greenroom.runtime.models import Models
from greenroom.runtime.thread import Thread

COST_SHARE = 0.4
SHORT_CHARACTERS = 500  # of the latest message
SHORT_TOKENS = 4000  # of the conversation

_LIST_LIMIT_S = 10
_ASK_AGAIN_S = 60


class ModelChoice(NamedTuple):
    model: Model  # with its fallbacks
    light: "LightModel | None" = None


def choose_models(
    models: Models, chain: Sequence[tuple[Connection, str]], light: str = "", mock: str = ""
) -> ModelChoice:
    """Takes an agent's own model and then its fallbacks. With none it is the mock, so labelled."""
    if not chain:
        return ModelChoice(MockModel(mock))
    own = models.model(*chain[0])
    return ModelChoice(
        Fallback([models.watched(*named) for named in chain]) if len(chain) > 1 else own,
        None if light in ("", "off", chain[0][1]) else LightModel(light, *chain[0], models),
    )


class LightModel:
    """Finds the model that `light_model` stands for."""

    def __init__(self, setting: str, connection: Connection, main: str, models: Models) -> None:
        self._connection, self._main, self._models = connection, main, models
        self._setting = setting
        # The prices and the window that the admin gave are those of the main model.
        self._as_listed = replace(
            connection, price_in_per_mtok=None, price_out_per_mtok=None, context_window=None
        )
        self.model: Watched | None = None
        self.warning = ""
        self._choose_at = -math.inf
        self._choosing = asyncio.Lock()

    async def settle(self) -> None:
        async with self._choosing:
            if time.monotonic() < self._choose_at:
                return
            if self._setting != "auto":
                priced = await self._models.client.price(self._as_listed, self._setting)
                connection = self._as_listed if priced else self._connection
                self.model = self._models.watched(connection, self._setting)
                self._choose_at = math.inf
                return
            try:
                async with asyncio.timeout(_LIST_LIMIT_S):
                    names = await self._models.names(self._connection)
            except (GreenroomError, TimeoutError) as error:
                self.warning = f"light_model: auto is off for now. {error}".strip()
                self._choose_at = time.monotonic() + _ASK_AGAIN_S
            else:
                self.warning = await self._choose(names)
                self._choose_at = math.inf

    async def _choose(self, names: list[str]) -> str:
        """The dearest that is cheap enough, as the likeliest to get it right."""
        price_of = self._models.client.price
        if not (main := await price_of(self._connection, self._main)):
            return f"light_model: auto is off, as the price of {self._main} is not known."
        cheap = [
            (_cost(price), name)
            for name in names
            if name != self._main and takes_tools(name)
            if (price := await price_of(self._as_listed, name)) and price.output
            if _cost(price) <= COST_SHARE * _cost(main)
        ]
        if not cheap:
            return (
                f"light_model: auto is off, as {self._connection.name} has no priced model at "
                f"{COST_SHARE:.0%} of the cost of {self._main} or less."
            )
        self.model = self._models.watched(self._as_listed, max(cheap)[1])
        return ""


def _cost(price: Price) -> float:
    return 3 * price.input + price.output  # a prompt is usually several times its answer


def is_simple(thread: Thread) -> bool:
    messages = [*thread.messages, *thread.inbox]
    return (
        bool(messages)
        and isinstance(messages[-1], UserMessage)
        and len(messages[-1].text) <= SHORT_CHARACTERS
        and thread.tokens <= SHORT_TOKENS
        and not any(isinstance(part, Image) for message in messages for part in message.parts)
    )


class Escalating(ModelWrapper):
    """Asks the light model, until it slips. The main one then keeps the rest of the run."""

    def __init__(self, main: Model, light: Model, thread: Thread) -> None:
        super().__init__(light)
        self._main = main
        self._thread = thread

    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        if (light := self.model) is not self._main:
            spoke, slip = False, ""
            try:
                async with aclosing(light.stream(request)) as stream:
                    async for item in stream:
                        if slip := self._slip(item, request):
                            break
                        spoke |= isinstance(item, Delta) and item.kind == "text"
                        yield item
            except ModelError as error:
                if spoke and not request.options.restartable:
                    raise
                slip = f"failed ({error})"
            if not slip:
                return
            self.model = self._main
            reason = f"{light.id} {slip}, so {self._main.id} takes over."
            yield Retry(reason, 0) if spoke and request.options.restartable else Remark(reason)
        async with aclosing(self._main.stream(request)) as stream:
            async for item in stream:
                yield item

    def _slip(self, item: StreamItem, request: Request) -> str:
        if isinstance(item, Retry):
            return f"failed ({item.reason})"
        if not isinstance(item, Reply):
            return ""
        calls = item.message.calls if request.may_call_tools else []
        bad = item.finish == "bad_call" or not all(_fits(call, request) for call in calls)
        if not bad and (calls or item.message.text.strip()):
            return ""
        self._thread.spend(self.model.id, item.usage)  # it is thrown away, but it was paid for
        return "made a bad tool call" if bad else "gave an empty answer"


def _fits(call: ToolCall, request: Request) -> bool:
    tool = next((tool for tool in request.tools if tool.name == call.name), None)
    try:
        arguments = read_arguments(call)
    except ValueError:
        return False
    return (
        tool is not None
        and not call.cut_off
        and isinstance(arguments, dict)
        and all(name in arguments for name in tool.parameters.get("required", ()))
    )
