"""A call that reaches an approval becomes a waiting job. Until then it stores nothing."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import BinaryIO

from greenroom.models.messages import UserMessage
from greenroom.platform.core.operations import Tx, changes
from greenroom.platform.errors import Conflict
from greenroom.platform.metering.erasures import is_erased
from greenroom.platform.runs.job_records import JobFigures, JobPlan, Opening, Report, pieces_of
from greenroom.platform.runs.job_table import (
    abandon_job,
    create_job,
    lock_job,
    stop_job,
    store_records,
)
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.task_table import attach_job
from greenroom.platform.storage.types import now
from greenroom.runtime import events
from greenroom.runtime.call import Answer, Call, Durability
from greenroom.runtime.events import Event, Listener
from greenroom.runtime.transcript import is_recorded


class HeldCall(ExitStack):
    """Holds a call's events and its workspace's save, in case the call must wait."""

    def __init__(self, run: str, call: Call, listener: Listener | None, comes_back: bool) -> None:
        super().__init__()
        # The job may lack the caller's tools, so it cannot be made to call one.
        self.opening = Opening(
            system=call.system,
            output=replace(call.output, must_call_tool=False),
            run=run,
            client_tools=tuple(call.client_tools) if comes_back else (),
        )
        self.began = now()
        self._listener = listener
        workspace = replace(call.workspace, store=self)
        self.call = replace(call, durability=Durability(self._no_mail), workspace=workspace)
        self.events: list[Event] = []
        self.saved: list[BinaryIO] = []

    def hear(self, event: Event) -> None:
        if is_recorded(event):
            self.events.append(event)
        if self._listener:
            self._listener(event)

    async def append(self, save: BinaryIO) -> None:
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.saved.append(copy)
        await asyncio.to_thread(shutil.copyfileobj, save, copy)

    async def saves(self) -> AsyncIterator[BinaryIO]:
        for save in self.saved:
            save.seek(0)
            yield save

    async def _no_mail(self) -> Sequence[UserMessage]:
        return ()


@changes("invoke")
def suspend(
    tx: Tx, live: Live, held: HeldCall, answer: Answer, task: str, seconds: float
) -> Answer:
    """Makes a job of a call that waits for approval. The answer then says so."""
    call, platform = held.call, tx.platform
    if is_erased(tx.db, call.user.name if call.user else None, held.began):
        raise Conflict("This end user was erased during the call, so it cannot wait for approval.")
    plan = JobPlan(key_id=tx.caller.key_id, temporary=not live.keeps_text)
    figures = JobFigures(duration_s=seconds, run_s=seconds)
    figures.count(held.events)
    id = create_job(tx, live, plan, task, status="waiting", report=figures.model_dump())
    row = lock_job(tx.db, id)
    # The caller's history counts as written under the run's prompt, and so follows its start.
    first = next(n for n, e in enumerate(held.events, 1) if e.type == "run_started")
    given = events.HistoryReplaced(tuple(call.messages), "fork")
    log = [held.opening, *held.events[:first], given, *held.events[first:]]
    store_records(platform, tx.db, row, live.bundle, log)
    for save in held.saved:
        save.seek(0)
        for piece in pieces_of(save):
            store_records(platform, tx.db, row, live.bundle, [piece])
    if attach_job(tx.db, held.opening.run, id):
        stop_job(platform, tx.db, row, "waiting", Report().with_changes(answer))
    else:
        abandon_job(platform, tx.db, row, "cancelled")
    asked = tuple(event for event in held.events if isinstance(event, events.ApprovalAsked))
    return replace(answer, job=id, approvals=asked)


def waiting_note(answer: Answer) -> str:
    """Says to a caller who reads only text that the call waits, and where it goes on."""
    tools = ", ".join(dict.fromkeys(asked.call.name for asked in answer.approvals))
    return f"This waits for a person to approve {tools}. It goes on as the job {answer.job}."


def waiting_field(answer: Answer) -> dict[str, dict[str, str]]:
    """Says the same to a program, in a protocol that has no way of its own."""
    return {"greenroom": {"job": answer.job, "status": "waiting"}} if answer.job else {}
