"""A call as AG-UI's `RunAgentInput`. Each string of the caller's passes through `hide` here."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from ag_ui import core as agui

from greenroom.models.encoding import mend
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.models.model import ToolSpec
from greenroom.runtime.call import Attachment, Call
from greenroom.runtime.dlp.masks import Masks, within_json

ENCRYPTED = "encryptedValue"  # the key in a part's opaque data

_TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml)", re.IGNORECASE)
_WITHHELD = "[An attachment was withheld: it cannot be checked for personal data.]"

_Part = agui.TextPart | agui.ImagePart | agui.DocumentPart


class RequestWriter:
    def __init__(self, masks: Masks | None, model: str) -> None:
        self._masks = masks
        self._model = model
        self.withheld = 0  # attachments in which nothing can be masked

    def write(self, call: Call, messages: Sequence[Message]) -> dict[str, Any]:
        """Writes a run's request, as a thread of its own with the whole conversation."""
        sent: list[Any] = []
        if call.system:
            sent.append(agui.SystemMessage(id=_new_id(), content=self._hide(call.system)))
        latest = max((i for i, each in enumerate(messages) if each.role == "user"), default=None)
        for index, message in enumerate(messages):
            if isinstance(message, UserMessage):
                sent.append(self._user(message, call.files if index == latest else ()))
            elif isinstance(message, AssistantMessage):
                sent += self._assistant(message)
            else:
                sent.append(self._result(message))
        # Servers older than AG-UI 1.0 need the empty fields.
        return agui.RunAgentInput(
            thread_id=_new_id(),
            run_id=_new_id(),
            state={},
            messages=sent,
            tools=[self._tool(tool) for tool in call.client_tools],
            context=[],
            forwarded_props={},
        ).model_dump(mode="json", by_alias=True, exclude_none=True)

    def _hide(self, text: str) -> str:
        return self._masks.hide(mend(text)) if self._masks else mend(text)

    def _user(self, message: UserMessage, files: Sequence[Attachment]) -> agui.UserMessage:
        parts = [*map(self._part, message.parts), *map(self._file, files)]
        return agui.UserMessage(id=_new_id(), content=_content(parts))

    def _assistant(self, message: AssistantMessage) -> list[Any]:
        thoughts = [
            agui.ReasoningMessage(
                id=_new_id(), content=self._hide(part.text), encrypted_value=encrypted
            )
            for part in message.parts
            if isinstance(part, Reasoning) and (encrypted := self._encrypted(message, part))
        ]
        calls = [
            agui.ToolCall(
                id=self._hide(call.id),
                function=agui.FunctionCall(
                    name=self._hide(call.name),
                    arguments=within_json(mend(call.arguments), self._hide),
                ),
                encrypted_value=self._encrypted(message, call),
            )
            for call in message.calls
        ]
        text = self._hide(message.text) or None
        said = agui.AssistantMessage(id=_new_id(), content=text, tool_calls=calls or None)
        return [*thoughts, said]

    def _encrypted(self, message: AssistantMessage, part: Reasoning | ToolCall) -> str | None:
        """What the agent itself gave us to hand back."""
        return part.opaque.get(ENCRYPTED) if part.opaque and message.model == self._model else None

    def _result(self, result: ToolResult) -> agui.ToolMessage:
        parts = [
            agui.TextPart(text=within_json(mend(part.text), self._hide))
            if isinstance(part, Text) and part.text.lstrip().startswith(("{", "["))
            else self._part(part)
            for part in result.parts
        ]
        return agui.ToolMessage(
            id=_new_id(),
            tool_call_id=self._hide(result.call_id),
            content=_content(parts),
            error=self._hide(result.text) if result.is_error else None,
        )

    def _tool(self, tool: ToolSpec) -> agui.Tool:
        return agui.Tool(
            name=self._hide(tool.name),
            description=self._hide(tool.description),
            parameters=json.loads(within_json(json.dumps(tool.parameters), self._hide)),
        )

    def _part(self, part: Content) -> _Part:
        if isinstance(part, Text):
            return agui.TextPart(text=self._hide(part.text))
        if self._masks:
            return self._withhold()
        if embedded := part.embedded():
            kind, data = map(mend, embedded)
            return agui.ImagePart(source=agui.DataSource(mime_type=kind, value=data))
        return agui.ImagePart(source=agui.UrlSource(value=mend(part.url)))

    def _file(self, file: Attachment) -> _Part:
        data = file.data_base64
        if self._masks:
            if (text := _text_in(file)) is None:
                return self._withhold()
            data = base64.b64encode(self._hide(text).encode()).decode()
        source = agui.DataSource(mime_type=self._hide(file.mime_type), value=data)
        return agui.DocumentPart(source=source, metadata={"filename": self._hide(file.filename)})

    def _withhold(self) -> agui.TextPart:
        self.withheld += 1
        return agui.TextPart(text=_WITHHELD)


def _text_in(file: Attachment) -> str | None:
    if not _TEXT_TYPE.fullmatch(file.mime_type.partition(";")[0].strip()):
        return None
    try:
        text = base64.b64decode(file.data_base64).decode()
    except ValueError:
        return None
    return None if "\0" in text else text  # UTF-16 would decode, and hide its values


def _content(parts: Sequence[_Part]) -> Any:
    """Makes a message's content: a plain string where one will do, as every server takes it."""
    texts = [part.text for part in parts if isinstance(part, agui.TextPart)]
    return "\n\n".join(texts) if len(texts) == len(parts) else list(parts)


def _new_id() -> str:
    return str(uuid4())
