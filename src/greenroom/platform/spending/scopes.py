"""Whom a limit is for, and over what time."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

ScopeType = Literal["company", "agent", "key"]
BudgetWindow = Literal["day", "month"]
RateWindow = Literal["second", "minute", "hour", "day"]


class Scope(NamedTuple):
    type: ScopeType
    name: str = ""  # an agent's slug, or a key's id

    def __str__(self) -> str:
        return f"the {self.type} {self.name}".rstrip()

    @property
    def target(self) -> str:
        """As the audit log names it."""
        return self.name or self.type


COMPANY = Scope("company")


def scopes_of(agent: str, key_id: str) -> tuple[Scope, ...]:
    return COMPANY, Scope("key", key_id), Scope("agent", agent)


def span(window: BudgetWindow | RateWindow, at: datetime) -> tuple[datetime, datetime]:
    """The start and end of the calendar's window that holds a time in UTC."""
    midnight = at.replace(hour=0, minute=0, second=0, microsecond=0)
    if window == "month":
        first = midnight.replace(day=1)
        return first, (first + timedelta(days=31)).replace(day=1)
    length = timedelta(**{f"{window}s": 1})
    start = midnight + (at - midnight) // length * length
    return start, start + length
