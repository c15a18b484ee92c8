"""Translates A2A's messages and tasks to and from ours. A context is a conversation."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import ValidationError

from greenroom.models.encoding import mend
from greenroom.models.messages import AssistantMessage, Content, Message, Text, UserMessage
from greenroom.platform.runs.approvals import Approval, Decision
from greenroom.platform.runs.conversations import StoredTask
from greenroom.platform.runs.task_table import State
from greenroom.runtime.call import Attachment, Call
from greenroom.server.gateway import reading, waiting

STATES: dict[State, a2a.TaskState] = {
    "working": a2a.TASK_STATE_WORKING,
    "waiting": a2a.TASK_STATE_INPUT_REQUIRED,
    "completed": a2a.TASK_STATE_COMPLETED,
    "failed": a2a.TASK_STATE_FAILED,
    "canceled": a2a.TASK_STATE_CANCELED,
}


class _Answer(Decision):
    approval: str


def read_call(earlier: Sequence[StoredTask], message: a2a.Message, *, streamed: bool) -> Call:
    history: list[Message] = []
    for task in earlier:
        history += [read_message(_asked(task), []), AssistantMessage((Text(task.answer),))]
    files: list[Attachment] = []
    history.append(read_message(message, files))
    return reading.within_limits(Call(history, files=files, restartable=not streamed))


def read_message(message: a2a.Message, files: list[Attachment]) -> UserMessage:
    parts = (_content(part, files) for part in message.parts)
    return UserMessage(tuple(part for part in parts if part != Text("")))


def task_of(task: StoredTask) -> a2a.Task:
    return a2a.Task(
        id=task.id,
        context_id=task.conversation,
        status=_status(task),
        history=[_asked(task)],
        artifacts=[_artifact(task, task.answer)] if task.answer else [],
    )


def chunk_of(
    task: StoredTask, text: str, *, append: bool, last: bool = False
) -> a2a.TaskArtifactUpdateEvent:
    return a2a.TaskArtifactUpdateEvent(
        task_id=task.id,
        context_id=task.conversation,
        artifact=_artifact(task, text),
        append=append,
        last_chunk=last,
    )


def ending_of(
    task: StoredTask, streamed: str = ""
) -> list[a2a.TaskArtifactUpdateEvent | a2a.TaskStatusUpdateEvent]:
    """Returns the last events, after which a client that has `streamed` has the whole answer."""
    status = a2a.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.conversation, status=_status(task)
    )
    if not (answer := task.answer):
        return [status]
    has_it = answer == streamed
    return [chunk_of(task, "" if has_it else answer, append=has_it, last=True), status]


def _asked(task: StoredTask) -> a2a.Message:
    message = a2a.Message()
    ParseDict(task.asked, message)
    message.task_id, message.context_id = task.id, task.conversation
    return message


def _artifact(task: StoredTask, text: str) -> a2a.Artifact:
    parts = [a2a.Part(text=mend(text))]
    return a2a.Artifact(artifact_id=f"{task.id}-answer", name="answer", parts=parts)


def _status(task: StoredTask) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=STATES[task.state])
    status.timestamp.FromDatetime(task.updated_at)
    parts = [a2a.Part(text=mend(task.reason))] if task.reason else []
    for approval in task.approvals:
        parts += _question(approval)
    if parts:
        why = a2a.Message(
            message_id=f"{task.id}-{status.timestamp.ToMicroseconds() if task.job else 'reason'}",
            task_id=task.id,
            context_id=task.conversation,
            role=a2a.ROLE_AGENT,
            parts=parts,
        )
        status.message.CopyFrom(why)
    return status


def _question(approval: Approval) -> list[a2a.Part]:
    data = a2a.Part()
    ParseDict({"data": waiting.facts_of(approval)}, data)
    how = f" Answer with a data part: {_answer_of(approval.id)}." if approval.may_answer else ""
    return [a2a.Part(text=waiting.question_of(approval) + how), data]


def _answer_of(approval: str) -> str:
    return f'{{"approval": "{approval}", "decision": "allow" or "deny", "reason": optional text}}'


def read_answers(message: a2a.Message) -> dict[str, Decision]:
    """Reads a message to a waiting task. Each answer names its call, and words decide nothing."""
    sent = [MessageToDict(part.data) for part in message.parts if part.HasField("data")]
    with suppress(ValidationError):
        answers = {each.approval: each for each in map(_Answer.model_validate, sent)}
        if sent and len(answers) == len(sent):
            return {**answers}
    raise InvalidParamsError(
        "This task takes only answers to its approvals. Send one data part for each: "
        f"{_answer_of('its id')}."
    )


def _content(part: a2a.Part, files: list[Attachment]) -> Content:
    match part.WhichOneof("content"):
        case "data":
            return Text(json.dumps(_whole_numbers(MessageToDict(part.data)), ensure_ascii=False))
        case "raw":
            data = base64.b64encode(part.raw).decode()
            return reading.inline(reading.attachment(part.filename, part.media_type, data), files)
        case "url":
            return reading.linked(part.url, is_image=part.media_type.startswith("image/"))
    return Text(part.text)


def _whole_numbers(value: object) -> object:
    """Turns protobuf's whole floats into integers, so that the model reads 42 and not 42.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [*map(_whole_numbers, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
