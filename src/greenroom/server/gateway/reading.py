"""What the protocols' requests have in common."""

import json
import mimetypes
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator
from starlette.requests import Request

from greenroom.agents.problems import Problem
from greenroom.models.encoding import encode
from greenroom.models.messages import Content, Image, Text
from greenroom.models.model import ToolSpec
from greenroom.platform.errors import Malformed, TooLong
from greenroom.runtime.call import Attachment, Call
from greenroom.server.bodies import parsed

TOOL_NAME = r"^[A-Za-z0-9_-]{1,128}$"  # as Anthropic has it. A wire shortens what it must.

MAX_ENTRIES = 20_000  # of any one list
MAX_PARTS = 50_000  # a conversation's messages and their parts, with those that were stored
MAX_FILES = 1000  # images and attachments
MAX_TOOLS = 2000

_MOST_PROBLEMS = 10
_MOST_SAID = 300  # of one problem, in which pydantic may repeat what was sent

M = TypeVar("M", bound=BaseModel)


async def read_body(shape: type[M], request: Request) -> M:
    return await parsed(partial(_validated, shape), await request.body())


def _validated(shape: type[M], body: bytes) -> M:
    try:
        valid: M = _validator(shape).validate_json(_mended(body.removeprefix(b"\xef\xbb\xbf")))
    except ValidationError as error:
        found = error.errors(include_input=False)[:_MOST_PROBLEMS]
        said = (Problem.at(e["loc"], f"{e['msg'][:_MOST_SAID]}.") for e in found)
        raise Malformed.of(*said) from None
    return valid


@cache
def _validator(shape: type[BaseModel]) -> SchemaValidator:
    """Builds one anew, as an SDK's shapes need the same bounds as ours and cannot declare them."""
    shape.model_rebuild()
    return SchemaValidator(_bounded(shape.__pydantic_core_schema__), _use_prebuilt=False)


def _bounded(schema: Any) -> Any:
    """Limits each collection, and stops it at its first bad entry, as an error takes a kilobyte."""
    if type(schema) is list:
        return [*map(_bounded, schema)]
    if type(schema) is not dict:
        return schema
    bounds = {"fail_fast": True, "max_length": MAX_ENTRIES}
    inner = {name: _bounded(value) for name, value in schema.items()}
    return bounds | inner if schema.get("type") in ("list", "dict") else inner


def _mended(body: bytes) -> bytes:
    """Repairs the half of an emoji that JavaScript leaves in a cut text, which pydantic refuses."""
    if b"\\ud" in body:
        with suppress(ValueError, RecursionError):
            return encode(json.loads(body))
    return body


def within_limits(call: Call) -> Call:
    """Refuses a call with too many tools, or a conversation that its client must shorten."""
    if len(call.client_tools) > MAX_TOOLS:
        raise Malformed.of(Problem("tools", f"must have at most {MAX_TOOLS:,} entries."))
    kinds = [type(part) for message in call.messages for part in message.parts]
    if len(call.messages) + len(kinds) > MAX_PARTS:
        raise TooLong(f"This conversation has over {MAX_PARTS:,} messages and parts. Shorten it.")
    if kinds.count(Image) + len(call.files) > MAX_FILES:
        raise TooLong(f"This conversation has over {MAX_FILES:,} images and files. Shorten it.")
    return call


def client_tool(name: str, description: str | None, parameters: dict[str, Any] | None) -> ToolSpec:
    return ToolSpec(name, description or "", parameters or {"type": "object", "properties": {}})


def attachment(filename: str, mime_type: str | None, data_base64: str) -> Attachment:
    mime_type = mime_type or mimetypes.guess_type(filename[-255:])[0] or "application/octet-stream"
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
