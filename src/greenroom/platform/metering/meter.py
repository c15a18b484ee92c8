"""Writes run records in batches, so that no call waits for the database."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from greenroom.agents.spec.bundle import Bundle
from greenroom.evals.calls import SeenCall, calls_in
from greenroom.models.usage import Usage
from greenroom.platform.metering.canary_runs import Placement, add_runs
from greenroom.platform.metering.conversation import Conversation
from greenroom.platform.metering.limiter import Limiter
from greenroom.platform.storage import tables
from greenroom.platform.storage.batches import Batches
from greenroom.platform.storage.database import Database, upsert
from greenroom.runtime.call import Call
from greenroom.runtime.events import Event, Outcome

INTERVAL_S = 1.0
MAX_WAITING = 50_000


@dataclass(slots=True)
class RunRecord:
    run: dict[str, Any]  # a row of `runs`
    trace: dict[str, Any]  # If it is empty, the one that is stored stays.
    spent: dict[tuple[str, str], Usage]  # by agent and model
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

    def conversation(self) -> Conversation:
        return Conversation.of(self.call, self.log)

    def calls(self) -> list[SeenCall]:
        """Lists its tool calls in order, subagents' too."""
        return calls_in(self.log)

    placement: Placement | None = None  # set once a run on either side of a canary has ended


class Meter:
    """Queues the records of runs in memory, and writes them once a second."""

    def __init__(self, database: Database, limiter: Limiter) -> None:
        self.on_finished: Callable[[FinishedRun], None] = lambda run: None  # It must not raise.
        self._limiter = limiter
        self._records = Batches(database, _write, "run", MAX_WAITING)
        self._flushing = asyncio.Lock()

    @property
    def backlog(self) -> int:
        return self._records.backlog

    def add(self, record: RunRecord) -> None:
        self._records.add(record.run["id"], record)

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


def _write(db: sa.Connection, batch: Sequence[RunRecord]) -> None:
    # Upserts, because a commit whose answer was lost is tried again.
    upsert(db, tables.runs, [record.run for record in batch])
    upsert(db, tables.run_traces, [{"id": r.run["id"], "trace": r.trace} for r in batch if r.trace])
    upsert(db, tables.run_shares, [share for record in batch for share in record.shares])
    add_runs(db, {r.run["id"]: r.placement for r in batch if r.placement})
