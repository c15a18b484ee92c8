"""The runs that a canary compares. Each is marked until the canary has counted all its signals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from greenroom.platform.storage.database import insert_new
from greenroom.platform.storage.tables import canary_runs


@dataclass(frozen=True, slots=True)
class Placement:
    """Says where a canary's lot put a call or a job."""

    canary: str
    subject: str  # a digest of its user or, with none, of its conversation
    percent: int  # the canary's, at that time
    on_canary: bool


def add_runs(db: sa.Connection, placed: Mapping[str, Placement]) -> None:
    """Has runs that have ended counted, by their ids."""
    rows = [
        {"id": id, "canary": each.canary, "subject": each.subject, "percent": each.percent}
        | {"on_canary": each.on_canary, "due": True}
        for id, each in placed.items()
    ]
    if rows:
        insert_new(db, canary_runs, rows)


def recount(db: sa.Connection, run_ids: Collection[str]) -> None:
    """Has runs counted again. Each write to `run_verdicts` or `run_feedback` must call it."""
    db.execute(canary_runs.update().where(canary_runs.c.id.in_(run_ids)).values(due=True))
