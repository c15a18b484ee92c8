"""A2A's methods, for one request.

The SDK's own handler keeps running tasks in its process. Ours are rows, which all replicas share.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NoReturn
from uuid import uuid4

from a2a.server.context import ServerCallContext
from a2a.server.events import Event as Update
from a2a.server.request_handlers import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils import task as tasks
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE as DEFAULT_PAGE_SIZE
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict, SerializeToJsonError

from greenroom.platform.core.operations import Actor
from greenroom.platform.errors import NotFound, Refusal
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.conversations import Conversations, StoredTask
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.task_table import OPEN
from greenroom.platform.runs.waiting_calls import answer_call
from greenroom.server.errors import as_refusal
from greenroom.server.gateway.a2a.shapes import (
    STATES,
    ending_of,
    read_answers,
    read_call,
    read_message,
    task_of,
)
from greenroom.server.gateway.a2a.work import TaskRun

MAX_CONTEXT_ID = 200

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Handler(RequestHandler):
    def __init__(self, actor: Actor, live: Live, background: asyncio.TaskGroup) -> None:
        self.refusal: Refusal | None = None  # one that has an HTTP status of its own
        self._actor = actor
        self._live = live
        self._background = background
        self._store = Conversations(actor, live)

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._refusals():
            if task := await self._answer(params):
                if not params.configuration.return_immediately:
                    task = await self._stopped(task)
                return tasks.apply_history_length(task_of(task), params.configuration)
            work = await self._start(params, streamed=False)
            if not params.configuration.return_immediately:
                await work.ended.wait()
            _raise_if_busy(work)
            return tasks.apply_history_length(task_of(work.task), params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._refusals():
            if task := await self._answer(params):
                yield tasks.apply_history_length(task_of(task), params.configuration)
                for ending in ending_of(await self._stopped(task)):
                    yield ending
                return
            work = await self._start(params, streamed=True)
            _raise_if_busy(work)
            yield tasks.apply_history_length(task_of(work.begun), params.configuration)
            async for update in work.updates():
                yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._refusals():
            tasks.validate_history_length(params)
            return tasks.apply_history_length(task_of(await self._find(params.id)), params)

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._refusals():
            task = await self._store.cancel(await self._find(params.id))
            if task.state != "canceled":
                raise errors.TaskNotCancelableError(f"The task has already {task.state}.")
            return task_of(task)

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._refusals():
            if (task := await self._find(params.id)).state not in OPEN:
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            yield task_of(task)
            while task.state in OPEN:
                task = await self._store.changed(task)
                for update in ending_of(task):
                    yield update

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with self._refusals():
            size = params.page_size if params.HasField("page_size") else DEFAULT_PAGE_SIZE
            tasks.validate_page_size(size)
            tasks.validate_history_length(params)
            states = (name for name, state in STATES.items() if state == params.status)
            found, more, total = await self._store.page(
                size,
                conversation=params.context_id,
                state=next(states, "one that no task has" if params.status else ""),
                since=params.status_timestamp_after.ToDatetime(UTC),
                after=_position(params.page_token) if params.page_token else None,
            )
            return a2a.ListTasksResponse(
                tasks=[tasks.apply_history_length(task_of(task), params) for task in found],
                next_page_token=_page_token(found[-1]) if more else "",
                page_size=size,
                total_size=total,
            )

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card.")

    async def _answer(self, params: a2a.SendMessageRequest) -> StoredTask | None:
        """Checks a message. If it is to a task, answers that task's approvals and returns it."""
        _check(params)
        if not params.message.task_id:
            return None
        task = await self._find(params.message.task_id)
        if not (task.job and task.state in OPEN):
            raise errors.UnsupportedOperationError(
                "A task takes a further message only while it waits for approval. "
                "Send this one with the contextId and no taskId."
            )
        try:
            await answer_call(self._actor, task.job, read_answers(params.message))
        except NotFound:
            raise errors.InvalidParamsError("This task has asked for no such approval.") from None
        return await self._find(task.id)

    async def _stopped(self, task: StoredTask) -> StoredTask:
        while task.state == "working":
            task = await self._store.changed(task)
        return task

    async def _start(self, params: a2a.SendMessageRequest, *, streamed: bool) -> TaskRun:
        message, store = params.message, self._store
        earlier = await store.answered(message.context_id) if message.context_id else []
        call = read_call(earlier, message, streamed=streamed)
        caller, context = self._actor.caller, message.context_id or str(uuid4())
        run = MeteredRun(self._actor, self._live.routed(caller.user, caller.key_id, context), "a2a")
        task = await store.begin(run.id, context, MessageToDict(message))
        work = TaskRun(store, task, run, call)
        self._background.create_task(work.do())
        await work.admitted.wait()
        return work

    async def _find(self, id: str) -> StoredTask:
        if (task := await self._store.find(id)) is None:
            raise errors.TaskNotFoundError
        return task

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        """Turns an error into a refusal.

        The SDK would answer 200, with the text of any exception.
        """
        try:
            yield
        except errors.A2AError:
            raise
        except Exception as error:
            self.refusal = as_refusal(error)
            raise errors.InternalError(str(self.refusal)) from None


def _check(params: a2a.SendMessageRequest) -> None:
    validate_proto_required_fields(params)
    tasks.validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    if len(params.message.context_id) > MAX_CONTEXT_ID:
        raise errors.InvalidParamsError(f"A contextId has at most {MAX_CONTEXT_ID} characters.")
    try:
        MessageToDict(params.message)
    except (ValueError, SerializeToJsonError):
        raise errors.InvalidParamsError("The message holds a number that is too large.") from None
    if not read_message(params.message, []).parts:
        raise errors.InvalidParamsError("The message is empty.")


def _raise_if_busy(work: TaskRun) -> None:
    """Raises a 429, which tells the caller when to come back. Other failures stay the task's."""
    if work.refusal and work.refusal.status == 429:
        raise work.refusal


def _page_token(last: StoredTask) -> str:
    nanoseconds = (last.updated_at - _EPOCH) // _MICROSECOND * 1000
    return tasks.encode_list_tasks_cursor(tasks.ListTasksCursor(nanoseconds, last.id))


def _position(page_token: str) -> tuple[datetime, str]:
    cursor = tasks.decode_list_tasks_cursor(page_token)
    nanoseconds = (cursor.timestamp_ns or 0) if cursor else 0
    if not (cursor and cursor.task_id.isascii() and 0 < nanoseconds < 2**63):
        raise errors.InvalidParamsError("The pageToken is not one that this server gave.")
    return _EPOCH + nanoseconds // 1000 * _MICROSECOND, cursor.task_id
