"""What each scope has spent, by day, over all processes.

A process writes only its own running totals. So no write waits for another's row, and one that is
repeated, because its answer was lost, counts nothing twice.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from greenroom.platform.metering.rules import BudgetRule, BudgetWindow, Scope, span
from greenroom.platform.storage.database import Database, upsert
from greenroom.platform.storage.tables import audit, budgets, spending

FRESH = timedelta(seconds=0.5)  # how long other processes' totals are trusted
TIMEOUT_S = 2.0  # for the database, after which the last totals that it gave are used

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Spending:
    cost_usd: float = 0.0
    unpriced_calls: int = 0

    def reaches(self, amount_usd: float) -> bool:
        return round(self.cost_usd, 9) >= amount_usd  # ten dimes make a dollar


def spending_of(
    db: sa.Connection, scope: Scope, today: date, *only: sa.ColumnElement[bool]
) -> dict[BudgetWindow, Spending]:
    row = spending.c
    query = (
        sa.select(row.day, sa.func.sum(row.cost_usd), sa.func.sum(row.unpriced_calls))
        .where(row.scope_type == scope.type, row.scope == scope.name, *only)
        .where(row.day.between(today.replace(day=1), today))
        .group_by(row.day)
    )
    days = {day: Spending(cost, int(unpriced)) for day, cost, unpriced in db.execute(query)}
    month = Spending(
        sum(day.cost_usd for day in days.values()), sum(day.unpriced_calls for day in days.values())
    )
    return {"day": days.get(today, Spending()), "month": month}


class _Reading:
    """What the others have spent of one scope. Callers that need it together share one query."""

    def __init__(self, at: datetime) -> None:
        self.at = at
        self.spent: dict[BudgetWindow, Spending] = {"day": Spending(), "month": Spending()}
        self.query: asyncio.Task[None] | None = None
        self.ready = asyncio.Event()

    def is_stale(self, now: datetime) -> bool:
        return now.date() != self.at.date() or (not self.query and abs(now - self.at) >= FRESH)


class Ledger:
    """Adds up what this process spends, and reads what the others have spent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writer = secrets.token_hex(8)
        self._own: dict[date, dict[Scope, Spending]] = defaultdict(lambda: defaultdict(Spending))
        self._unwritten: set[tuple[date, Scope]] = set()
        self._readings: dict[Scope, _Reading] = {}
        self._tidied: date | None = None

    def charge(self, scopes: tuple[Scope, ...], cost_usd: float | None, today: date) -> None:
        own = self._own[today]
        for scope in scopes:
            if cost_usd is None:
                own[scope].unpriced_calls += 1
            else:
                own[scope].cost_usd += cost_usd
            self._unwritten.add((today, scope))

    async def spent(self, scope: Scope, window: BudgetWindow, now: datetime) -> Spending:
        """Returns a scope's total: exact for this process, and a moment old for the others."""
        reading = self._readings.get(scope)
        if reading is None or reading.is_stale(now):
            reading = self._read_anew(scope, reading, now)
        await reading.ready.wait()
        others, own = reading.spent[window], self._own[now.date()][scope]
        return Spending(others.cost_usd + own.cost_usd, others.unpriced_calls + own.unpriced_calls)

    async def flush(self, today: date) -> set[Scope]:
        """Writes this process's totals, and returns their scopes. If it raises, they wait."""
        written, self._unwritten = self._unwritten, set()
        if not written:
            return set()
        rows = [self._row(day, scope) for day, scope in written]
        tidy = self._tidied != today

        def write(db: sa.Connection) -> None:
            upsert(db, spending, rows)
            if tidy:  # No window reaches that far back. `runs` is the record that lasts.
                db.execute(spending.delete().where(spending.c.day < today - timedelta(days=62)))

        try:
            await self._database.record(write)
        except BaseException:
            self._unwritten |= written
            raise
        self._tidied = today
        # Yesterday stays: a clock that is set back must not start its totals again.
        for day in [day for day in self._own if day < today - timedelta(days=1)]:
            del self._own[day]
        return {scope for _, scope in written}

    def _row(self, day: date, scope: Scope) -> dict[str, Any]:
        own = self._own[day][scope]
        key = {"scope_type": scope.type, "scope": scope.name, "day": day, "writer": self._writer}
        return key | {"cost_usd": own.cost_usd, "unpriced_calls": own.unpriced_calls}

    def _read_anew(self, scope: Scope, last: _Reading | None, now: datetime) -> _Reading:
        reading = self._readings[scope] = _Reading(now)
        # Until the database answers, what was known stands.
        if last and last.at.date() == now.date():
            reading.spent = last.spent
        elif last and last.at.date().replace(day=1) == now.date().replace(day=1):
            own = self._own[last.at.date()][scope]
            reading.spent["month"].cost_usd = last.spent["month"].cost_usd + own.cost_usd
        reading.query = asyncio.create_task(self._ask(scope, reading))
        return reading

    async def _ask(self, scope: Scope, reading: _Reading) -> None:
        today = reading.at.date()
        theirs = sa.or_(spending.c.writer != self._writer, spending.c.day != today)
        timer = asyncio.get_running_loop().call_later(TIMEOUT_S, reading.ready.set)
        try:
            reading.spent = await self._database.read(
                lambda db: spending_of(db, scope, today, theirs)
            )
        except sa.exc.SQLAlchemyError as error:
            log.warning("The budget of %s goes by old totals: %s", scope, error)
        finally:
            timer.cancel()
            reading.query = None
            reading.ready.set()


def announce_spent(db: sa.Connection, rules: Iterable[BudgetRule], now: datetime) -> None:
    """Logs and audits each budget that is spent, once a window, whichever process notices."""
    for rule in sorted(rules, key=lambda rule: rule.id):  # the order in which rows are locked
        spent = spending_of(db, rule.scope, now.date())[rule.window]
        if spent.reaches(rule.amount_usd) and _is_first_alert(db, rule, now):
            detail = {
                "id": rule.id,
                "window": rule.window,
                "amount_usd": rule.amount_usd,
                "spent_usd": round(spent.cost_usd, 9),
                "hard_stop": rule.hard_stop,
            }
            entry = {"action": "budget.spent", "target": rule.scope.target, "detail": detail}
            db.execute(audit.insert().values(**entry, at=now, actor="greenroom", key_id=""))
            log.warning("The %s is spent.", rule, extra={"budget": detail})


def _is_first_alert(db: sa.Connection, rule: BudgetRule, now: datetime) -> bool:
    start, _ = span(rule.window, now)
    untold = sa.or_(budgets.c.announced.is_(None), budgets.c.announced < start)
    mark = budgets.update().filter_by(id=rule.id, amount_usd=rule.amount_usd).where(untold)
    return bool(db.execute(mark.values(announced=start)).rowcount)
