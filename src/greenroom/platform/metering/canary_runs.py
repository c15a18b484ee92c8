"""The runs that a canary compares. Each is marked until the canary has counted all its signals."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from greenroom.platform.storage.database import insert_new
from greenroom.platform.storage.tables import canaries, canary_runs


@dataclass(frozen=True)
class Placement:
    """Says where a canary's lot put a call or a job."""

    canary: str
    subject: str  # a digest of its user or, with none, of its conversation
    percent: int  # the canary's, at that time
    on_canary: bool


def add_runs(db: sa.Connection, placed: Collection[tuple[dict[str, Any], Placement]]) -> None:
    """Marks ended runs to be counted for their canaries. Each comes as its row of `runs`."""
    if not placed:
        return
    # A run may outlast its canary, or its agent. The lock only keeps the row from being deleted.
    running = sa.select(canaries.c.id).filter_by(status="running")
    wanted = set(db.scalars(running.with_for_update(read=True, key_share=True)))
    rows = [
        {"id": run["id"], "cost_usd": run["cost_usd"], "due": True, **vars(placement)}
        for run, placement in placed
        if placement.canary in wanted
    ]
    if rows:
        insert_new(db, canary_runs, rows)


def recount(db: sa.Connection, run_ids: Collection[str]) -> None:
    """Marks runs for a recount. Each write to `run_verdicts` or `run_feedback` must call it."""
    db.execute(canary_runs.update().where(canary_runs.c.id.in_(run_ids)).values(due=True))
