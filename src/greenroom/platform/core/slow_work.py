"""Keeps work that is more than a query out of transactions, whose threads all callers share.

A transaction that meets such work notes it, and is taken back. The work is done in a thread, and
the transaction runs again and finds the result.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from greenroom.errors import GreenroomError
from greenroom.platform.errors import Busy, TooLarge
from greenroom.threads import TooSlow, end_if_stopped, in_thread

CPU_S = 60.0  # for all the slow work that one run of a transaction has met
_MOST_RUNS = 50  # of a transaction whose data others change while its slow work is done

T = TypeVar("T")

_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class Unfinished(Exception):
    """Takes back a transaction that has met slow work."""


@dataclass
class _Step:
    work: Callable[..., Any]
    args: tuple[Any, ...]
    outcome: Future[Any] = field(default_factory=Future)


class SlowWork:
    """Holds the slow work that one operation has met, and the results so far."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, _Step] = {}
        # Of the transaction's current run:
        self._calls = Counter[Callable[..., Any]]()
        self._left: dict[Hashable, _Step] = {}

    async def run(self, caller: Hashable, transaction: Callable[[], Awaitable[T]]) -> T:
        """Runs a transaction until it finds all its slow work done.

        A caller's slow operations take turns, so they neither overtake each other nor wait for
        another caller's.
        """
        with suppress(Unfinished):
            return await transaction()
        turn = _turns.setdefault(caller, asyncio.Lock())
        if turn.locked():
            self._steps, self._left = {}, {}  # What it has loaded would pile up, and go stale.
        async with turn:
            for _ in range(_MOST_RUNS):
                await self._finish()
                self._calls, self._left = Counter(), {}
                with suppress(Unfinished):
                    return await transaction()
        raise Busy("Others keep changing what this request reads, so it was not done. Try again.")

    def result(
        self, work: Callable[..., Any], args: tuple[Any, ...], key: Hashable, meanwhile: Any
    ) -> Any:
        """Returns what the same call gave after an earlier run, or else notes the call.

        A call is the same if it has the same `key` or, with none, the same place and arguments.
        """
        if key is None:
            self._calls[work] += 1
        place = work, key, self._calls[work] if key is None else 0
        step = self._steps.get(place)
        if step is None or (key is None and step.args != args):
            step = self._steps[place] = _Step(work, args)
        if step.outcome.done():
            return step.outcome.result()
        self._left[place] = step
        if meanwhile is None:
            raise Unfinished
        return meanwhile

    def require_finished(self) -> None:
        if self._left:
            raise Unfinished

    async def _finish(self) -> None:
        try:
            await in_thread(self._do_left, cpu_s=CPU_S)
        except TooSlow:
            raise TooLarge(
                f"This takes more than {CPU_S:g} s to check. Send fewer agents or datasets at "
                "once, or simplify their schemas and patterns."
            ) from None

    def _do_left(self) -> None:
        for step in self._left.values():
            end_if_stopped()
            try:
                step.outcome.set_result(step.work(*step.args))
            except TooSlow:
                raise
            except GreenroomError as error:  # The transaction may catch it.
                step.outcome.set_exception(error)
