"""Writes run records in batches, so that no call waits for the database."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.models.usage import Usage
from greenroom.platform.metering.canary_runs import Placement, add_runs
from greenroom.platform.metering.conversation import texts_in
from greenroom.platform.metering.erasures import erased_runs
from greenroom.platform.metering.limiter import Limiter
from greenroom.platform.metering.signals import store_verdicts
from greenroom.platform.metering.totals import Booking, rebook, stored_bookings
from greenroom.platform.storage import tables
from greenroom.platform.storage.agent_ids import deleted_among
from greenroom.platform.storage.batches import Batches
from greenroom.platform.storage.database import Database, insert_new, upsert
from greenroom.platform.storage.text_search import run_terms
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event, Outcome
from greenroom.text import one_line

INTERVAL_S = 1.0
MAX_WAITING = 50_000  # runs, of which one with much text counts as several
_CHARACTERS_OF_A_RUN = 20_000
_ASKED_SHOWN = 200

Verdicts = list[dict[str, Any]]  # one run's rows of `run_verdicts`


@dataclass(slots=True)
class RunRecord:
    run: dict[str, Any]  # a row of `runs`
    trace: dict[str, Any]  # If it is empty, the one that is stored stays.
    spent: dict[tuple[str, str], Usage]  # by id and model
    placement: Placement | None = None  # set once a run on either side of a canary has ended

    @property
    def shares(self) -> list[dict[str, Any]]:
        """Returns its rows of `run_shares`, or none if its own row says who spent it all."""
        if self.spent.keys() <= {(self.run["agent"], self.run["model"])}:
            return []
        return [
            {"id": self.run["id"], "agent": agent, "model": model, **booked(usage)}
            for (agent, model), usage in self.spent.items()
        ]


def booked(usage: Usage) -> dict[str, Any]:
    """Returns the columns that a run and its shares have for what they used."""
    tokens = {"tokens_in": usage.input_tokens, "tokens_out": usage.output_tokens}
    return tokens | {"cost_usd": usage.cost_usd}


@dataclass(slots=True)
class FinishedRun:
    """Shows monitors a production run that has ended, with its text even if that is not kept."""

    record: RunRecord
    monitored_by: Bundle
    keeps_text: bool
    outcome: Outcome
    call: Call
    log: Sequence[Event]


class Meter:
    """Queues the records of runs in memory, and writes them once a second."""

    def __init__(self, database: Database, limiter: Limiter) -> None:
        self.on_finished: Callable[[FinishedRun], None] = lambda run: None  # It must not raise.
        self._limiter = limiter
        write = partial(write_records, secrets.randbits(63))
        self._records = Batches(database, write, "run", MAX_WAITING)
        self._flushing = asyncio.Lock()

    @property
    def backlog(self) -> int:
        return self._records.backlog

    def holds(self, run_id: str) -> bool:
        """Says whether a run waits to be written."""
        return self._records.holds(run_id)

    def add(self, record: RunRecord) -> None:
        kept = record.trace.get("conversation")
        size = 1 + (sum(map(len, texts_in(kept))) // _CHARACTERS_OF_A_RUN if kept else 0)
        self._records.add(record.run["id"], record, size)

    def add_verdicts(self, verdicts: Verdicts) -> None:
        """Queues them behind their run, which is therefore written no later."""
        self._records.add(verdicts[0]["id"], verdicts)

    def book(self, run: FinishedRun, model: str, usage: Usage) -> None:
        """Adds what a judge spent on a run to that run's figures. Budgets are charged apart."""
        record = run.record
        key = record.run["agent"], model
        spent = record.spent | {key: record.spent.get(key, Usage()) + usage}
        row = record.run | booked(sum(spent.values(), Usage()))
        run.record = RunRecord(row, {}, spent)
        self.add(run.record)

    async def flush(self) -> None:
        """Writes all that is waiting. What the database does not take waits for the next time."""
        async with self._flushing:
            await self._limiter.flush()
            await self._records.flush()

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            await self.flush()


def write_records(writer: int, db: sa.Connection, batch: Sequence[RunRecord | Verdicts]) -> None:
    """Stores a batch. It may do so again, as when the answer to its commit was lost."""
    if records := [each for each in batch if isinstance(each, RunRecord)]:
        _write_runs(db, writer, records)
    store_verdicts(db, [row for each in batch if isinstance(each, list) for row in each])


def _write_runs(db: sa.Connection, writer: int, batch: Sequence[RunRecord]) -> None:
    latest = {record.run["id"]: Booking(record.run, record.shares) for record in batch}
    traces = {record.run["id"]: record.trace for record in batch if record.trace}
    for id in erased_runs(db, (each.run for each in latest.values())):
        run, shares = latest[id]
        latest[id] = Booking({**run, "user": None, "user_believed": False}, shares)
        traces.pop(id, None)
    if gone := deleted_among(db, (each.run["agent"] for each in latest.values())):
        traces = {id: trace for id, trace in traces.items() if latest[id].run["agent"] not in gone}
    earlier = stored_bookings(db, writer, latest)
    rebook(db, writer, earlier, latest.values())
    upsert(db, tables.runs, [dict(each.run) for each in latest.values()])
    if shared := [each.run["id"] for each in earlier if each.shares]:
        db.execute(tables.run_shares.delete().where(tables.run_shares.c.id.in_(shared)))
    upsert(db, tables.run_shares, [dict(s) for each in latest.values() for s in each.shares])
    upsert(db, tables.run_traces, [{"id": id, "trace": trace} for id, trace in traces.items()])
    if texts := [_text_row(id, trace) for id, trace in traces.items() if "conversation" in trace]:
        insert_new(db, tables.run_texts, texts)
    add_runs(db, [(r.run, r.placement) for r in batch if r.placement])


def _text_row(id: str, trace: dict[str, Any]) -> dict[str, Any]:
    terms = run_terms(texts_in(trace["conversation"]))
    return {"id": id, "asked": one_line(trace["input"], _ASKED_SHOWN), "terms": terms}
