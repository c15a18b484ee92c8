"""What a model's name suggests. A provider's list says nothing else of what its models do."""

import re

_OTHER_WORK = re.compile(
    "embed|rerank|moderation|guard|whisper|transcri|speech|tts|audio|realtime|image|dall-e|sora",
    re.I,
)


def is_for_chat(name: str) -> bool:
    return name.isprintable() and not _OTHER_WORK.search(name)


def takes_tools(name: str) -> bool:
    """Search and research models chat, but bring their own tools and refuse ours."""
    return is_for_chat(name) and "search" not in name.lower()
