"""Keeps work that is more than a query out of transactions, whose threads all callers share.

A transaction that meets such work notes it, and is taken back. The work is done in a thread, and
the transaction runs again and finds the result.
"""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from greenroom.errors import GreenroomError
from greenroom.platform.errors import TooLarge
from greenroom.threads import TooSlow, in_thread

CPU_S = 60.0  # for all the slow work that one run of a transaction has met
_MOST_RUNS = 8  # One that others keep overtaking then does the rest itself.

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
        self._met = self._runs = 0

    def result(self, work: Callable[..., Any], args: tuple[Any, ...], meanwhile: Any) -> Any:
        """Returns what the same call gave after the last run, or else notes it."""
        if not 0 < self._runs < _MOST_RUNS:
            return work(*args)
        at, self._met = self._met, self._met + 1
        if at == len(self._steps) or self._steps[at].call != (work, args):
            self._steps[at : at + 1] = [_Step((work, args))]
        if (outcome := self._steps[at].outcome).done():
            return outcome.result()
        if meanwhile is None:
            raise Unfinished
        return meanwhile

    def begin(self) -> None:
        self._met, self._runs = 0, self._runs + 1

    def require_finished(self) -> None:
        if self._left():
            raise Unfinished

    async def finish(self, caller: Hashable) -> None:
        """Does what was noted. A caller's work waits for that caller's alone."""
        async with _turns.setdefault(caller, asyncio.Lock()):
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
