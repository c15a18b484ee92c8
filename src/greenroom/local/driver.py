"""Takes the main agent's runs one at a time, for as long as there is something to answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from greenroom.errors import GreenroomError
from greenroom.runtime.events import Outcome, RunFinished, Status
from greenroom.runtime.running import RunningAgent
from greenroom.runtime.tasks import Task
from greenroom.runtime.thread import Halted

_log = logging.getLogger(__name__)
_HELD = "An undo or a rewind is under way: let it finish first."


class Driver:
    def __init__(self, main: RunningAgent, wait_for_tasks: bool) -> None:
        self._main = main
        self._thread = thread = main.thread
        self._tasks = main.host.tasks
        self._wait_for_tasks = wait_for_tasks
        self._runner: asyncio.Task[Outcome] | None = None
        self._stopping = self._held = self._woken = False
        if not wait_for_tasks:
            thread.on_mail = self.wake

    @property
    def busy(self) -> bool:
        return self._runner is not None and not self._runner.done()

    def wake(self, chore: Callable[[], Awaitable[object]] | None = None) -> None:
        """Starts on the inbox, or on a chore that needs the history to itself."""
        if self._held and chore:
            raise GreenroomError(_HELD)
        if self._held or self.busy:
            self._woken = True
        elif not self._stopping:
            self._runner = asyncio.create_task(self._drive(chore))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Starts no run. Mail that comes meanwhile is answered afterwards."""
        if self._held:
            raise GreenroomError(_HELD)
        self._held, self._woken = True, False
        try:
            yield
        finally:
            self._held = False
            if self._woken:
                self.wake()

    async def wait(self) -> Outcome:
        """Waits for the latest run to end. Cancelling the wait interrupts the run."""
        if self._runner is None:
            return Outcome("done", "")
        try:
            return await asyncio.shield(self._runner)
        except asyncio.CancelledError:
            await self.interrupt()
            raise

    async def interrupt(self, status: Status = "cancelled", reason: str = "interrupted") -> None:
        self._stopping = True
        try:
            while self._runner and self.busy:  # It may be between two spans that can be halted.
                self._thread.halt(status, reason)
                await asyncio.wait([self._runner], timeout=0.02)
        finally:
            self._stopping = False

    async def shut_down(self) -> None:
        self._thread.on_mail = None
        await self.interrupt()

    async def _drive(self, chore: Callable[[], Awaitable[object]] | None) -> Outcome:
        outcome = await self._run(chore)
        while outcome.status == "done" and self._has_more() and not self._stopping:
            outcome = await self._run(None)
        return outcome

    def _has_more(self) -> bool:
        """Says whether something came too late for the last run, and wants an answer."""
        return bool(self._thread.inbox or (self._woken and self._thread.asides))

    async def _run(self, chore: Callable[[], Awaitable[object]] | None) -> Outcome:
        thread, self._woken = self._thread, False
        # Background work from an earlier run is not this run's to stop.
        earlier: list[Task] = [] if self._wait_for_tasks else self._tasks.children(thread)
        outcome = await self._attempt(chore)
        if outcome.status == "cancelled" or self._wait_for_tasks:
            await self._tasks.stop(t for t in self._tasks.children(thread) if t not in earlier)
        return outcome

    async def _attempt(self, chore: Callable[[], Awaitable[object]] | None) -> Outcome:
        thread = self._thread
        try:
            if chore is None:
                return await self._main.run()
            async with thread.running():
                await chore()
            outcome = Outcome("done", "", usage=thread.run_usage)
        except Halted as halt:
            outcome = halt.outcome()
        except Exception as error:
            _log.debug("the run failed", exc_info=True)
            known = isinstance(error, GreenroomError)
            outcome = Outcome("error", "", str(error) if known else f"internal error: {error!r}")
        if chore:  # A run announces its own end.
            thread.emit(RunFinished(outcome))
        return outcome
