import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Seat:
    """A task's place among those that may run at once."""

    def __init__(self, seats: asyncio.Semaphore) -> None:
        self._seats = seats
        self._held = False
        self._waits = 0

    async def take(self) -> None:
        await self._seats.acquire()
        if self._held or self._waits:  # Another of the task's calls got here first, or now waits.
            self._seats.release()
        else:
            self._held = True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._seats.release()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        self._waits += 1
        self.leave()
        try:
            yield
        finally:
            self._waits -= 1
        if not self._waits:
            await self.take()
