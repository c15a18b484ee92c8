"""What a worker does with a test run or a job. After a crash, it goes on from the stored parts."""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar, TypeVar

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.callers import Caller, Roles
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.metering.canary_runs import Placement
from greenroom.platform.runs.calls import MeteredRun
from greenroom.platform.runs.live import Live
from greenroom.platform.runs.work_table import Row, WorkTable
from greenroom.platform.storage.database import OUTAGE, outlasting_outages
from greenroom.platform.work.leases import RENEWALS, holds_lease
from greenroom.policy.end_users import EndUser

T = TypeVar("T")

log = logging.getLogger(__name__)


class Assignment(ABC):
    """Does one test run or job. Its writes wait for the database, so paid work is not lost."""

    table: ClassVar[WorkTable]
    channel: ClassVar[str]  # in the record of runs. It also names its queue.

    def __init__(self, platform: Platform, row: Row, work_id: str, worker: str) -> None:
        self.platform = platform
        self.row = row
        self._work_id = work_id
        self._worker = worker

    @abstractmethod
    def load(self, db: sa.Connection) -> None:
        """Reads what `do` needs, and what earlier starts have stored."""

    @abstractmethod
    async def do(self) -> None:
        """Does what is left, and stores it with `write`."""

    async def finish(self) -> None:
        """Ends the work once `do` has returned."""
        await self.end(self.platform, self._work_id)

    @staticmethod
    @abstractmethod
    def conclude(platform: Platform, db: sa.Connection, row: Row, fault: str) -> None:
        """Ends it with what its parts left. It fails if there is a `fault`."""

    @classmethod
    async def perform(cls, platform: Platform, work_id: str, worker: str) -> None:
        """Takes the work to its end, unless it has ended already."""

        def begin(db: sa.Connection) -> Assignment | None:
            platform.cipher.sealing_key(db)
            if (row := cls.table.begin(db, work_id)) is None:
                return None
            assignment = cls(platform, row, work_id, worker)
            assignment.load(db)
            return assignment

        if assignment := await outlasting_outages(partial(platform.database.record, begin)):
            await assignment.do()
            await assignment.finish()

    @classmethod
    async def end(cls, platform: Platform, work_id: str, fault: str = "") -> None:
        def end(db: sa.Connection) -> None:
            if row := cls.table.lock(db, work_id):
                cls.conclude(platform, db, row, fault)

        await platform.meter.flush()  # whoever sees the end sees the cost
        await outlasting_outages(partial(platform.database.change, end))

    async def write(
        self, change: Callable[[sa.Connection, Row], T], *, changing: bool = False
    ) -> T:
        """Runs a transaction on the work's locked row, unless the work is no longer this worker's.

        It has then ended, or this worker has hung past its lease.
        """
        database = self.platform.database

        def write(db: sa.Connection) -> tuple[T] | None:
            self.platform.cipher.sealing_key(db)
            # The row first: whoever takes the work over reads it only after this transaction.
            row = self.table.lock(db, self._work_id)
            return (change(db, row),) if row and holds_lease(db, self._worker) else None

        began = time.monotonic()
        transaction = partial(database.change if changing else database.record, write)
        if (written := await outlasting_outages(transaction)) and await self._kept_lease(began):
            return written[0]
        return await asyncio.Future()  # until the worker notices, and cancels this

    async def _kept_lease(self, held_at: float) -> bool:
        """Looks again after a long write. The worker may have hung in it, and will act on it."""
        look = partial(self.platform.database.read, partial(holds_lease, worker=self._worker))
        while time.monotonic() - held_at > self.platform.config.lease_s / RENEWALS:
            held_at = time.monotonic()
            if not await outlasting_outages(look):
                return False
        return True

    @property
    def payer(self) -> str:
        key_id: str = self.row.plan.get("payer") or self.row.plan["key_id"]
        return key_id

    async def despite_outages(
        self, attempt: Callable[[], Awaitable[T]], is_spoiled: Callable[[T], bool]
    ) -> T:
        """Repeats an attempt that an outage spoiled: a run reads its keys from the database."""
        database = self.platform.database
        while True:
            failures = database.failures
            with contextlib.suppress(*OUTAGE):
                result = await attempt()
                if database.failures == failures or not is_spoiled(result):
                    return result
            log.warning("The database failed under %s. That part of it runs again.", self.row.id)
            await outlasting_outages(partial(database.read, lambda db: db.execute(sa.select(1))))

    def metered(
        self,
        bundle: Bundle,
        env: Env,
        *,
        keeps_text: bool,
        user: EndUser | None = None,
        monitored_by: Bundle | None = None,
        placement: Placement | None = None,
    ) -> MeteredRun:
        """Returns a run whose cost is charged to the key that asked for the work."""
        row = self.row
        actor = Actor(
            self.platform, Caller(self.payer, row.created_by, Roles.of("user"), user=user)
        )
        live = Live(
            bundle, env, row.version, row.created_at, keeps_text, monitored_by, None, placement
        )
        return MeteredRun(actor, live, self.channel, queued=True, part_of=row.id)
