"""What a replay relies on in a recording, which a bad merge or an edit by hand can break."""

from typing import Any

from pydantic import BaseModel, ValidationError


class _Result(BaseModel, strict=True):
    result: str = ""
    length: int = 0  # before its secrets were masked
    images: list[str] = []


class _Command(_Result):
    command: str


class _Call(_Result):
    tool: str
    arguments: dict[str, Any] | str
    subagent: "_Conversation | None" = None


class _Reply(BaseModel, strict=True):
    text: str = ""
    calls: list[_Call] = []
    input_tokens: int = 0
    output_tokens: int = 0


class _Step(BaseModel, strict=True):
    mail: list[dict[str, str]] = []
    reply: _Reply


class _Conversation(BaseModel, strict=True):
    model: str
    window: int | None
    steps: list[_Step] = []
    commands: list[_Command] = []


class _Recording(BaseModel, strict=True):
    workspace: dict[str, str] = {}
    servers: dict[str, dict[str, dict[str, Any]]] = {}  # by agent, and then by name
    agent: _Conversation
    judge: list[_Conversation] = []


def check_shape(recording: dict[str, Any]) -> None:
    """Raises a `ValueError` that names the first part that is missing or of another type."""
    try:
        _Recording.model_validate(recording)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
