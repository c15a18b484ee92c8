"""Holds calls to their budgets and rate limits. Where none applies, it makes no query."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from greenroom.models.model import BudgetError
from greenroom.platform.errors import Busy, OverBudget
from greenroom.platform.metering.ledger import Ledger, announce_spent
from greenroom.platform.metering.rate_limiter import RateLimiter
from greenroom.platform.metering.rules import (
    BudgetRule,
    Rules,
    Scope,
    counted_as,
    load_rules,
    scopes_of,
    span,
)
from greenroom.platform.storage.cache import Cache
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.teams import cached_team
from greenroom.policy.end_users import EndUser
from greenroom.runtime.budget import Budget

log = logging.getLogger(__name__)


class Limiter:
    """Admits requests within their budgets and rate limits, and charges what they spend."""

    def __init__(self, database: Database, cache: Cache, clock: Callable[[], datetime]) -> None:
        self._database = database
        self._cache = cache
        self._clock = clock
        self._ledger = Ledger(database)
        self._rate_limiter = RateLimiter(database)
        self._last_rules = Rules()
        self._last_teams: dict[str, str] = {}  # by id

    async def admit(self, slug: str, key_id: str, user: EndUser | None = None) -> None:
        """Counts one call, test run or job. Raises `Busy` at a limit."""
        agent = (await self._rules()).agent_ids.get(slug, slug)
        scopes = await self.with_team(scopes_of(agent, key_id), agent)
        await self.require_funds(scopes)  # first, so that what it refuses uses up no rate
        await self.count_request(scopes, key_id, user)

    def open_budget(self, agent: str, key_id: str, user: EndUser | None = None) -> Budget:
        return _Budget(self, scopes_of(agent, key_id), agent, key_id, user)

    async def with_team(self, scopes: tuple[Scope, ...], agent: str) -> tuple[Scope, ...]:
        """Adds the agent's team, unless it is there already: a team pays for a call once."""
        with suppress(sa.exc.SQLAlchemyError):
            self._last_teams[agent] = await cached_team(self._cache, agent)
        team = Scope("team", self._last_teams.get(agent, ""))
        return (*scopes, team) if team.name and team not in scopes else scopes

    async def require_funds(self, scopes: tuple[Scope, ...]) -> list[BudgetRule]:
        """Returns the budgets that apply. Of several that are spent, the last to renew refuses."""
        known = (await self._rules()).budgets
        if not known:
            return []
        rules, now = [rule for scope in scopes for rule in known.get(scope, ())], self._clock()
        if spent := [rule for rule in rules if rule.hard_stop and await self.is_spent(rule)]:
            rule = max(spent, key=lambda rule: span(rule.window, now)[1])
            _, end = span(rule.window, now)
            raise OverBudget(
                f"The {rule} is spent. It renews at {end:%Y-%m-%d %H:%M} UTC, unless an admin "
                "raises it first.",
                (end - now).total_seconds(),
            )
        return rules

    async def is_spent(self, rule: BudgetRule) -> bool:
        spent = await self._ledger.spent(rule.scope, rule.window, self._clock())
        return spent.reaches(rule.amount_usd)

    async def count_request(
        self, scopes: tuple[Scope, ...], key_id: str, user: EndUser | None
    ) -> None:
        known = (await self._rules()).rates
        if rules := known and [rule for scope in scopes for rule in known.get(scope, ())]:
            rules = [replace(r, who=counted_as(key_id, user)) if r.per_user else r for r in rules]
            now = self._clock()
            if full := await self._rate_limiter.count(rules, now):
                rule = max(full, key=lambda rule: span(rule.window, now)[1])
                wait = span(rule.window, now)[1] - now
                raise Busy(f"The {rule} is reached. Try again later.", wait.total_seconds())

    def charge(self, scopes: tuple[Scope, ...], cost_usd: float | None) -> None:
        if cost_usd != 0:
            self._ledger.charge(scopes, cost_usd, self._clock().date())

    async def flush(self) -> None:
        """Tells the other processes what this one has spent."""
        now = self._clock()
        try:
            if written := await self._ledger.flush(now.date()):
                known = (await self._rules()).budgets
                if rules := [rule for scope in written for rule in known.get(scope, ())]:
                    # After the commit: of two replicas that cross a line together, one sees both.
                    await self._database.record(lambda db: announce_spent(db, rules, now))
        except sa.exc.SQLAlchemyError as error:
            log.warning("What was spent is not recorded yet: %s", error)

    async def _rules(self) -> Rules:
        with suppress(sa.exc.SQLAlchemyError):  # A run must not fail because the database did.
            self._last_rules = await self._cache.get("limits", load_rules)
        return self._last_rules


class _Budget:
    """Charges one run. A subagent's has the scopes of the agent that asked, and its own."""

    def __init__(
        self,
        limiter: Limiter,
        scopes: tuple[Scope, ...],
        agent: str,
        key_id: str,
        user: EndUser | None,
    ) -> None:
        self._limiter = limiter
        self._scopes = scopes
        self._teamless: str | None = agent  # until its team has been added to the scopes
        self._caller = key_id, user
        self._said: set[str] = set()

    async def _all_scopes(self) -> tuple[Scope, ...]:
        if self._teamless:
            self._scopes = await self._limiter.with_team(self._scopes, self._teamless)
            self._teamless = None
        return self._scopes

    async def approve(self, model: str, priced: bool) -> list[str]:
        try:
            rules = await self._limiter.require_funds(await self._all_scopes())
        except Busy as refusal:
            raise BudgetError(str(refusal), "rate_limit", refusal.retry_after_s) from None
        if not rules:
            return []
        if not priced and (rule := next((r for r in rules if r.refuse_unpriced), None)):
            raise BudgetError(f"{model} has no known price, and the {rule} refuses such models.")
        warnings = [
            f"The {rule} is spent. It only warns."
            for rule in rules
            if not rule.hard_stop and await self._limiter.is_spent(rule)
        ]
        if not priced:
            warnings.append(f"{model} has no known price, so budgets do not count it.")
        unsaid = [warning for warning in warnings if warning not in self._said]
        self._said.update(unsaid)
        return unsaid

    def charge(self, cost_usd: float | None) -> None:
        self._limiter.charge(self._scopes, cost_usd)

    async def delegate(self, agent: str, resumed: bool) -> Budget:
        above = await self._all_scopes()
        scopes = await self._limiter.with_team((*above, Scope("agent", agent)), agent)
        if not resumed:
            await self._limiter.require_funds(own := scopes[len(above) :])
            await self._limiter.count_request(own, *self._caller)
        return _Budget(self._limiter, scopes, agent, *self._caller)
