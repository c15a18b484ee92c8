"""How a request, a reply and a tool's result are written in a recording.

Nothing is kept that would differ if the model said the same again: no id, reasoning or price.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from greenroom.evals.replay.store import Document
from greenroom.models.messages import AssistantMessage, Image, Message, Text, ToolCall
from greenroom.models.model import Options, Reply, Request
from greenroom.models.usage import Usage
from greenroom.runtime.prompt import on_any_day
from greenroom.tools.tool import ToolOutput

_USUAL = asdict(Options())
_HASHED = "sha256:"


def standing_parts(request: Request) -> Document:
    """Returns the parts of a request that mostly stay the same from one step to the next."""
    options = {key: value for key, value in asdict(request.options).items() if value != _USUAL[key]}
    return {
        "prompt": on_any_day(request.system),
        "tools": {
            tool.name: {"description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        },
        "options": options | ({} if request.may_call_tools else {"may_call_tools": False}),
    }


def message_document(message: Message) -> Document:
    calls = message.calls if isinstance(message, AssistantMessage) else []
    return {message.role: message.text} | present(
        images=_hashes(part for part in message.parts if isinstance(part, Image)),
        calls=list(map(_call_document, calls)),
    )


def reply_document(reply: Reply) -> Document:
    return present(
        text=reply.message.text,
        calls=list(map(_call_document, reply.message.calls)),
        finish=reply.finish if reply.finish != "stop" else "",
        explanation=reply.explanation,
        input_tokens=reply.usage.input_tokens,
        output_tokens=reply.usage.output_tokens,
    )


def reply_from(document: Document, model: str, new_id: Callable[[], str]) -> Reply:
    """Makes the reply again. It costs nothing, and its tokens still decide when to compact."""
    calls = [
        ToolCall(new_id(), c["tool"], _arguments_text(c["arguments"]), cut_off="cut_off" in c)
        for c in document.get("calls", ())
    ]
    words = [Text(document["text"])] if "text" in document else []
    return Reply(
        AssistantMessage((*words, *calls), model),
        Usage(document.get("input_tokens", 0), document.get("output_tokens", 0)),
        document.get("finish", "stop"),
        document.get("explanation", ""),
    )


def as_replayed(reply: Reply) -> Reply:
    """Spaces a reply's arguments as a replay will, since the judge and summaries quote them."""
    parts = (
        replace(part, arguments=_arguments_text(_arguments(part)))
        if isinstance(part, ToolCall)
        else part
        for part in reply.message.parts
    )
    return replace(reply, message=replace(reply.message, parts=tuple(parts)))


def output_document(output: ToolOutput) -> Document:
    ended = "exit_code" in output.detail
    return {"result": output.text} | present(
        failed=output.is_error, ended=ended, images=_hashes(output.images)
    )


def output_from(document: Document) -> ToolOutput:
    images = tuple(map(Image, document.get("images", ())))
    return ToolOutput(document["result"], images, is_error="failed" in document)


def present(**fields: Any) -> Document:
    return {key: value for key, value in fields.items() if value}


def _call_document(call: ToolCall) -> Document:
    return {"tool": call.name, "arguments": _arguments(call)} | present(cut_off=call.cut_off)


def _arguments(call: ToolCall) -> Document | str:
    """Reads a call's arguments, and leaves as text those that are no JSON object."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(call.arguments), dict):
            json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
            return parsed
    return call.arguments


def _arguments_text(arguments: Document | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _hashes(images: Iterable[Image]) -> list[str]:
    return [
        image.url
        if image.url.startswith(_HASHED)
        else _HASHED + hashlib.sha256(image.url.encode()).hexdigest()[:16]
        for image in images
    ]
