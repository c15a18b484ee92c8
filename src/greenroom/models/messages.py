"""The one message type. Every wire format, transcript and front end translates to and from it."""

from dataclasses import dataclass, field
from typing import Any, Literal

# Provider data (signatures, encrypted reasoning) that goes back to the model that made it, as is.
Opaque = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    opaque: Opaque | None = field(default=None, kw_only=True, repr=False)
    type: Literal["text"] = field(default="text", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Image:
    url: str  # a `data:` URL, or an address that the provider fetches
    type: Literal["image"] = field(default="image", kw_only=True, repr=False)

    @classmethod
    def of(cls, media_type: str, base64: str) -> "Image":
        return cls(f"data:{media_type};base64,{base64}")

    def embedded(self) -> tuple[str, str] | None:
        """Returns the media type and the data, or None for an image that is only an address."""
        if self.url[:5].lower() != "data:":
            return None
        header, _, data = self.url.partition(",")
        return header[5:].partition(";")[0], data


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    opaque: Opaque | None = None
    type: Literal["reasoning"] = field(default="reasoning", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, as the model wrote it; it may not parse
    opaque: Opaque | None = None
    cut_off: bool = False  # the model ran out of tokens while writing it
    type: Literal["tool_call"] = field(default="tool_call", kw_only=True, repr=False)


Content = Text | Image
Part = Text | Reasoning | ToolCall


def text_of(parts: tuple[Content | Part, ...]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text))


@dataclass(frozen=True, slots=True)
class UserMessage:
    parts: tuple[Content, ...]
    automatic: bool = False  # written by the runtime (a report, a summary), not by a person
    # Names the instructions that it holds, such as a skill's, which compaction keeps whole.
    standing: str = field(default="", kw_only=True, repr=False)
    role: Literal["user"] = field(default="user", kw_only=True, repr=False)

    @classmethod
    def of(cls, text: str, *, automatic: bool = False) -> "UserMessage":
        return cls((Text(text),), automatic)

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    parts: tuple[Part, ...]
    model: str = ""  # `Model.id` of its author, the only model that gets its opaque data back
    role: Literal["assistant"] = field(default="assistant", kw_only=True, repr=False)

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


Position = tuple[int, int]  # a line and a column, both from 1


@dataclass(frozen=True, slots=True)
class FileView:
    """The part of one version of a file that a tool call let the agent know."""

    path: str
    version: str
    start: Position = (1, 1)
    end: Position | None = None  # the first that was left out; None at the end of the file
    written: bool = False  # known from the call itself, before its result is read
    edit_of: str | None = None  # it is known only as well as this earlier version was


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    parts: tuple[Content, ...]
    is_error: bool = False
    view: FileView | None = field(default=None, kw_only=True, repr=False)  # never sent to a model
    role: Literal["tool"] = field(default="tool", kw_only=True, repr=False)

    @property
    def text(self) -> str:
        return text_of(self.parts)


Message = UserMessage | AssistantMessage | ToolResult
