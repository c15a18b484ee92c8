"""Runs one task. It goes on when its client leaves, and stops when any replica cancels it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from a2a.server.events import Event as Update

from greenroom.platform.errors import Refusal
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.conversations import SERVER_STOPPED, Conversations, StoredTask
from greenroom.platform.storage.database import OUTAGE
from greenroom.runtime import events
from greenroom.runtime.call import Answer, Call
from greenroom.runtime.events import Event
from greenroom.server.errors import as_refusal
from greenroom.server.gateway.a2a.shapes import chunk_of, ending_of

RENEW_S = 1.0


class TaskRun:
    def __init__(self, store: Conversations, task: StoredTask, run: MeteredRun, call: Call) -> None:
        self.begun = self.task = task
        self.refusal: Refusal | None = None  # why it has no answer
        self.admitted = asyncio.Event()  # The run is past its budgets, or has ended.
        self.ended = asyncio.Event()
        self._store = store
        self._run = run
        self._call = call
        self._deltas: asyncio.Queue[str | None] = asyncio.Queue()  # None ends a turn's text

    async def do(self) -> None:
        """Runs the task, and stores how it ended. Raises nothing but its own cancellation."""
        running = asyncio.create_task(self._run.run(self._call, self._listen))
        try:
            while not (await asyncio.wait([running], timeout=RENEW_S))[0]:
                with suppress(*OUTAGE):  # The lease outlasts a short outage.
                    if not await self._store.renew(self.task.id):
                        break
        finally:
            running.cancel()
            await asyncio.wait([running])
            await self._settle(running)

    async def updates(self) -> AsyncIterator[Update]:
        """Streams the text. Each turn's replaces the one before, so the last is the answer."""
        turn: list[str] = []
        fresh = True
        while not (self.ended.is_set() and self._deltas.empty()):
            if (delta := await self._deltas.get()) is None:
                fresh = True
                continue
            if fresh:
                turn.clear()
            turn.append(delta)
            yield chunk_of(self.task, delta, append=not fresh)
            fresh = False
        for update in ending_of(self.task, "".join(turn)):
            yield update

    def _listen(self, event: Event) -> None:
        match event:
            case events.TextDelta(text, task=None) if text:
                self._deltas.put_nowait(text)
            case events.MessageAdded(task=None):
                self._deltas.put_nowait(None)
            case events.RunStarted():
                self.admitted.set()

    async def _settle(self, running: asyncio.Task[Answer]) -> None:
        end = self._store.end
        try:
            # A task that its caller has ended, or that has become a job, stays as it is.
            if running.cancelled():
                self.task = await end(self.task, "failed", reason=SERVER_STOPPED)
            elif isinstance(error := running.exception(), Exception):
                self.refusal = as_refusal(error)
                self.task = await end(self.task, "failed", reason=str(self.refusal))
            else:
                answer = running.result()
                reason = answer.reason and f"It stopped short: {answer.reason}."
                self.task = await end(self.task, "completed", answer.text, reason)
            while self.task.state == "working":  # Its approval was answered at once.
                self.task = await self._store.changed(self.task)
        except Exception as error:
            self.task = replace(self.task, state="failed", reason=str(as_refusal(error)))
        finally:
            self.admitted.set()
            self.ended.set()
            self._deltas.put_nowait(None)
