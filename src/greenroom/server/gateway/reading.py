"""What the protocols' requests have in common."""

import json
import mimetypes
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from greenroom.agents.problems import Problem
from greenroom.models.encoding import encode
from greenroom.models.messages import Content, Image, Text
from greenroom.models.model import ToolSpec
from greenroom.platform.errors import Malformed
from greenroom.runtime.call import Attachment

TOOL_NAME = r"^[A-Za-z0-9_-]{1,128}$"  # as Anthropic has it. A wire shortens what it must.

_MOST_PROBLEMS = 10

M = TypeVar("M", bound=BaseModel)


def read_body(shape: type[M], body: bytes) -> M:
    try:
        return shape.model_validate_json(_mended(body.removeprefix(b"\xef\xbb\xbf")))
    except ValidationError as error:
        found = error.errors(include_input=False)[:_MOST_PROBLEMS]
        raise Malformed.of(*(Problem.at(e["loc"], f"{e['msg']}.") for e in found)) from None


def _mended(body: bytes) -> bytes:
    """JavaScript that cuts a text inside an emoji sends half of it, which pydantic refuses."""
    if b"\\ud" in body:
        with suppress(ValueError, RecursionError):
            return encode(json.loads(body))
    return body


def client_tool(name: str, description: str | None, parameters: dict[str, Any] | None) -> ToolSpec:
    return ToolSpec(name, description or "", parameters or {"type": "object", "properties": {}})


def attachment(filename: str, mime_type: str | None, data_base64: str) -> Attachment:
    mime_type = mime_type or mimetypes.guess_type(filename)[0] or "application/octet-stream"
    filename = filename or f"attachment{mimetypes.guess_extension(mime_type) or ''}"
    return Attachment(filename, mime_type, data_base64)


def mention(name: str) -> Text:
    """Returns the text that stands for a file in its message."""
    return Text(f"[Attached: {name[:2000]}]")


def inline(file: Attachment, files: list[Attachment]) -> Content:
    """Returns an image as a part of its message. Adds any other file to `files`."""
    if file.mime_type.startswith("image/"):
        return Image.of(file.mime_type, file.data_base64)
    files.append(file)
    return mention(file.filename)


def linked(url: str, *, is_image: bool) -> Content:
    """Passes on a link unfetched, but no `file:`, which a model server may read from its disk."""
    shown = is_image and url.startswith(("data:", "http://", "https://"))
    return Image(url) if shown else mention(url)
