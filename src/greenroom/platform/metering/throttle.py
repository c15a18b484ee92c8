"""Holds callers to a pace in this process's memory, where a flood must cost no query."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

MOST_CALLERS = 20_000  # Any more share one allowance, so a flood of names frees nobody.


class Pace(NamedTuple):
    burst: int  # how many may come at once
    every_s: float  # after which one more may


class Throttle:
    """Keeps a token bucket for each caller, as the time at which it will be full again."""

    def __init__(self) -> None:
        self._full_at = OrderedDict[Hashable, float]()

    def take(self, who: Hashable, pace: Pace) -> float:
        """Takes a turn and returns 0, or returns the seconds until there is one."""
        now = time.monotonic()
        if who not in self._full_at and len(self._full_at) >= MOST_CALLERS:
            if self._full_at[oldest := next(iter(self._full_at))] > now:
                self._full_at.move_to_end(oldest)
                who = pace
            else:
                del self._full_at[oldest]
        owed_s = max(0, self._full_at.get(who, now) - now)
        if (wait_s := owed_s - (pace.burst - 1) * pace.every_s) > 0:
            return wait_s
        self._full_at[who] = now + owed_s + pace.every_s
        return 0

    def give_back(self, who: Hashable, pace: Pace) -> None:
        """Returns a turn that was taken."""
        if (holder := who if who in self._full_at else pace) in self._full_at:
            self._full_at[holder] -= pace.every_s
