"""Stores what a running job does as it happens, and brings it the messages that it is sent."""

import asyncio
import base64
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.models.messages import UserMessage
from greenroom.platform.core.platform import Platform
from greenroom.platform.runs import event_log
from greenroom.platform.runs.job_records import JobFigures, SavePiece, pieces_of
from greenroom.platform.runs.job_table import store_records
from greenroom.platform.runs.work_table import Row
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.storage.tables import jobs
from greenroom.runtime import events
from greenroom.runtime.events import Event
from greenroom.runtime.served.job_log import MAX_CHARACTERS
from greenroom.runtime.transcript import is_recorded

_PIECES_AT_ONCE = 16

# Runs a transaction on the job's locked row. It never returns once the job is no longer ours.
Write = Callable[[Callable[[sa.Connection, Row], Any]], Awaitable[Any]]
Others = dict[int, Event]  # what other processes have added to the log, by number


class JobWriter:
    """Writes one start of a job to its log. It is also the store of the job's workspace."""

    def __init__(
        self, platform: Platform, row: Row, bundle: Bundle, write: Write, read_to: int
    ) -> None:
        self.read_to = read_to  # the last record that it has written or taken in
        self._mail: list[UserMessage] = []  # what was sent, and the run has not yet been given
        # What was sent, and is not in the history, by its number. A run may end with mail in hand.
        self._unread: dict[int, UserMessage] = {}
        self._answered = False  # whether an approval was, since this start read the log
        self._platform, self._id, self._bundle, self._write = platform, row.id, bundle, write
        self._clock_zero = time.monotonic() - JobFigures.model_validate(row.report or {}).run_s
        self._unstored: list[Any] = []
        self._due = asyncio.Event()
        self._flushes: list[asyncio.Future[None]] = []
        self._log_room = MAX_CHARACTERS
        self._has_run = self._closed = False

    @property
    def run_s(self) -> float:
        """Returns how long the current run has worked, in this start and in earlier ones."""
        return time.monotonic() - self._clock_zero

    def hear(self, event: Event) -> None:
        if self._unread and isinstance(event, events.MessageAdded) and not event.task:
            same = (number for number, sent in self._unread.items() if sent == event.message)
            self._unread.pop(next(same, 0), None)
        if is_recorded(event) and not self._closed:
            self._unstored.append(event)
            self._due.set()

    def log(self, text: str) -> None:
        if self._log_room > 0:
            self.hear(events.Logged(text[: self._log_room]))
            self._log_room -= len(text)

    def close(self) -> None:
        """Takes no more events. Those of a run that its worker cuts short did not happen to it."""
        self._closed = True

    async def store(self) -> Sequence[UserMessage]:
        """Flushes, and hands over the messages that have been sent."""
        await self.flush()
        mail, self._mail = self._mail, []
        return mail

    async def settle(self) -> None:
        """Makes the log up to `read_to` all there is to know, for a run that starts from it."""
        if self._has_run:
            await self.store()
        self._answered, self._has_run = False, True

    async def flush(self) -> None:
        """Returns once all that it has heard is stored."""
        self._flushes.append(flushed := asyncio.get_running_loop().create_future())
        self._due.set()
        await flushed

    async def keep_flushing(self) -> None:
        """Does all the writing, so that no cancelled call leaves a write half accounted for."""
        while await self._due.wait():
            self._due.clear()
            batch, flushes, self._unstored, self._flushes = self._unstored, self._flushes, [], []
            self.read_to, others = await self._write(partial(self._store, batch))
            self._unread |= (mail := _mail_in(others))
            self._mail += mail.values()
            self._answered |= _has_answer(others)
            for flushed in flushes:
                if not flushed.done():
                    flushed.set_result(None)

    def news(self, db: sa.Connection) -> tuple[int, bool]:
        """Returns the number of the first unread message, or 0, and whether an answer has come."""
        others = self._others(db, range(0))
        unread = min(self._unread | _mail_in(others), default=0)
        return unread, self._answered or _has_answer(others)

    async def append(self, save: BinaryIO) -> None:
        pieces = pieces_of(save)
        while some := await asyncio.to_thread(list, islice(pieces, _PIECES_AT_ONCE)):
            if self._closed:
                return
            self._unstored += some
            await self.flush()

    async def saves(self) -> AsyncIterator[BinaryIO]:
        platform, after = self._platform, 0

        def read(db: sa.Connection) -> list[event_log.Stored]:
            found = event_log.read(db, platform.cipher, self._id, [SavePiece.type], after)
            return list(islice(found, event_log.PAGE))

        with tempfile.TemporaryFile() as save:
            while page := await outlasting_outages(partial(platform.database.read, read)):
                for after, document in page:  # noqa: B007
                    piece = SavePiece(**document)
                    if piece.part == 0:  # The one before may have been cut short.
                        save.seek(0)
                        save.truncate()
                    save.write(base64.b64decode(piece.data))
                    if piece.last:
                        save.seek(0)
                        yield save

    def _store(self, batch: list[Any], db: sa.Connection, row: Row) -> tuple[int, Others]:
        """Appends a batch. Returns the log's last number, and the events that others have added."""
        figures = JobFigures.model_validate(row.report or {})
        # Otherwise the batch is there already, and the answer to its commit was lost.
        if batch and figures.written_to <= self.read_to:
            figures.written_to = store_records(self._platform, db, row, self._bundle, batch)[-1]
            figures.run_s = round(self.run_s, 3)
            figures.count(batch)
            db.execute(jobs.update().filter_by(id=row.id).values(report=figures.model_dump()))
        last = event_log.last_number(db, row.id)
        own = range(figures.written_to - len(batch) + 1, figures.written_to + 1)
        return last, self._others(db, own) if last > self.read_to + len(batch) else {}

    def _others(self, db: sa.Connection, own: range) -> Others:
        found = event_log.read(db, self._platform.cipher, self._id, after=self.read_to)
        return {stored.number: stored.event for stored in found if stored.number not in own}


def _mail_in(others: Others) -> dict[int, UserMessage]:
    return {n: each.message for n, each in others.items() if isinstance(each, events.MessageQueued)}


def _has_answer(others: Others) -> bool:
    return any(isinstance(event, events.ApprovalAnswered) for event in others.values())
