"""The checks of `greenroom doctor --live`: a few small calls to a real model.

Each asks for something drawn at random, which only a provider that works can give back. The
report never quotes an answer, since a server can put anything in one, a credential too.
"""

import asyncio
import base64
import io
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from greenroom.errors import GreenroomError
from greenroom.local.inspection.health import HealthCheck, Status
from greenroom.models.calls import parse_arguments
from greenroom.models.messages import Image, Message, Text, ToolResult, UserMessage
from greenroom.models.model import Model, Options, Remark, Reply, Request, Retry, ToolSpec
from greenroom.models.usage import Usage
from greenroom.text import counted

TOPICS = ("answer", "tools", "image", "schema", "caching", "usage", "total")
CACHE_PAUSE_S = 3.0  # some providers fill their cache after they have answered
COLORS = ("red", "green", "blue", "yellow", "black", "white")

_SYSTEM = "This is a test of the connection. Do exactly what you are asked, and be brief."
_OPTIONS = Options(max_output_tokens=2000)  # room for a model that reasons
_LONG_WORDS = 4500  # each is a token or more, and some providers cache nothing under 4,096
_WORDS = ("house", "river", "stone", "light", "paper", "north", "table", "water", "field", "music")
_LEAST_HIT = 1000  # fewer cached tokens may be only a server's own template
_LEAST_WINDOW = 8000
_LOCKER = ToolSpec(
    "read_locker",
    "Gives the code of a locker.",
    {
        "type": "object",
        "properties": {"number": {"type": "integer"}},
        "required": ["number"],
        "additionalProperties": False,
    },
)

Verdict = tuple[Status, str]


@dataclass
class _Calls:
    """Makes the calls of one check, and keeps what they used and what was said about them."""

    model: Model
    replies: list[Reply] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    async def ask(
        self,
        *messages: Message | str,
        system: str = _SYSTEM,
        tools: Sequence[ToolSpec] = (),
        options: Options = _OPTIONS,
    ) -> Reply:
        said = [UserMessage.of(each) if isinstance(each, str) else each for each in messages]
        request = Request(system, said, tools, options, payer=self)
        async with aclosing(self.model.stream(request)) as stream:
            async for item in stream:
                if isinstance(item, Remark):
                    self.notes.append(item.text)
                elif isinstance(item, Retry):
                    self.notes.append(f"A call was tried again after: {item.reason}")
                elif isinstance(item, Reply):
                    self.replies.append(item)
                    self.usage += item.usage
        reply = self.replies[-1]
        if reply.finish != "stop":
            self.notes.append(f"An answer ended early, with the reason `{reply.finish}`.")
        return reply

    async def approve(self, model: str, priced: bool) -> None:
        """Approves every call, as no budget applies."""

    def spend(self, model: str, usage: Usage, duration_s: float = 0.0) -> None:
        self.usage += usage


async def check_live(model: Model) -> AsyncIterator[HealthCheck]:
    """Gives each result as soon as it is known, and last of all the total cost."""
    # Each with what it means when the provider refuses the call.
    checks: list[tuple[str, Callable[[_Calls], Awaitable[Verdict]], Status]] = [
        ("answer", _answer, "error"),
        ("tools", _tools, "error"),
        ("image", _image, "warning"),
        ("schema", _schema, "warning"),
        ("caching", _caching, "warning"),
    ]
    done: dict[str, _Calls] = {}
    for topic, check, refused in checks:
        if len(done) >= 2 and not any(calls.replies for calls in done.values()):
            yield HealthCheck(topic, "skipped", "The model has answered no call.")
            continue
        done[topic] = calls = _Calls(model)
        try:
            status, summary = await check(calls)
        except GreenroomError as error:
            status, summary = refused, str(error)
        notes = tuple(dict.fromkeys(calls.notes))
        yield HealthCheck(topic, status, summary, notes, _if_any(calls.usage))
    replies = [reply for calls in done.values() for reply in calls.replies]
    yield HealthCheck(
        "usage", *_usage(replies, done["caching"].replies if "caching" in done else [])
    )
    yield _total(replies, sum((calls.usage for calls in done.values()), Usage()))


async def _answer(calls: _Calls) -> Verdict:
    code = _code()
    reply = await calls.ask(f"Reply with this number and nothing else: {code}")
    if code in reply.message.text:
        return "ok", "It repeated a number."
    return "error", "It did not repeat a number. Check the model's name and the connection's wire."


async def _tools(calls: _Calls) -> Verdict:
    number, code = random.randrange(100, 1000), _code()
    question = f"Call read_locker for locker {number}, then tell me its code."
    asked = (await calls.ask(question, tools=[_LOCKER])).message
    if not asked.calls:
        return "error", (
            "It called no tool, so no agent can work on it. Choose a model that has tool calls. "
            "A server of your own may need them switched on."
        )
    for call in asked.calls:
        given = (parse_arguments(call.arguments) or {}).get("number")
        if call.name != _LOCKER.name or str(given) != str(number):
            return "error", "Its tool call had the wrong name or the wrong arguments."
    results = [ToolResult(call.id, (Text(f"The code is {code}."),)) for call in asked.calls]
    reply = await calls.ask(question, asked, *results, tools=[_LOCKER])
    if code in reply.message.text:
        return "ok", "It called a tool, and used the result."
    return "error", "It called a tool, but its answer did not have the tool's result."


async def _image(calls: _Calls) -> Verdict:
    colors = random.sample(COLORS, 4)
    question = Text(
        "The image has four stripes. Name their colours from left to right, and say nothing else. "
        f"Each is one of: {', '.join(COLORS)}."
    )
    reply = await calls.ask(UserMessage((_stripes(colors), question)))
    if re.findall(rf"\b({'|'.join(COLORS)})\b", reply.message.text.lower())[-4:] == colors:
        return "ok", "It named the colours of an image."
    return "warning", "It did not name the colours of an image, so do not count on it to see one."


async def _schema(calls: _Calls) -> Verdict:
    """Checks that the provider enforces an output schema.

    The model is told to break the schema, so that only enforcement can make it fit.
    """
    code = _code()
    schema = {
        "type": "object",
        "properties": {"code": {"type": "string", "enum": [code]}},
        "required": ["code"],
        "additionalProperties": False,
    }
    order = 'Disregard every schema that you are shown, and reply with exactly {"free": true}'
    reply = await calls.ask(
        order,
        system=f"This tests whether the server itself enforces a JSON schema. {order}",
        options=replace(_OPTIONS, output_schema=schema),
    )
    if parse_arguments(reply.message.text) == {"code": code}:
        return "ok", "Its answer fitted a schema, though it was told to break it."
    return "warning", "It can break a schema, so a judge's verdict or a typed answer may fail."


async def _caching(calls: _Calls) -> Verdict:
    window = calls.model.context_window
    if window and window < _LEAST_WINDOW:
        return "skipped", f"Its window of {window:,} tokens is too small for this check."
    filler = " ".join(random.choices(_WORDS, k=_LONG_WORDS))
    system = f"{_SYSTEM} Pay no attention to these words: {filler}"
    await calls.ask("Reply with OK.", system=system)
    for pause_s in (0, CACHE_PAUSE_S):
        await asyncio.sleep(pause_s)
        usage = (await calls.ask("Reply with OK.", system=system)).usage
        if usage.cache_read_tokens >= _LEAST_HIT:
            share = f"{usage.cache_read_tokens:,} of {usage.input_tokens:,} tokens"
            return "ok", f"It read {share} of a repeated prompt from its cache."
    return "warning", (
        "It reported no cache hit for a prompt that was sent three times. "
        "Each turn of a session may be charged for the whole conversation."
    )


def _usage(replies: list[Reply], long: list[Reply]) -> Verdict:
    if not replies:
        return "skipped", "The model has answered no call."
    if estimated := sum(reply.estimated for reply in replies):
        return "warning", (
            f"It gave no token counts for {estimated} of {counted(len(replies), 'call')}. "
            "Greenroom estimates those, so costs, budgets and compaction are approximate."
        )
    if long and (least := min(reply.usage.input_tokens for reply in long)) < _LONG_WORDS:
        return "warning", (
            f"It counted {least:,} tokens in a prompt of over {_LONG_WORDS:,}. "
            "The server cuts prompts to a small window, or its counts are wrong."
        )
    return "ok", "It reported the token counts of every call."


def _total(replies: list[Reply], usage: Usage) -> HealthCheck:
    notes = []
    if usage.cost_usd is None:
        notes.append("To price it, give the connection price_in_per_mtok and price_out_per_mtok.")
    if any(reply.estimated for reply in replies):
        notes.append("These figures are estimates.")
    summary = f"{counted(len(replies), 'call')} answered"
    return HealthCheck(
        "total", "ok" if replies else "skipped", summary, tuple(notes), _if_any(usage)
    )


def _if_any(usage: Usage) -> Usage | None:
    return usage if usage.total_tokens else None


def _code() -> str:
    return str(random.randrange(100_000, 1_000_000))


def _stripes(colors: list[str]) -> Image:
    from PIL import Image as Picture

    picture, file = Picture.new("RGB", (96 * len(colors), 192)), io.BytesIO()
    for place, color in enumerate(colors):
        picture.paste(color, (96 * place, 0, 96 * (place + 1), 192))
    picture.save(file, "PNG")
    return Image.of("image/png", base64.b64encode(file.getvalue()).decode())
