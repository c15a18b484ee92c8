"""A message's attachments, as files for a sandbox or for the agent's `ingest_file` tool."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterable
from typing import Any

from greenroom.errors import GreenroomError
from greenroom.models.messages import Image, UserMessage
from greenroom.runtime.call import Attachment, Call
from greenroom.runtime.history import clip
from greenroom.tools.mcp.tool import McpTool
from greenroom.tools.tool import CallContext, Tool, ToolError, ToolWrapper

_DATA_URL = re.compile(r"data:([\w.+/-]+)(?:;[\w=.-]+)*?;base64,")
_RESULT_LIMIT = 2000
_NAME_BYTES = 240


def new_attachments(call: Call) -> list[Attachment]:
    """Returns the attachments since the agent last spoke, as a client resends earlier ones."""
    images: list[Image] = []
    for message in reversed(call.messages):
        if not isinstance(message, UserMessage):
            break
        images[:0] = [part for part in message.parts if isinstance(part, Image)]
    return [*filter(None, map(_as_file, images)), *call.files]


def _as_file(image: Image) -> Attachment | None:
    """Makes a file of an image. One that is only an address is not fetched, and gives None."""
    if not (head := _DATA_URL.match(image.url)):
        return None
    data = image.url[head.end() :]
    digest = hashlib.sha256(data.encode(errors="replace")).hexdigest()[:8]
    return Attachment(f"image-{digest}{mimetypes.guess_extension(head[1]) or ''}", head[1], data)


def file_name(file: Attachment) -> str:
    """Returns an attachment's name, with no folder, and not hidden."""
    return re.split(r"[/\\]", file.filename)[-1].lstrip(".") or "attachment"


def attached_files(attachments: Iterable[Attachment], folder: str) -> dict[str, bytes]:
    """Decodes them, each under a path of its own in a folder of the workspace."""
    files: dict[str, bytes] = {}
    for number, attachment in enumerate(attachments, 1):
        name = file_name(attachment)
        if not name.isprintable() or len(name.encode()) > _NAME_BYTES:
            raise GreenroomError(f"Give the attachment {name[:80]!r} a shorter, plainer name.")
        while f"{folder}/{name}" in files:
            name = f"{number}-{name}"
        try:
            files[f"{folder}/{name}"] = base64.b64decode(attachment.data_base64)
        except ValueError:
            raise GreenroomError(f"The attachment {name!r} is not valid base64.") from None
    return files


def takes_files(tool: Tool[Any]) -> bool:
    """Says whether it is an MCP server's `ingest_file`."""
    while isinstance(tool, ToolWrapper):
        tool = tool.tool
    return isinstance(tool, McpTool) and tool.listed.name == "ingest_file"


async def ingest(files: list[Attachment], tool: Tool[Any] | None) -> UserMessage:
    """The note that tells the model where each file went."""
    lines = [f"- {f.filename[:200]!r} ({f.mime_type[:100]}): {await _send(f, tool)}" for f in files]
    return UserMessage.of("\n".join(["Attached to the message above:", *lines]), automatic=True)


async def _send(file: Attachment, tool: Tool[Any] | None) -> str:
    if tool is None:
        return "you have no tool that can read it."
    name = file_name(file)
    arguments = {"filename": name, "data_base64": file.data_base64, "mime_type": file.mime_type}
    try:
        output = await tool.run(arguments, CallContext("attachment"))
    except ToolError as error:
        return f"{tool.spec.name} failed: {clip(str(error), _RESULT_LIMIT)}"
    verb = "failed" if output.is_error else "took it and said"
    return f"{tool.spec.name} {verb}: {clip(output.text, _RESULT_LIMIT)}"
