"""Counts requests against rate limits, in the database, so that replicas share each count."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from greenroom.platform.metering.rules import RateRule, span
from greenroom.platform.storage.database import Database, upsert
from greenroom.platform.storage.tables import rate_limits, user_rates

TIMEOUT_S = 5.0
ALONE_FOR = timedelta(seconds=10)  # after the database failed, until it is tried again
MOST_USERS = 1_000_000  # of one limit in one window, which bounds its rows
MOST_KNOWN = 20_000  # counts in this process's memory

log = logging.getLogger(__name__)


class _Count(NamedTuple):
    since: datetime
    used: int


_Counts = dict[tuple[str, str], _Count]  # by the rule's `id` and `who`


@dataclass(frozen=True, slots=True)
class _Arrival:
    rules: Sequence[RateRule]
    at: datetime
    full: asyncio.Future[list[RateRule]]


class RateLimiter:
    """Counts requests in batches. While the database is down, it counts in this process alone."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: _Counts = {}
        self._waiting: list[_Arrival] = []
        self._counting: asyncio.Task[None] | None = None
        self._alone_until: datetime | None = None

    async def count(self, rules: Sequence[RateRule], now: datetime) -> list[RateRule]:
        """Counts one request for every rule. Or for none, and returns those that are full."""
        if len(self._known) > MOST_KNOWN:  # The database has the counts that this forgets.
            self._known = {key: count for key, count in self._known.items() if not key[1]}
        if full := _full(self._known, rules, now):
            return full  # A count only grows within its window, so a flood costs no query.
        if self._alone_until and now < self._alone_until:
            return _take(self._known, rules, now)
        arrival = _Arrival(rules, now, asyncio.get_running_loop().create_future())
        self._waiting.append(arrival)
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count_all())
        return await asyncio.shield(arrival.full)

    async def _count_all(self) -> None:
        """Counts the waiting calls. Those that arrive during one transaction share the next."""
        while batch := self._waiting:
            self._waiting = []
            for arrival, full in zip(batch, await self._count(batch), strict=True):
                arrival.full.set_result(full)

    async def _count(self, batch: list[_Arrival]) -> list[list[RateRule]]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                counts, verdicts = await self._database.record(lambda db: _count_in(db, batch))
        except Exception as error:  # whatever it is, nobody may be left waiting
            log.warning("Rate limits are counted by this process alone: %r", error)
            self._alone_until = batch[-1].at + ALONE_FOR
            return [_take(self._known, arrival.rules, arrival.at) for arrival in batch]
        self._known |= counts
        return verdicts


def _count_in(db: sa.Connection, batch: list[_Arrival]) -> tuple[_Counts, list[list[RateRule]]]:
    row = rate_limits.c
    rules = {rule.id: rule for arrival in batch for rule in arrival.rules}
    # Locked in order, so that two replicas never wait for each other. A rule's lock is its users'.
    query = sa.select(row.id, row.since, row.used).where(row.id.in_(rules)).order_by(row.id)
    stored = {(r.id, ""): _Count(r.since, r.used) for r in db.execute(query.with_for_update())}
    if users := {rule.who for arrival in batch for rule in arrival.rules if rule.who}:
        theirs = user_rates.select().where(user_rates.c.id.in_(rules), user_rates.c.who.in_(users))
        stored |= {(r.id, r.who): _Count(r.since, r.used) for r in db.execute(theirs)}
    counts, of_users = dict(stored), []
    verdicts = [_take(counts, arrival.rules, arrival.at) for arrival in batch]
    for (id, who), count in counts.items():
        if count == stored.get((id, who)) or (id, "") not in stored:  # It may have been removed.
            continue
        if who:
            _, end = span(rules[id].window, count.since)
            of_users.append({"id": id, "who": who, "expires_at": end, **count._asdict()})
        else:
            db.execute(rate_limits.update().filter_by(id=id).values(count._asdict()))
    upsert(db, user_rates, of_users)
    return counts, verdicts


def _take(counts: _Counts, rules: Sequence[RateRule], now: datetime) -> list[RateRule]:
    firsts = (rule for rule in rules if rule.who and not _current(counts, rule, now).used)
    rules = [*rules, *(replace(rule, who="", requests=MOST_USERS) for rule in firsts)]
    if not (full := _full(counts, rules, now)):
        for rule in rules:
            since, used = _current(counts, rule, now)
            counts[rule.id, rule.who] = _Count(since, used + 1)
    return full


def _full(counts: _Counts, rules: Sequence[RateRule], now: datetime) -> list[RateRule]:
    return [rule for rule in rules if _current(counts, rule, now).used >= rule.requests]


def _current(counts: _Counts, rule: RateRule, now: datetime) -> _Count:
    """Returns a rule's count in the current window.

    A replica whose clock is behind counts in the newer window, and never reopens its own.
    """
    start, _ = span(rule.window, now)
    count = counts.get((rule.id, rule.who))
    return count if count and count.since >= start else _Count(start, 0)
