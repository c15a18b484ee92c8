"""Keeps work that is more than a query out of transactions, whose threads all callers share.

A transaction that meets such work notes it, and is taken back. The work is done in a thread, and
the transaction runs again and finds the result.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from greenroom.errors import GreenroomError
from greenroom.platform.errors import Busy, TooLarge
from greenroom.threads import TooSlow, in_thread

CPU_S = 60.0  # for all the slow work that one run of a transaction has met
_MOST_RUNS = 50  # of a transaction whose data others change while its slow work is done

T = TypeVar("T")

_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class Unfinished(Exception):
    """Takes back a transaction that has met slow work."""


@dataclass
class _Step:
    call: tuple[Callable[..., Any], tuple[Any, ...]]
    outcome: Future[Any] = field(default_factory=Future)


class SlowWork:
    """Holds the slow work of one operation, in the order in which its transaction meets it."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._met = 0

    async def run(self, caller: Hashable, transaction: Callable[[], Awaitable[T]]) -> T:
        """Runs a transaction until it finds all its slow work done.

        A caller's slow operations take turns, so they neither overtake each other nor wait for
        another caller's.
        """
        with suppress(Unfinished):
            return await transaction()
        turn = _turns.setdefault(caller, asyncio.Lock())
        if turn.locked():
            self._steps.clear()  # What they have loaded would pile up, and go out of date.
        async with turn:
            for _ in range(_MOST_RUNS):
                await self._finish()
                self._met = 0
                with suppress(Unfinished):
                    return await transaction()
        raise Busy("Others keep changing what this request reads, so it was not done. Try again.")

    def result(self, work: Callable[..., Any], args: tuple[Any, ...], meanwhile: Any) -> Any:
        """Returns what the same call gave after the last run, or else notes it."""
        at, self._met = self._met, self._met + 1
        if at == len(self._steps) or self._steps[at].call != (work, args):
            self._steps[at : at + 1] = [_Step((work, args))]
        if (outcome := self._steps[at].outcome).done():
            return outcome.result()
        if meanwhile is None:
            raise Unfinished
        return meanwhile

    def require_finished(self) -> None:
        if self._left():
            raise Unfinished

    async def _finish(self) -> None:
        try:
            await in_thread(self._do_left, cpu_s=CPU_S)
        except TooSlow:
            raise TooLarge(
                f"This takes more than {CPU_S:g} s to check. Send fewer agents or datasets at "
                "once, or simplify their schemas and patterns."
            ) from None

    def _left(self) -> list[_Step]:
        return [step for step in self._steps[: self._met] if not step.outcome.done()]

    def _do_left(self) -> None:
        for step in self._left():
            work, args = step.call
            try:
                step.outcome.set_result(work(*args))
            except TooSlow:
                raise
            except GreenroomError as error:  # The transaction may catch it.
                step.outcome.set_exception(error)
