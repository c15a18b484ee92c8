"""What a stream shows of a run: the agent's words and reasoning, and not its own tools."""

from abc import ABC, abstractmethod
from typing import Any

from greenroom.models.encoding import encode
from greenroom.runtime.events import Event, MessageAdded, ReasoningDelta, TextDelta


class TurnStream(ABC):
    gap = ""  # what goes before the next text, between those of two model calls
    _spoke = False

    def of(self, event: Event) -> bytes:
        """Translates an event into frames. What subagents say stays hidden."""
        if event.task is not None:
            return b""
        if isinstance(event, TextDelta):
            text, self.gap, self._spoke = self.gap + event.text, "", True
            return self.text(text)
        if isinstance(event, ReasoningDelta):
            return self.reasoning(event.text)
        if self._spoke and isinstance(event, MessageAdded):
            self.gap = "\n\n"
        return b""

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    @abstractmethod
    def reasoning(self, text: str) -> bytes: ...


def named(kind: str, **fields: Any) -> bytes:
    """Encodes a server-sent event that has its type both as its name and in its data."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))
