"""Keeps conversations for callers that send only their latest message, as A2A's do.

A task is one message and its answer. It has one owner, and any replica can read it or cancel it.
Its log holds the message and, once it has ended, a `Report`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import accumulate, takewhile
from typing import Any, Literal

import sqlalchemy as sa

from greenroom.json_values import count_values
from greenroom.models.encoding import encode
from greenroom.platform.core.operations import Actor, Tx, reads
from greenroom.platform.errors import NotFound
from greenroom.platform.runs import event_log
from greenroom.platform.runs.approvals import Approval, approvals_of
from greenroom.platform.runs.job_records import Report
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.owners import owner_of
from greenroom.platform.runs.task_table import OPEN, State, held, standing
from greenroom.platform.runs.waiting_calls import cancel_call
from greenroom.platform.runs.work_table import poll_again
from greenroom.platform.storage.tables import logs, records
from greenroom.platform.storage.types import now
from greenroom.threads import in_thread

MAX_RECALLED = 100  # the latest tasks of one conversation
MAX_READ_BYTES = 64 * 2**20  # as stored, of the tasks that one request reads: they may hold files
MAX_VALUES = 20_000  # in the JSON of their messages, and of one request: protobuf is slow at each
SERVER_STOPPED = "The server that ran it stopped."

Query = sa.Select[*tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class _Asked:
    """The first record of a task's log. One that 0.1.0 stored has `answer` and `reason` too."""

    asked: dict[str, Any]
    type: Literal["asked"] = "asked"


@dataclass(frozen=True, slots=True)
class StoredTask:
    id: str
    conversation: str
    state: State
    updated_at: datetime
    asked: dict[str, Any]  # as the protocol has it
    answer: str = ""
    reason: str = ""  # why it failed or stopped short
    job: str | None = None  # what it became, in order to wait
    approvals: Sequence[Approval] = ()  # what it waits for


class Conversations:
    """Stores and finds the tasks of one key with one deployed agent."""

    def __init__(self, actor: Actor, live: Live) -> None:
        self._actor, self._slug, self._owner = actor, live.bundle.slug, owner_of(actor, live)
        self._database, self._cipher = actor.platform.database, actor.platform.cipher

    async def begin(self, id: str, conversation: str, asked: dict[str, Any]) -> StoredTask:
        task = StoredTask(id, conversation, "working", now(), asked)
        row = {"conversation": conversation, "state": task.state}
        times = dict.fromkeys(("updated_at", "renewed_at"), task.updated_at)
        await event_log.keep(
            self._actor.platform, id, self._slug, self._owner, [_Asked(asked)], **row, **times
        )
        return task

    async def renew(self, id: str) -> bool:
        """Renews a task's lease. Returns False once it was ended, or has become a job."""
        renewal = held(id).values(renewed_at=now())
        return await self._database.record(lambda db: db.execute(renewal).rowcount == 1)

    async def end(
        self, task: StoredTask, state: State, answer: str = "", reason: str = ""
    ) -> StoredTask:
        """Ends a task that is no job, and returns it as it stands: the first to end it decides."""
        at = now()

        def write(db: sa.Connection) -> bool:
            self._cipher.sealing_key(db)
            if ends := db.execute(held(task.id).values(state=state, updated_at=at)).rowcount:
                event_log.append(db, self._cipher, task.id, [Report(answer, reason)])
            return bool(ends)

        ended = StoredTask(task.id, task.conversation, state, at, task.asked, answer, reason)
        return ended if await self._database.record(write) else await self.find(task.id) or ended

    async def cancel(self, task: StoredTask) -> StoredTask:
        task = await self.end(task, "canceled")
        if task.job and task.state in OPEN:
            await cancel_call(self._actor, task.job)
            return await self.changed(task)
        return task

    async def find(self, id: str) -> StoredTask | None:
        return next(iter(await _tasks(self._actor, self._select().where(logs.c.id == id))), None)

    async def changed(self, task: StoredTask) -> StoredTask:
        """Returns a task once it no longer stands as given."""
        same = self._select().filter_by(id=task.id, updated_at=task.updated_at)
        query = same.where(standing() == task.state).with_only_columns(logs.c.id)
        look = partial(self._database.read, lambda db: db.scalar(query))
        unchanged = await look()
        while unchanged:
            unchanged = await poll_again(self._actor.platform, look)
        if (found := await self.find(task.id)) is None:
            raise NotFound("The task has been deleted.")
        return found

    async def answered(self, conversation: str) -> list[StoredTask]:
        """Lists a conversation's completed tasks, oldest first."""
        query = self._select().filter_by(conversation=conversation, state="completed")
        if (caller := self._actor.caller).names_users:  # A user's browser may choose any id.
            query = query.filter_by(user=caller.user and caller.user.name)
        latest, _ = await self._first(query.order_by(logs.c.created_at.desc()), MAX_RECALLED)
        return latest[::-1]

    async def page(
        self,
        size: int,
        *,
        conversation: str = "",
        state: str = "",
        since: datetime | None = None,
        after: tuple[datetime, str] | None = None,
    ) -> tuple[list[StoredTask], bool, int]:
        """Returns the tasks changed last, whether more follow, and the number on all pages."""
        query, order = self._select(), (logs.c.updated_at, logs.c.id)
        if conversation:
            query = query.where(logs.c.conversation == conversation)
        if state:
            query = query.where(standing() == state)
        if since:
            query = query.where(logs.c.updated_at >= since)
        counted = sa.select(sa.func.count()).select_from(query.subquery())
        if after:
            query = query.where(sa.tuple_(*order) < after)
        found, more = await self._first(query.order_by(*map(sa.desc, order)), size)
        return found, more, await self._database.read(lambda db: db.scalars(counted).one())

    def _select(self) -> Query:
        query = sa.select(logs, standing().label("stands"))
        return query.where(event_log.kept_for(self._owner), logs.c.conversation.is_not(None))

    async def _first(self, query: Query, most: int) -> tuple[list[StoredTask], bool]:
        """Loads as many tasks as fit, but at least one, and says whether any were left."""
        size = sa.select(sa.func.sum(sa.func.length(records.c.sealed))).filter_by(log=logs.c.id)
        sized = query.with_only_columns(size.scalar_subquery()).limit(most + 1)
        sizes = await self._database.read(lambda db: db.scalars(sized).all())
        found = await _tasks(self._actor, query.limit(_fitting(sizes[:most], MAX_READ_BYTES)))
        values = (count_values(encode(task.asked)) for task in found)
        found = found[: await in_thread(_fitting, values, MAX_VALUES)]
        return found, bool(found) and len(sizes) > len(found)


def _fitting(sizes: Iterable[int], room: int) -> int:
    return max(1, len([*takewhile(lambda total: total <= room, accumulate(sizes))]))


@reads("invoke")
def _tasks(tx: Tx, query: Query) -> list[StoredTask]:
    rows = tx.db.execute(query).all()
    found = event_log.read_whole(tx.db, tx.platform.cipher, [row.id for row in rows])

    def task(row: Any) -> StoredTask:
        first, last = found[row.id][0].document, found[row.id][-1].document
        answer, reason = (
            last.get("result", last.get("answer")),
            last.get("error", last.get("reason")),
        )
        reason = reason if row.stands == row.state else SERVER_STOPPED
        approvals = approvals_of(tx, row.job) if row.state == "waiting" else ()
        head = row.id, row.conversation, row.stands, row.updated_at, first["asked"]
        return StoredTask(*head, answer or "", reason or "", row.job, approvals)

    return [*map(task, rows)]
