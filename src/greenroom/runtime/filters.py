"""Wrappers around a model. What they hide is hidden from every request, a summary's too."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from greenroom.agents.agent import Agent
from greenroom.masking import redact
from greenroom.models.messages import Image, Message, Text
from greenroom.models.model import Model, Request, StreamItem
from greenroom.models.wrappers import ModelWrapper
from greenroom.text import LONG_TEXT
from greenroom.threads import in_thread

_UNSEEN = Text("[An image is attached here. You cannot see images.]")


def filtered(model: Model, agent: Agent) -> Model:
    """Hides from the model what the agent's file says that it must not see."""
    model = model if agent.vision else WithoutImages(model)
    return Redacting(model) if agent.redact_secrets else model


class WithoutImages(ModelWrapper):
    def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        messages = _with_parts(request, lambda part: _UNSEEN if isinstance(part, Image) else part)
        return self.model.stream(replace(request, messages=messages))


class Redacting(ModelWrapper):
    async def stream(self, request: Request) -> AsyncGenerator[StreamItem, None]:
        is_long = sum(len(each.text) for each in request.messages) + len(request.system) > LONG_TEXT
        request = await in_thread(_redacted, request) if is_long else _redacted(request)
        async with aclosing(self.model.stream(request)) as items:
            async for item in items:
                yield item


def _redacted(request: Request) -> Request:
    messages = _with_parts(
        request, lambda p: replace(p, text=redact(p.text)) if isinstance(p, Text) else p
    )
    return replace(request, system=redact(request.system), messages=messages)


def _with_parts(request: Request, change: Callable[[Any], Any]) -> list[Message]:
    messages: Sequence[Any] = request.messages
    return [replace(each, parts=tuple(map(change, each.parts))) for each in messages]
