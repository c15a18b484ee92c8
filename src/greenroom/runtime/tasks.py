"""Delegated work: who runs, who waits, and how a report reaches the agent that asked."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

from greenroom.errors import GreenroomError, origin
from greenroom.models.messages import UserMessage
from greenroom.runtime.events import (
    Event,
    MessageAdded,
    Outcome,
    TaskInfo,
    TaskUpdated,
    UsageReported,
)
from greenroom.runtime.history import clip
from greenroom.runtime.thread import Thread, Waiting
from greenroom.tools.tool import RESULT_LIMIT
from greenroom.tools.workspace.background import BackgroundCommands

IDLE_LIMIT_S = 15 * 60

_log = logging.getLogger(__name__)

# Runs a task's thread until it answers. Its prompt is in the thread's inbox.
Work = Callable[["Task"], Awaitable[Outcome]]


class Slot:
    """A task's place among those that may run at once."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        self._held = False
        self._waits = 0

    async def take(self) -> None:
        await self._slots.acquire()
        if self._held or self._waits:  # Another of the task's calls got here first, or now waits.
            self._slots.release()
        else:
            self._held = True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        self._waits += 1
        self.leave()
        try:
            yield
        finally:
            self._waits -= 1
        if not self._waits:
            await self.take()


class Task:
    """A subagent. It lives on after a report, so it can be given more work."""

    def __init__(self, info: TaskInfo, parent: Thread, work: Work, slot: Slot) -> None:
        self.info = info
        self.parent = parent
        self.work = work
        self.slot = slot
        self.thread = Thread(self._hear, id=info.id, parent=parent)
        self.runner: asyncio.Task[None] | None = None
        self.last_words = ""  # on its current prompt, so not an earlier report or a parent's
        self._progress_at = 0.0

    def update(self, **changes: Any) -> None:
        self.info = replace(self.info, usage=self.thread.usage, **changes)
        self.parent.emit(TaskUpdated(self.info))

    def note(self, *notes: str) -> None:
        if new := [note for note in notes if note not in self.info.notes]:
            self.update(notes=(*self.info.notes, *new))

    @asynccontextmanager
    async def watched(self, timeout_minutes: float | None) -> AsyncIterator[None]:
        """Halts the run inside at its time limit or, with none, when nothing happens for long."""
        watchdog = asyncio.create_task(self._watch(timeout_minutes))
        try:
            yield
        finally:
            watchdog.cancel()

    async def _watch(self, timeout_minutes: float | None) -> None:
        clock = self.thread.clock
        self._progress_at = started = clock.now()
        while True:
            if timeout_minutes is None:
                end = self._progress_at + IDLE_LIMIT_S
                reason = f"no progress for {IDLE_LIMIT_S / 60:g} minutes"
            else:
                end = started + timeout_minutes * 60
                reason = f"the time limit of {timeout_minutes:g} minutes was reached"
            if clock.now() >= end:  # And again, as a span may end just as it is halted.
                self.thread.halt("limit", reason, "time")
            await asyncio.sleep(max(end - clock.now(), 0.05))

    def _hear(self, event: Event) -> None:
        self._progress_at = self.thread.clock.now()
        self.parent.listener(event)
        if isinstance(event, UsageReported):
            self.update()
        own = isinstance(event, MessageAdded) and event.task == self.info.id and event.message
        if own and own.role == "assistant" and own.text.strip():
            self.last_words = own.text


class Tasks(dict[str, Task]):
    """Holds all the tasks below one main agent, by their ids."""

    def __init__(self, concurrency: int) -> None:
        self.colors: dict[str, str] = {}  # of each type of subagent that names none
        # Each agent's background commands, by its task's id. The main agent's is None.
        self.commands: dict[str | None, BackgroundCommands] = {}
        self._slots = asyncio.Semaphore(concurrency)

    def next_id(self) -> str:
        ids = (f"task-{number}" for number in count(len(self) + 1))
        return next(id for id in ids if id not in self)

    def add(self, info: TaskInfo, parent: Thread, work: Work) -> Task:
        task = Task(replace(info, parent=parent.id), parent, work, Slot(self._slots))
        self[info.id] = task
        return task

    def assign(
        self, task: Task, prompt: str | UserMessage, *, background: bool, call_id: str = ""
    ) -> None:
        """Starts the task on `prompt`. One that is running reads it at its next turn."""
        task.thread.send(UserMessage.of(prompt) if isinstance(prompt, str) else prompt)
        call_id = call_id or task.info.call_id
        if task.runner and task.info.active:
            task.update(background=background and task.info.background, call_id=call_id)
            return
        task.last_words = ""
        self._start(task, background=background, call_id=call_id)

    def resume(self, thread: Thread) -> None:
        """Starts again those of an agent's tasks that an earlier run left unfinished."""
        for task in self.waiting(thread):
            self._start(task)

    def started_by(self, thread: Thread, call_id: str) -> Task | None:
        """Finds the task to which one of an agent's calls gave work."""
        own = (task for task in reversed(self.values()) if task.parent is thread)
        return next((task for task in own if task.info.call_id == call_id), None)

    def _start(self, task: Task, **changes: Any) -> None:
        task.update(status="queued", report="", **changes)
        task.runner = asyncio.create_task(self._run(task))
        task.runner.add_done_callback(lambda runner: self._end_unstarted(task, runner))

    async def wait(self, task: Task) -> TaskInfo:
        """Waits for a task that was assigned inline. Cancelling the wait stops the task."""
        try:
            if task.runner:
                await self._await_any(task.parent, [task.runner])
        except asyncio.CancelledError:
            task.update(background=True)  # The call is gone, so its id and work go by mail.
            await self.stop([task])
            raise
        if task.info.status == "waiting":
            raise Waiting
        return task.info

    async def settle(self, thread: Thread) -> None:
        """Returns once each of an agent's tasks has ended, or waits for approval."""
        while runners := [task.runner for task in self.children(thread) if task.runner]:
            await self._await_any(thread, [*runners])

    async def await_mail(self, thread: Thread) -> None:
        """Returns once the thread has mail, or no task left that could send it any."""
        while not thread.inbox and (children := self.children(thread)):
            with thread.next_mail() as mail:
                await self._await_any(thread, [mail, *(c.runner for c in children if c.runner)])
        if not thread.inbox and self.waiting(thread):
            raise Waiting

    def waiting(self, thread: Thread) -> list[Task]:
        return [t for t in self.values() if t.parent is thread and t.info.status == "waiting"]

    def children(self, thread: Thread) -> list[Task]:
        """Lists an agent's tasks that are queued or running."""
        return [task for task in self.values() if task.parent is thread and task.info.active]

    async def stop(self, tasks: Iterable[Task]) -> None:
        """Returns when they, and all that they started, have ended."""
        runners = [task.runner for task in tasks if task.runner and task.info.active]
        while runners := [runner for runner in runners if not runner.done()]:
            for runner in runners:
                # A second cancel would cut a clean-up short. The first may be a tool's own
                # timeout, after which the task would carry on, so look again.
                if not runner.cancelling():
                    runner.cancel()
            await asyncio.wait(runners, timeout=0.05)

    async def _await_any(self, waiter: Thread, futures: list[asyncio.Future[None]]) -> None:
        # A waiting parent frees its slot, or parents in every slot would wait for ever.
        task = self.get(waiter.id or "")
        async with task.slot.vacated() if task else nullcontext():
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)

    async def _run(self, task: Task) -> None:
        try:
            await task.slot.take()
            task.update(status="running")
            outcome = await task.work(task)
            while outcome.status == "done" and task.thread.inbox:
                outcome = await task.work(task)
        except asyncio.CancelledError:
            outcome = Outcome("cancelled", task.last_words)
        except Exception as error:
            _log.debug("%s failed with %s", task.info.id, origin(error))
            known = isinstance(error, GreenroomError)
            outcome = Outcome("error", task.last_words, str(error) if known else repr(error))
        try:
            await self.stop(self.children(task.thread))
        finally:
            task.slot.leave()
            self._end(task, outcome)

    def _end_unstarted(self, task: Task, runner: asyncio.Task[None]) -> None:
        """Ends a task that was cancelled before it began.

        A runner that is cancelled before its first step never enters `_run`.
        """
        if task.runner is runner and task.info.active:
            self._end(task, Outcome("cancelled", ""))

    def _end(self, task: Task, outcome: Outcome) -> None:
        if outcome.needs_approval:
            task.update(status="waiting")
            return
        task.thread.read_inbox()  # Unread mail is kept for a follow-up.
        status = "error" if outcome.status == "waiting" else outcome.status
        task.update(status=status, report=_report(outcome))
        if task.info.background:
            task.parent.send(report_message(task.info))


def _report(outcome: Outcome) -> str:
    if outcome.status == "done":
        return outcome.text
    heads = {"limit": "stopped at limit", "cancelled": "stopped before it finished"}
    head = heads.get(outcome.status, "failed")
    head = f"The task {head}: {outcome.reason}" if outcome.reason else f"The task {head}"
    return f"{head.rstrip('.')}.\n\nWork so far:\n{outcome.text or '(nothing reported)'}"


def report_text(info: TaskInfo) -> str:
    """Returns what the delegating model reads when a task ends."""
    lines = [f"task_id: {info.id} ({info.type}: {info.description}), status: {info.status}"]
    lines += [f"note: {note}" for note in info.notes]
    if info.worktree:
        lines.append(f"Its changes are in the worktree {info.worktree} (branch {info.branch}).")
    return "\n".join([*lines, "", clip(info.report, RESULT_LIMIT - 2000)])


def report_message(info: TaskInfo) -> UserMessage:
    text = "A background task has ended. This is its report, not a message from the user.\n\n"
    return UserMessage.of(text + report_text(info), automatic=True)
