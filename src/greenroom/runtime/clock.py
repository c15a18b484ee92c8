import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Time that stands still while an agent, or one below it, waits for a person."""

    def __init__(self, parent: "Clock | None" = None) -> None:
        self._parent = parent
        self._pauses = 0
        self._paused_at = 0.0
        self._lost = 0.0

    def now(self) -> float:
        return (self._paused_at if self._pauses else time.monotonic()) - self._lost

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._shift(+1, time.monotonic())
        try:
            yield
        finally:
            self._shift(-1, time.monotonic())

    def _shift(self, step: int, moment: float) -> None:
        if not self._pauses:
            self._paused_at = moment
        self._pauses += step
        if not self._pauses:
            self._lost += moment - self._paused_at
        if self._parent:
            self._parent._shift(step, moment)
