"""Remembers who was erased, so that nothing that they said before is written afterwards.

It may be on its way in any process: in a call that has not ended, or in a batch.
"""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

import sqlalchemy as sa

from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import erasures

_KEPT_FOR = timedelta(days=7)  # longer than any call, with an outage after it
_LOCK = int.from_bytes(b"erasure")

K = TypeVar("K")


def mark_erased(db: sa.Connection, user: str, at: datetime) -> None:
    """Records that a user is erased. Call it before deleting their data.

    It waits for the writers that have already asked `erased`.
    """
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    upsert(db, erasures, [{"digest": _digest(user), "at": at, "expires_at": at + _KEPT_FOR}])


def erased(db: sa.Connection, writes: Mapping[K, tuple[str | None, datetime]]) -> set[K]:
    """Takes each write's user and the start of its call, and names those that must not be made."""
    digests = {user: _digest(user) for user, _ in writes.values() if user}
    if not digests:
        return set()
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_LOCK)))
    marks = sa.select(erasures.c.digest, erasures.c.at)
    at = dict(db.execute(marks.where(erasures.c.digest.in_(digests.values()))).all())
    return {
        key
        for key, (user, began) in writes.items()
        if user and digests[user] in at and began <= at[digests[user]]
    }


def is_erased(db: sa.Connection, user: str | None, began: datetime) -> bool:
    return bool(erased(db, {user: (user, began)}))


def erased_runs(db: sa.Connection, rows: Iterable[Mapping[str, Any]]) -> set[str]:
    """Returns the ids of those runs, as they were recorded, whose text must not be written."""
    return erased(db, {run["id"]: (run["user"], run["started_at"]) for run in rows})


def _digest(user: str) -> str:
    return hashlib.sha256(user.encode(errors="replace")).hexdigest()
