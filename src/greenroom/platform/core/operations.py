"""The form of every platform function: a scope, a caller, and one transaction.

@changes("release")
def delete_agent(tx: Tx, slug: str) -> None: ...

await delete_agent(actor, "faq")    # from a front end
delete_agent.within(tx, "faq")      # as a step of a larger transaction
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import sqlalchemy as sa

from greenroom.agents.problems import Problem, SpecError
from greenroom.platform.core.callers import Caller, Need, included
from greenroom.platform.core.confirming import Confirmation
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.slow_work import SlowWork
from greenroom.platform.errors import Conflict, Invalid, Malformed
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from greenroom.policy.end_users import EndUser, check_name, claimed

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Actor:
    """Pairs a caller with a platform. It is the first argument of all that front ends ask."""

    platform: Platform
    caller: Caller
    origin: str = ""  # the server's address as this caller knows it, for the URLs in answers
    began: datetime = field(default_factory=now)  # when its request came
    conditions: list[Callable[["Tx"], object]] = field(default_factory=list)  # of its next change
    confirmation: Confirmation | None = None  # without it, no warning stops a change

    def needing(self, scope: Need, to: str = "do this") -> "Actor":
        """Requires the scope, and returns an actor that reaches only the agents where it has it."""
        caller = self.caller.needing(scope, to)
        return self if caller is self.caller else replace(self, caller=caller)

    def confirming(self, digest: str) -> "Actor":
        """Returns an actor whose operations are refused if they warn, unless it has seen that."""
        return replace(self, confirmation=Confirmation(digest))

    def asking(self, question: str) -> "Actor":
        """Returns an actor whose next operation must be confirmed, with or without warnings."""
        given = self.confirmation or Confirmation()
        return replace(self, confirmation=replace(given, question=question))

    def provided(self, check: "Operation[P, Any]", /, *args: P.args, **kwargs: P.kwargs) -> "Actor":
        """Returns an actor whose next change begins with `check`, in the same transaction."""
        conditions = [*self.conditions, lambda tx: check.within(tx, *args, **kwargs)]
        return replace(self, conditions=conditions)

    def naming(self, name: str | None, field: str = "user") -> "Actor":
        """Returns this actor, asking for the end user whom a request names in `field`.

        The first name holds, so a token overrides the header, and the header overrides the body.
        """
        caller = self.caller
        if caller.user or not name:
            return self
        try:
            user = EndUser(check_name(name)) if caller.names_users else claimed(name)
        except ValueError as error:
            raise Malformed.of(Problem(field, str(error))) from None
        return replace(self, caller=replace(caller, user=user))


def audit_entry(
    caller: Caller, at: datetime, action: str, target: str, detail: dict[str, Any]
) -> dict[str, Any]:
    who = {"actor": caller.name, "key_id": caller.key_id, "credential": caller.credential or None}
    return {**who, "at": at, "action": action, "target": target, "detail": detail}


@dataclass
class Tx:
    """Holds one transaction, its caller, and the audit entries that it will commit."""

    platform: Platform
    caller: Caller
    origin: str
    db: sa.Connection
    now: datetime = field(default_factory=now)
    trail: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False  # it will be discarded, so its files need not have been uploaded
    slow: SlowWork | None = None  # without it, slow work is done in the transaction
    loaded: Counter[str] = field(default_factory=Counter)  # bytes of files, by their kind

    def apart(
        self, work: Callable[..., T], *args: Any, key: Hashable = None, meanwhile: T | None = None
    ) -> T:
        """Returns `work(*args)`, which is computed outside the transaction and must not use it.

        The operation runs again for it. Until then this one goes on with `meanwhile`, if that is
        given, so that all its slow work is done at once. `key` stands for arguments that cannot be
        compared between runs, and must determine the result.
        """
        result: T = self.slow.result(work, args, key, meanwhile) if self.slow else work(*args)
        return result

    def audit(self, action: str, target: str, **detail: Any) -> None:
        """Adds an audit entry, which is committed with the change or not at all."""
        self.trail.append(audit_entry(self.caller, self.now, action, target, detail))

    def warn(self, *texts: str) -> list[str]:
        """Says what this change breaks, and returns that for the answer. A caller may be asked."""
        self.warnings += texts
        return list(texts)

    def discard(self) -> None:
        """Takes back everything so far. Call it last."""
        self.trail.clear()
        self.warnings.clear()
        self.db.rollback()


@dataclass(frozen=True)
class Operation(Generic[P, T]):
    """Runs a function in one transaction, on the agents where its caller has a scope."""

    body: Callable[Concatenate[Tx, P], T]
    scope: Need  # the least that it needs; the body may ask for more
    changing: bool
    after_metering: bool = False  # it counts calls, so those still in memory are written first

    async def __call__(self, actor: Actor, /, *args: P.args, **kwargs: P.kwargs) -> T:
        actor.caller.require(self.scope)
        if self.after_metering:
            await actor.platform.meter.flush()

        slow = SlowWork()

        def work(connection: sa.Connection) -> T:
            caller = actor.caller.as_of(connection).needing(self.scope)
            tx = Tx(actor.platform, caller, actor.origin, connection, slow=slow)
            for condition in actor.conditions if self.changing else ():
                condition(tx)
            try:
                result = self.body(tx, *args, **kwargs)
            except (Conflict, Invalid):
                slow.require_finished()  # It may have refused what only stood in for a result.
                raise
            slow.require_finished()
            if actor.confirmation:
                actor.confirmation.require(tx.warnings)
            if tx.trail:
                connection.execute(tables.audit.insert(), tx.trail)
            return result

        database = actor.platform.database
        transaction = partial(database.change if self.changing else database.read, work)
        try:
            result: T = await slow.run((id(actor.platform), actor.caller.key_id), transaction)
        except SpecError as error:
            raise Invalid.of(*error.errors) from None
        if self.changing:
            actor.conditions.clear()  # or its later steps would trip over this one
        return result

    def within(self, tx: Tx, /, *args: P.args, **kwargs: P.kwargs) -> T:
        need = tx.caller.need
        # A step never reaches more agents than the operation that it is part of.
        if need == "any" or need == "person" or self.scope not in ("any", *included(need)):
            tx = replace(tx, caller=tx.caller.needing(self.scope))
        return self.body(tx, *args, **kwargs)


def reads(
    scope: Need, *, after_metering: bool = False
) -> Callable[[Callable[Concatenate[Tx, P], T]], Operation[P, T]]:
    return lambda body: Operation(body, scope, changing=False, after_metering=after_metering)


def changes(
    scope: Need, *, after_metering: bool = False
) -> Callable[[Callable[Concatenate[Tx, P], T]], Operation[P, T]]:
    return lambda body: Operation(body, scope, changing=True, after_metering=after_metering)
