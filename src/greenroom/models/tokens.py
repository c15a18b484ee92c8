"""A guess at token counts, for budgets. Providers report the real ones."""

from greenroom.models.messages import Image, Message, ToolCall

_BYTES_PER_TOKEN = 4
_MESSAGE_TOKENS = 4
_IMAGE_TOKENS = 1500


def estimate_tokens(message: Message | str) -> int:
    if isinstance(message, str):
        size = len(message) if message.isascii() else len(message.encode(errors="replace"))
        return -(-size // _BYTES_PER_TOKEN)
    total = _MESSAGE_TOKENS
    for part in message.parts:
        if isinstance(part, Image):
            total += _IMAGE_TOKENS
        elif isinstance(part, ToolCall):
            total += _MESSAGE_TOKENS + estimate_tokens(part.name) + estimate_tokens(part.arguments)
        else:
            total += estimate_tokens(part.text)
    return total
