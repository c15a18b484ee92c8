"""Fits a request's tools and images to a model, and remembers those that it refuses.

A refused tool or image would come back with every later request, and end the session for good.
The history is never changed, so another model still gets the original.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json

from greenroom.models.calls import clean_name
from greenroom.models.encoding import encode
from greenroom.models.images import Fit, ImageLimits, fit_image
from greenroom.models.messages import AssistantMessage, Image, Text, ToolResult
from greenroom.models.model import Request, ToolSpec
from greenroom.models.profiles import Profile
from greenroom.models.schemas import PlainSchema, Schema, portable

_MOST_REMEMBERED = 4096
_REMEMBER_S = 3600
_REMEMBER_ADDRESS_S = 60  # what could not be fetched may soon be there
_MOST_CACHED_SCHEMA_BYTES = 2**16
_MOST_SCHEMA_BYTES = 2**19
_TURN_S = 0.01
_PLAIN_DESCRIPTION = 1024  # characters
_PLAIN_IMAGE = ImageLimits(("image/png", "image/jpeg"), 1024, 700_000, rewrite=True)
_REFUSED = "the provider refuses it"


class ToolOrImage(NamedTuple):
    """A tool or an image in a request."""

    key: int  # a hash of the original
    sent: ToolSpec | Image


class RefusalMemory:
    """What a model has refused, kept by content, so that it costs no other caller anything."""

    def __init__(self) -> None:
        self.blind_until = 0.0
        self.taken_whole: tuple[list[ToolSpec], list[ToolOrImage]] = [], []  # the latest such tools
        self._refusals: dict[int, tuple[int, float]] = {}  # how many, and until when
        self._crowds: dict[frozenset[int], int] = {}  # a set that was too much, and how many fit

    def refuse_all_images(self) -> None:
        self.blind_until = time.monotonic() + _REMEMBER_S

    def refusals(self, key: int) -> int:
        """Counts a tool's or image's refusals. After one it is simplified; after two, left out."""
        count, until = self._refusals.get(key, (0, 0.0))
        return count if count and time.monotonic() < until else 0

    def refuse(self, piece: ToolOrImage) -> None:
        self.taken_whole = [], []
        address = isinstance(piece.sent, Image) and not piece.sent.embedded()
        until = time.monotonic() + (_REMEMBER_ADDRESS_S if address else _REMEMBER_S)
        remember(self._refusals, piece.key, (self.refusals(piece.key) + 1, until))

    def room(self, keys: Sequence[int], most: int | None) -> int:
        """Says how many of these pieces one request can hold."""
        learned = (room for crowd, room in self._crowds.items() if crowd.issubset(keys))
        return min(len(keys), most or len(keys), *learned)

    def crowd(self, pieces: Sequence[ToolOrImage], room: int) -> None:
        self.taken_whole = [], []
        remember(self._crowds, frozenset(piece.key for piece in pieces), room, most=64)


def remember(
    memory: dict[Any, Any], key: object, value: object, most: int = _MOST_REMEMBERED
) -> None:
    """Adds to a dict that callers can make grow, and forgets its oldest entry when it is full."""
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]


@dataclass(slots=True)
class FittedRequest:
    """A request as a model can take it. Its images are listed with the newest first."""

    request: Request
    tools: list[ToolOrImage] = field(default_factory=list)
    images: list[ToolOrImage] = field(default_factory=list)
    # What was changed, and whether the conversation cannot have heard of it yet.
    remarks: dict[str, bool] = field(default_factory=dict)


async def fit(
    request: Request, model_id: str, profile: Profile, memory: RefusalMemory
) -> FittedRequest:
    """Repairs or leaves out what the profile or an earlier refusal rules out."""
    fitted = FittedRequest(request)
    answered, places = -1, []
    for index, message in enumerate(request.messages):
        if isinstance(message, AssistantMessage):
            answered = index if message.model == model_id else answered
        else:
            for position, part in enumerate(message.parts):
                if isinstance(part, Image):
                    places.append((index, position, part))
    if (tools := list(request.tools)) == memory.taken_whole[0]:
        fitted.tools = memory.taken_whole[1]
    elif tools:
        fitted.remarks = dict.fromkeys(await _fit_tools(fitted, profile, memory), answered < 0)
    if places:
        await _fit_images(fitted, places, answered, profile, memory)
    return fitted


async def _fit_tools(fitted: FittedRequest, profile: Profile, memory: RefusalMemory) -> list[str]:
    given = list(fitted.request.tools)
    pause_at = time.monotonic() + _TURN_S
    own_names = {tool.name for tool in given}
    kept: dict[str, ToolOrImage] = {}
    changes: dict[str, list[str]] = {}
    for tool in given:
        text = encode(tool.parameters)
        key, name = hash((tool.name, tool.description, text)), clean_name(tool.name)
        refusals = memory.refusals(key)
        plain = profile.plain_schemas or refusals > 0
        if len(text) < _MOST_CACHED_SCHEMA_BYTES:
            schema, changed = _repair(text, plain)
        else:
            schema, changed = await asyncio.to_thread(_repair.__wrapped__, text, plain)
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)  # Thousands of tools must not hold up other callers.
            pause_at = time.monotonic() + _TURN_S
        if schema is None or refusals > 1:
            change = "left out, since the provider cannot take the definition"
        elif name in kept or (name != tool.name and name in own_names):
            change = "left out, since another has the same name"
        else:
            description = tool.description[:_PLAIN_DESCRIPTION] if refusals else tool.description
            kept[name] = ToolOrImage(key, ToolSpec(name, description, schema))
            change = "sent with a simpler schema" if changed or refusals else ""
            change = change or ("sent under a simpler name" if name != tool.name else "")
        if change:
            changes.setdefault(change, []).append(tool.name)

    room = memory.room([piece.key for piece in kept.values()], profile.most_tools)
    if room < len(kept):
        names = by_need(list(kept))
        changes[f"left out, since the provider takes only {room}"] = sorted(names[room:])
        for name in names[room:]:
            del kept[name]
    fitted.tools = list(kept.values())
    tools = [piece.sent for piece in kept.values() if isinstance(piece.sent, ToolSpec)]
    if tools != given:
        fitted.request = replace(fitted.request, tools=tools)
    elif not changes:
        memory.taken_whole = given, fitted.tools
    return [f"tools {change}: {', '.join(names)}" for change, names in changes.items()]


@lru_cache(maxsize=1024)
def _repair(text: bytes, plain: bool) -> tuple[Schema | None, bool]:
    """Gives the schema to send, if there can be one, and whether the change is worth a notice."""
    if len(text) > _MOST_SCHEMA_BYTES:
        return None, True
    try:
        original = from_json(text)
        schema = portable(original)
        changed = schema != {"type": "object", "properties": {}, **original}
        if not plain:
            return schema, changed
        simple = PlainSchema(schema)
        return simple.schema, changed or simple.lossy
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None, True


def by_need(names: list[str]) -> list[str]:
    """Puts the agent's own tools first, and then each server's in turn (`server__tool`)."""
    counts: Counter[str] = Counter()
    ranks = {}
    for name in names:
        family = name.rpartition("__")[0]
        counts[family] += bool(family)
        ranks[name] = counts[family]
    return sorted(names, key=ranks.__getitem__)


async def _fit_images(
    fitted: FittedRequest,
    places: list[tuple[int, int, Image]],
    answered: int,
    profile: Profile,
    memory: RefusalMemory,
) -> None:
    request = fitted.request
    messages: list[Any] = list(request.messages)
    room = memory.room([hash(image.url) for _, _, image in places], profile.most_images)
    space = profile.all_image_bytes
    for index, position, image in reversed(places):
        if len(fitted.images) < room and space > 0:
            replacement, change = await _fit_image(image, profile, memory)
            space -= len((replacement or image).url) if replacement or not change else 0
        if len(fitted.images) >= room or space <= 0:
            replacement, change = None, "newer images fill what the provider takes"
        sent: Image | Text = replacement or image
        if change and not replacement:
            sent, change = Text(f"[An image was left out: {change}.]"), f"left out: {change}"
        else:
            fitted.images.append(ToolOrImage(hash(image.url), replacement or image))
        if sent is not image:
            parts = messages[index].parts
            parts = (*parts[:position], sent, *parts[position + 1 :])
            messages[index] = replace(messages[index], parts=parts)
        if change:
            fitted.remarks[f"{_image_name(request, index, position)} was {change}"] = (
                index > answered
            )
    fitted.request = replace(request, messages=messages)


async def _fit_image(image: Image, profile: Profile, memory: RefusalMemory) -> Fit:
    refusals = memory.refusals(hash(image.url))
    if time.monotonic() < memory.blind_until:
        return Fit(change="this model does not take images")
    if not image.embedded():
        if not profile.image_addresses:
            return Fit(change="the provider does not fetch an image from an address")
        return Fit(change=_REFUSED if refusals else "")
    if refusals > 1:
        return Fit(change=_REFUSED)
    size = min(profile.image_bytes, profile.all_image_bytes - 100)  # its URL has a prefix
    limits = ImageLimits(profile.image_types, profile.image_side, size)
    return await fit_image(image, _PLAIN_IMAGE if refusals else limits)


def _image_name(request: Request, index: int, position: int) -> str:
    message = request.messages[index]
    number = sum(isinstance(part, Image) for part in message.parts[: position + 1])
    name = f"image {number}" if number > 1 else "the image"
    if isinstance(message, ToolResult):
        for earlier in reversed(request.messages[:index]):
            for call in earlier.calls if isinstance(earlier, AssistantMessage) else ():
                if call.id == message.call_id:
                    return f"{name} from {call.name} {_start_of(call.arguments)}"
    return f'{name} in the message "{_start_of(message.text)}"'


def _start_of(text: str) -> str:
    line = " ".join(text[:200].split())
    return "".join(filter(str.isprintable, line[:80])) + "…" * (len(line) > 80)
