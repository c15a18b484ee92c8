"""Running totals of the runs, so that reading usage costs the same however many there are.

A run counts once in each dimension. As in the ledger, a process writes only rows of its own, so
none waits for another's. It writes how a run differs from its stored row, so a batch that is
repeated counts nothing twice.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from greenroom.platform.metering.latency import bucket_of
from greenroom.platform.storage.database import upsert
from greenroom.platform.storage.tables import run_shares, run_totals, runs

Row = Mapping[Any, Any]
ALL_AGENTS = ""  # has hours of its own, so that the overview reads few rows however many are busy
_KEY = ("dimension", "agent", "ends_at", "env", "value")
_KIND = itemgetter("agent", "env", "day", "channel", "key_id", "model")
_COUNTS = ("requests", "errors", "cancelled", "tokens_in", "tokens_out", "unpriced", "duration_ms")
_MOST = 2**63 - 1  # A provider may report any number, and later runs must still be stored.


class Booking(NamedTuple):
    run: Row
    shares: Sequence[Row]


@dataclass(slots=True)
class Figures:
    """Adds up runs, or rows of `run_totals`."""

    requests: int = 0
    errors: int = 0
    cancelled: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost_usd: float = 0.0  # of all that has a price
    unpriced: int = 0
    duration_ms: int = 0
    durations: Counter[int] = field(default_factory=Counter)  # by bucket

    def count(self, run: Row, spent: Sequence[Row], sign: int) -> None:
        self.requests += sign
        self.errors += sign * run["failed"]
        self.cancelled += sign * (run["status"] == "cancelled")
        self.unpriced += sign * any(share["cost_usd"] is None for share in spent)
        self.duration_ms += sign * run["duration_ms"]
        self.durations[bucket_of(run["duration_ms"])] += sign
        for share in spent:
            self.tokens_in += sign * share["tokens_in"]
            self.tokens_out += sign * share["tokens_out"]
            self.cost_usd += sign * (share["cost_usd"] or 0)

    def merge(self, other: "Figures") -> None:
        for name in (*_COUNTS, "cost_usd"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.durations.update(other.durations)

    def add(self, rows: Sequence[Row]) -> None:
        for name in (*_COUNTS, "cost_usd"):
            setattr(self, name, getattr(self, name) + sum(row[name] for row in rows))
        by_bucket = zip_longest(*(row["durations"] for row in rows), fillvalue=0)
        self.durations.update(dict(enumerate(map(sum, by_bucket))))

    def columns(self) -> dict[str, Any]:
        durations = [self.durations[bucket] for bucket in range(max(self.durations) + 1)]
        counts = {name: min(getattr(self, name), _MOST) for name in _COUNTS}
        return counts | {"cost_usd": self.cost_usd, "durations": durations}


def stored_bookings(db: sa.Connection, writer: int, ids: Collection[str]) -> list[Booking]:
    """Reads those of the runs that are counted already."""
    if db.dialect.name == "postgresql":  # A commit whose answer was lost may be under way still.
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(writer)))
    stored = db.execute(runs.select().where(runs.c.id.in_(ids))).mappings()
    found = {run["id"]: (run, list[Row]()) for run in stored}
    if found:
        for share in db.execute(run_shares.select().where(run_shares.c.id.in_(found))).mappings():
            found[share["id"]][1].append(share)
    return [Booking(*each) for each in found.values()]


def rebook(db: sa.Connection, writer: int, old: Iterable[Booking], new: Iterable[Booking]) -> None:
    """Takes some runs out of the totals, and puts others in."""
    changed = _changes(old, new)
    # Each of these narrows the primary key, and the few rows too many are passed over.
    near = [run_totals.c[name].in_({key[n] for key in changed}) for n, name in enumerate(_KEY[:3])]
    own = run_totals.select().filter_by(writer=writer).where(*near)
    for row in db.execute(own.where(run_totals.c.value.in_({key[4] for key in changed}))):
        if figures := changed.get(tuple(getattr(row, name) for name in _KEY)):
            figures.add([row._mapping])
    rows = [
        dict(zip(_KEY, key, strict=True)) | {"writer": writer} | figures.columns()
        for key, figures in changed.items()
    ]
    upsert(db, run_totals, rows)


def _changes(old: Iterable[Booking], new: Iterable[Booking]) -> dict[tuple[Any, ...], Figures]:
    changed = defaultdict[tuple[Any, ...], Figures](Figures)
    # Most runs have no shares and count in the same rows, so they are first added up together.
    alike: dict[tuple[Any, ...], tuple[Row, Figures]] = {}
    for sign, bookings in ((-1, old), (1, new)):
        for run, shares in bookings:
            if shares:
                for key, spent in _places(run, shares):
                    changed[key].count(run, spent, sign)
                continue
            if (kind := (_KIND(run), run["started_at"].hour)) not in alike:
                alike[kind] = run, Figures()
            alike[kind][1].count(run, [run], sign)
    for run, figures in alike.values():
        for key, _ in _places(run, [run]):
            changed[key].merge(figures)
    return changed


def _places(run: Row, shares: Sequence[Row]) -> Iterator[tuple[tuple[Any, ...], Sequence[Row]]]:
    """Yields the key of each row that a run counts in, with what it spent there."""
    agent, env = run["agent"], run["env"]
    hour = run["started_at"].replace(minute=0, second=0, microsecond=0)
    day_ends = hour.replace(hour=0) + timedelta(days=1)
    for whose in (agent, ALL_AGENTS):
        yield ("hour", whose, hour + timedelta(hours=1), "", ""), shares
    for dimension in ("day", "channel", "key_id"):
        yield (dimension, agent, day_ends, env, run[dimension]), shares
    for dimension in ("agent", "model"):
        for value in {share[dimension] for share in shares}:
            own = [share for share in shares if share[dimension] == value]
            yield (dimension, agent, day_ends, env, value), own
