"""Works the queues. DBOS runs only while there is unfinished work, so an idle worker is cheap."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Coroutine
from datetime import datetime
from functools import partial
from typing import Any

import sqlalchemy as sa

from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.runs import outbox
from greenroom.platform.runs.approvals import NOBODY, expire_approvals, next_expiry
from greenroom.platform.storage import queues
from greenroom.platform.storage.database import OUTAGE, RETRY_S, outlasting_outages
from greenroom.platform.storage.types import now
from greenroom.platform.triggers import schedules
from greenroom.platform.work.assignment import Assignment
from greenroom.platform.work.cases import Cases
from greenroom.platform.work.job import JobRun
from greenroom.platform.work.leases import Lease, worker_id
from greenroom.platform.work.sending import Sending

LINGER_S = 10.0  # with nothing to do, before DBOS is stopped
REPAIR_S = 1.0  # between looks for what dead workers left


class _Tick:
    """Performs one tick of a `cron` trigger, as a kind of work beside the `Assignment`s."""

    @staticmethod
    async def perform(platform: Platform, work_id: str, worker: str) -> None:
        await outlasting_outages(partial(schedules.tick, platform, work_id))

    @staticmethod
    async def end(platform: Platform, work_id: str, fault: str) -> None:
        await outlasting_outages(partial(schedules.skip, platform, work_id, "refused", fault))


_ASSIGNMENTS = (Cases, JobRun)
_KINDS: dict[str, type[Assignment | Sending | _Tick]] = {"msg": Sending, "cron": _Tick}
_KINDS |= {kind.channel: kind for kind in _ASSIGNMENTS}
_DBOS = threading.Lock()  # a process has one, however many platforms it opens

log = logging.getLogger(__name__)


class Worker:
    """Does the test runs, jobs, messages and ticks that DBOS hands to this process."""

    def __init__(self, platform: Platform) -> None:
        self.running: dict[asyncio.Task[None], str] = {}  # each with the id of its work
        self.takes_more = True
        self.stopping = asyncio.Event()
        self._platform = platform
        self._database = platform.database

    async def run(self) -> None:
        """Works until `stopping` is set, and then hands back what it has."""
        while not self.stopping.is_set():
            pause = partial(self._database.until_change, self._platform.config.poll_s)
            try:
                if await self._has_work() and _DBOS.acquire(False):
                    try:
                        with worker_id(self._database.engine) as name:
                            await self._work(name)
                    finally:
                        _DBOS.release()
            except OUTAGE:
                pause = partial(asyncio.sleep, RETRY_S)
            except Exception:
                log.exception("The worker failed, and starts again.")
                pause = partial(asyncio.sleep, LINGER_S)
            await _first_of(pause(), self.stopping.wait())

    async def _has_work(self) -> bool:
        """Looks in the cache, so that an idle worker makes no query of its own."""
        due, tick = await self._platform.cache.get("work", _work_is_due)
        return bool((due and due <= now()) or (tick and tick <= self._platform.config.clock()))

    def _unfinished(self, db: sa.Connection) -> list[str]:
        return [*_unfinished(db), *schedules.due(db, self._platform.config.clock())]

    async def _work(self, name: str) -> None:
        """Works under one lease, until it is lost, nothing is left or the process stops."""
        config, loop = self._platform.config, asyncio.get_running_loop()
        lease = Lease(self._database, name, config.lease_s)

        async def perform(work_id: str) -> None:
            performing = asyncio.run_coroutine_threadsafe(self._perform(work_id, name), loop)
            await asyncio.wrap_future(performing)

        await lease.take()
        try:
            url = self._database.engine.url
            async with queues.taking_work(url, name, config.work_at_once, perform):
                await _first_of(
                    lease.keep(), self._watch(), self._keep_repairing(lease), self.stopping.wait()
                )
        finally:
            # After DBOS has stopped, or it would take work that is cut short for finished.
            for task in self.running:
                _cancel_once(task)
            await asyncio.gather(*self.running, return_exceptions=True)
            with contextlib.suppress(*OUTAGE):  # then it expires
                await lease.give_up()

    async def _perform(self, work_id: str, name: str) -> None:
        if not self.takes_more:
            await asyncio.Future()  # unbegun, until this worker stops and hands it back
        kind = _KINDS[queues.queue_of(work_id)]
        task = asyncio.create_task(kind.perform(self._platform, work_id, name))
        self.running[task] = work_id
        task.add_done_callback(self.running.pop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def _watch(self) -> None:
        """Stops work that was cancelled or deleted, and looks for more. Returns when idle."""
        busy_at = time.monotonic()
        while True:
            with contextlib.suppress(*OUTAGE):
                mine = dict(self.running)  # before the look, so that none is newer than it
                unfinished = await self._database.read(self._unfinished)
                for task, work_id in mine.items():
                    # Another worker's clock may have found a tick due before this one's does.
                    if work_id not in unfinished and queues.queue_of(work_id) != "cron":
                        _cancel_once(task)
                if len(unfinished) > len(self.running):
                    queues.wake()
                if unfinished or self.running:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at >= LINGER_S:
                    return
            await self._database.until_change(self._platform.config.poll_s)

    async def _keep_repairing(self, lease: Lease) -> None:
        while True:
            with contextlib.suppress(*OUTAGE):
                await self._repair(lease)
            await asyncio.sleep(REPAIR_S)

    async def _repair(self, lease: Lease) -> None:
        """Makes the queues agree with the leases and with our tables, which are the record."""
        workflows = await asyncio.to_thread(queues.survey)
        # A worker takes its lease before any work. So, read in this order, no live one is missed.
        if dead := workflows.workers - await lease.holders() - {lease.worker}:
            await asyncio.to_thread(queues.recover, dead)
        unfinished = await self._database.read(self._unfinished)
        for work_id in unfinished:
            if why := workflows.ended.get(work_id):
                await _KINDS[queues.queue_of(work_id)].end(self._platform, work_id, why)
            elif work_id not in workflows.ids:  # a tick, or what a restore brought back
                await self._database.record(partial(queues.enqueue, work_id=work_id))
        # Work that was cancelled or deleted as it waited would still take its turn before the rest.
        if spent := workflows.ended.keys() | workflows.waiting.difference(unfinished):
            await asyncio.to_thread(queues.forget, spent)


async def keep_expiring_approvals(platform: Platform) -> None:
    """Denies approvals as their time runs out. It makes no query while nothing changes."""
    while True:
        try:
            while (due := await platform.cache.get("next expiry", next_expiry)) and due <= now():
                await expire_approvals(Actor(platform, NOBODY))
        except OUTAGE:
            pass
        except Exception:
            log.exception("Approvals whose time has run out are not denied yet.")
        await platform.database.until_change(REPAIR_S)


def _unfinished(db: sa.Connection) -> list[str]:
    assigned = (work_id for kind in _ASSIGNMENTS for work_id in kind.table.unfinished(db))
    return [*assigned, *outbox.due(db)]


def _work_is_due(db: sa.Connection) -> tuple[datetime | None, datetime | None]:
    """Says from when there is work, and a tick. What only waits for its time needs no DBOS."""
    return now() if _unfinished(db) else outbox.next_due(db), schedules.next_due(db)


async def _first_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs them until one returns or raises, and cancels the others."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    done.pop().result()


def _cancel_once(task: asyncio.Task[None]) -> None:
    if not task.cancelling():  # a second time would cut its clean-up short
        task.cancel()
