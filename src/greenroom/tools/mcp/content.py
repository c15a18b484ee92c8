"""What a server answers, as text and images for a model."""

import json
from collections.abc import Iterable, Sequence

from mcp import types

from greenroom.models.messages import Image
from greenroom.text import one_line
from greenroom.tools.tool import ToolOutput

# A provider refuses the whole request for an image of another kind or size, on every later turn.
_IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_MAX_IMAGE_CHARACTERS = 20 * 2**20  # It is scaled to fit each provider when it is sent.
_MAX_IMAGES = 100


def tool_output(result: types.CallToolResult) -> ToolOutput:
    parts = [_part(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _repeats(structured, result.content):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return _output(parts, is_error=bool(result.is_error))


def resource_output(result: types.ReadResourceResult) -> ToolOutput:
    return _output([_part(types.EmbeddedResource(resource=each)) for each in result.contents])


def prompt_output(result: types.GetPromptResult) -> ToolOutput:
    """Makes one message of a prompt. If it is a dialogue, each part is under its speaker."""
    is_dialogue = any(message.role != "user" for message in result.messages)
    parts: list[str | Image] = []
    for message in result.messages:
        parts += [f"[{message.role}]" if is_dialogue else "", _part(message.content)]
    return _output(parts)


def resource_list(
    resources: Iterable[types.Resource],
    templates: Iterable[types.ResourceTemplate],
    cursor: str | None,
) -> ToolOutput:
    def line(uri: str, each: types.Resource | types.ResourceTemplate) -> str:
        about = ": ".join(filter(None, [each.title or each.name, each.description]))
        return f"{uri} - {one_line(about, 300)}"

    lines = [line(each.uri, each) for each in resources]
    if patterns := [line(each.uri_template, each) for each in templates]:
        lines += ["Templates, whose {parts} you fill in:", *patterns]
    if cursor:
        lines.append(f"There are more. Call again with the cursor {json.dumps(cursor)}.")
    return ToolOutput("\n".join(lines) or "It lists no resources.")


def _output(parts: Sequence[str | Image], is_error: bool = False) -> ToolOutput:
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join(part for part in parts if isinstance(part, str) and part)
    if len(images) > _MAX_IMAGES:
        text = (
            f"[Only the first {_MAX_IMAGES} of {len(images):,} images are shown.]\n{text}".strip()
        )
        images = images[:_MAX_IMAGES]
    return ToolOutput(text or ("(an image)" if images else "(no output)"), images, is_error)


def _repeats(structured: object, content: Sequence[types.ContentBlock]) -> bool:
    """Says whether a result's structured content only repeats its text.

    Most servers send a result twice, and wrap a plain value or a list under one key.
    """
    forms = [structured]
    if isinstance(structured, dict) and list(structured) in (["result"], ["content"]):
        forms += structured.values()
    texts = [block.text for block in content if isinstance(block, types.TextContent)]
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in content]
    for form in forms:
        items = form if isinstance(form, list) else []  # each may have a text of its own
        if any(_says(text, form) for text in texts) or (items and items == blocks):
            return True
        if items and len(items) == len(texts) and all(map(_says, texts, items)):
            return True
    return False


def _says(text: str, value: object) -> bool:
    try:
        return text == value or bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.type, block.mime_type, block.data)
        case types.ResourceLink():
            return f"[link to {block.uri}] {block.description or block.name}"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _binary(f"resource {blob.uri}", blob.mime_type, blob.blob)
        case _:
            return f"[{block.type} content, not shown]"


def _binary(what: str, mime_type: str | None, base64: str) -> str | Image:
    if mime_type in _IMAGE_TYPES and 0 < len(base64) <= _MAX_IMAGE_CHARACTERS:
        return Image.of(mime_type, base64)
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what}, {mime_type or 'unknown type'}, {size:,} bytes: not shown]"
