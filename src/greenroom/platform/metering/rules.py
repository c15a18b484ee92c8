"""The budgets and rate limits in force: whom each is for, and over what time."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from greenroom.platform.storage.agent_ids import slug_of
from greenroom.platform.storage.tables import agents, budgets, rate_limits
from greenroom.policy.end_users import EndUser, believed_name

ScopeType = Literal["company", "team", "agent", "key"]
BudgetWindow = Literal["day", "month"]
RateWindow = Literal["second", "minute", "hour", "day"]


class Scope(NamedTuple):
    """Says whom a limit is for: the company, a team, an agent or a key."""

    type: ScopeType
    name: str = ""  # a team's name, an agent's id, or a key's id

    def __str__(self) -> str:
        return f"the {self.type} {self.target}" if self.name else f"the {self.type}"

    @property
    def target(self) -> str:
        """Names the scope as the audit log does."""
        return slug_of(self.name) if self.type == "agent" else self.name or self.type


COMPANY = Scope("company")


def scopes_of(agent: str, key_id: str) -> tuple[Scope, ...]:
    return COMPANY, Scope("key", key_id), Scope("agent", agent)


def counted_as(key_id: str, user: EndUser | None) -> str:
    """Says whose allowance a request uses. With no believed name, all of a key's share one."""
    name = believed_name(user)
    return hashlib.sha256((f"user {name}" if name else f"key {key_id}").encode()).hexdigest()[:32]


def span(window: BudgetWindow | RateWindow, at: datetime) -> tuple[datetime, datetime]:
    """Returns the start and the end of the calendar's window that holds a time in UTC."""
    midnight = at.replace(hour=0, minute=0, second=0, microsecond=0)
    if window == "month":
        first = midnight.replace(day=1)
        return first, (first + timedelta(days=31)).replace(day=1)
    length = timedelta(**{f"{window}s": 1})
    start = midnight + (at - midnight) // length * length
    return start, start + length


@dataclass(frozen=True, slots=True)
class BudgetRule:
    id: str
    scope: Scope
    window: BudgetWindow
    amount_usd: float
    hard_stop: bool
    refuse_unpriced: bool

    def __str__(self) -> str:
        """Names the budget without its amount, since any caller may read this."""
        return f"{'daily' if self.window == 'day' else 'monthly'} budget of {self.scope}"


@dataclass(frozen=True, slots=True)
class RateRule:
    id: str
    scope: Scope
    window: RateWindow
    requests: int
    per_user: bool = False
    who: str = ""  # as `counted_as` says. A rule `per_user` that has none counts the users.

    def __str__(self) -> str:
        if self.who:
            return f"rate limit for each user of {self.scope} ({self.requests} per {self.window})"
        if self.per_user:
            return f"limit of {self.requests:,} users per {self.window} for {self.scope}"
        return f"rate limit of {self.scope} ({self.requests} per {self.window})"


@dataclass(frozen=True, slots=True)
class Rules:
    budgets: dict[Scope, list[BudgetRule]] = field(default_factory=dict)
    rates: dict[Scope, list[RateRule]] = field(default_factory=dict)
    agent_ids: dict[str, str] = field(default_factory=dict)  # by slug, where the two differ

    def scope_of(self, row: sa.Row[Any]) -> Scope:
        """Returns whom a stored limit holds. Its row names an agent by the slug."""
        name = self.agent_ids.get(row.scope, row.scope) if row.scope_type == "agent" else row.scope
        return Scope(row.scope_type, name)


def load_rules(db: sa.Connection) -> Rules:
    later = sa.select(agents.c.slug, agents.c.id).where(agents.c.id != agents.c.slug)
    rules = Rules(agent_ids=dict(db.execute(later).all()))
    for row in db.execute(budgets.select()):
        scope = rules.scope_of(row)
        rules.budgets.setdefault(scope, []).append(
            BudgetRule(
                row.id, scope, row.window, row.amount_usd, row.hard_stop, row.refuse_unpriced
            )
        )
    for row in db.execute(rate_limits.select()):
        scope = rules.scope_of(row)
        rule = RateRule(row.id, scope, row.window, row.requests, row.per_user)
        rules.rates.setdefault(scope, []).append(rule)
    return rules
