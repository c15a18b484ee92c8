"""Slows down an address that sends wrong secrets, and keeps it away from the database.

A delayed refusal alone stops nobody: a guesser takes the delay for a no, and hangs up. So past its
allowance, an address's short secrets are not checked at all. A long one cannot be guessed. It is
still checked, but in memory, so a caller with a good key gets in beside any number of wrong ones.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import sqlalchemy as sa

from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Busy, Unauthenticated
from greenroom.platform.identity.keys import FROM_ENVIRONMENT, digest_of
from greenroom.platform.metering.throttle import Pace
from greenroom.platform.storage.database import OUTAGE
from greenroom.platform.storage.tables import keys, people, sign_ins
from greenroom.platform.storage.types import now

SHORT = 24  # With fewer characters, a secret may be a password that someone thought of.
WRONG = Pace(burst=30, every_s=6)
PAUSE_S = 1.0

_WARNINGS = Pace(burst=1, every_s=60)

T = TypeVar("T")

log = logging.getLogger(__name__)


async def attempt(
    platform: Platform,
    address: str,
    secret: str,
    check: Callable[[], Awaitable[T]],
    stored_as: Callable[[str], str] | None = digest_of,
) -> T:
    """Runs the check of a secret, which raises `Unauthenticated` for a wrong one.

    `stored_as` gives the digest or the id that the check looks up. None is a check with no query.
    """
    if not secret:
        return await check()
    # Counted apart, so that a client which repeats a revoked key holds up no short secret.
    who, throttle = (address, is_short := len(secret) < SHORT), platform.throttle
    # The turn is taken first, so that guesses which come at once cannot share it.
    if not (wait_s := throttle.take(who, WRONG)):
        wrong = False
        try:
            return await check()
        except Unauthenticated:
            wrong = True
            raise
        finally:
            if not wrong:
                throttle.give_back(who, WRONG)
    try:
        if is_short:
            raise Busy("Too many wrong secrets have come from this address. Try later.", wait_s)
        issued = platform.cache.until_change(_Issued)
        if stored_as and not await issued.may_hold(platform, stored_as(secret)):
            raise Unauthenticated("This key or sign-in is unknown here, or has ended.")
        return await check()
    except (Busy, Unauthenticated):
        if not throttle.take(_WARNINGS, _WARNINGS):
            log.warning("Wrong secrets are being slowed down.", extra={"address": address})
        await asyncio.sleep(PAUSE_S)
        raise


class _Issued:
    """Holds the digests and ids of all credentials. Any number of misses share one reading."""

    def __init__(self) -> None:
        self._known: frozenset[str] = frozenset()
        self._next: asyncio.Task[frozenset[str] | None] | None = None
        self._due = 0.0

    async def may_hold(self, platform: Platform, stored: str) -> bool:
        if stored in self._known:
            return True
        self._next = self._next or asyncio.create_task(self._read(platform))
        known = await asyncio.shield(self._next)
        return known is None or stored in known

    async def _read(self, platform: Platform) -> frozenset[str] | None:
        """Returns None in an outage, in which the keys that are cached must go on working."""
        await asyncio.sleep(self._due - time.monotonic())
        # Whoever comes from now on may have a newer credential, and waits for the next reading.
        self._next, self._due = None, time.monotonic() + PAUSE_S
        if not platform.cache.database_answers:
            return None
        unexpired = keys.c.expires_at.is_(None) | (keys.c.expires_at > now())
        query = sa.union_all(
            sa.select(keys.c.digest).where(unexpired),
            sa.select(sign_ins.c.digest).where(sign_ins.c.expires_at > now()),
            sa.select(keys.c.id),
            sa.select(people.c.id),
        )
        try:
            known = await platform.database.read(lambda db: frozenset(db.scalars(query)))
        except OUTAGE:
            return None
        if token := platform.config.admin_token:
            known |= {digest_of(token), FROM_ENVIRONMENT.key_id}
        if token := platform.config.metrics_token:
            known |= {digest_of(token)}
        self._known = known
        return known
