"""The parts of a request, each of which can name what it holds that nothing reads."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import PydanticCustomError

from greenroom.server.gateway.exchange import NAMEABLE

# A setting at one of these, or at any empty value, asks for nothing.
_DEFAULTS = {
    "top_p": 1,
    "parallel_tool_calls": True,
    "modalities": ["text"],
    "detail": "auto",
    "service_tier": "auto",
    "truncation": "disabled",
}
_MOST_UNREAD = 100  # of one object
_DATA_URL = re.compile(r"data:([\w.+/-]*)[^,]{0,200};base64,")

Tokens = Annotated[int, Field(le=2**31)]
# Some model servers would read a `file:` address from their own disk.
ImageUrl = Annotated[str, Field(pattern=r"^(data:|https?://)")]


def _as_name(value: Any) -> Any:
    """Takes a number or an object as its JSON, and an empty value as no name."""
    if type(value) is str:
        return value
    return json.dumps(value, ensure_ascii=False) if value or type(value) is int else ""


UserName = Annotated[str, BeforeValidator(_as_name)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="allow")

    def unread(self) -> Iterator[str]:
        """Yields the dotted name of each field, at any depth, that is set and not declared."""
        for name, value in islice((self.__pydantic_extra__ or {}).items(), _MOST_UNREAD):
            if (value or name in _DEFAULTS) and value not in (None, _DEFAULTS.get(name), []):
                yield from filter(NAMEABLE.fullmatch, [name])
        for name, value in self.__dict__.items():
            if value and type(value) is not str:
                for part in value if type(value) is list else (value,):
                    if hasattr(part, "unread"):
                        for inner in part.unread():
                            yield f"{name}.{inner}"


class Foreign(Shape):
    """Stands for an entry that only a vendor's own servers can use, such as a web search."""

    type: Literal["foreign"]
    kind: str

    def unread(self) -> Iterator[str]:
        yield self.kind if NAMEABLE.fullmatch(self.kind) else "type"


def typed(shapes: Any, usual: str = "") -> BeforeValidator:
    """Makes an entry `Foreign` unless a shape has its type. One with none gets the `usual` type."""
    fields = (shape.model_fields["type"] for shape in get_args(shapes) or [shapes])
    known = [kind for field in fields for kind in get_args(field.annotation)]

    def mend(entry: Any) -> Any:
        if not isinstance(entry, dict) or (kind := entry.get("type")) in known:
            return entry
        return {"type": "foreign", "kind": kind} if kind else entry | {"type": usual}

    return BeforeValidator(mend)


def or_text(kind: str = "text") -> BeforeValidator:
    """Takes a string for a list of one text."""
    return BeforeValidator(lambda v: [{"type": kind, "text": v}] if type(v) is str else v)


def one_fault(must_be: str) -> WrapValidator:
    """Reports a value that fits no member of a union once, and not for each member."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise PydanticCustomError("choice", f"must be {must_be}") from None

    return WrapValidator(check)


def split_data(file_data: str) -> tuple[str | None, str]:
    """Returns the media type and the base64 of a `data:` address. Bare base64 has no type."""
    head = _DATA_URL.match(file_data)
    return (head[1], file_data[head.end() :]) if head else (None, file_data)
