"""Slow work in a thread of its own, which ends when nobody waits for it any more.

Python cannot stop a thread from outside, so the work calls `end_if_stopped` as it goes.
Use this where the time depends on what someone sent. `asyncio.to_thread` is for short file
operations, as its few threads are shared by all callers.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from greenroom.errors import GreenroomError

T = TypeVar("T")
TURN_S = 0.02  # of processor time


class TooSlow(GreenroomError):
    """The work has used up its processor time."""

    def __init__(self) -> None:
        super().__init__("this takes too long to work out. Split it into smaller, simpler steps.")


@dataclass(slots=True)
class _Work:
    cpu_s: float
    wanted: bool = True
    turn_began: float = 0  # in its processor time. The first needs no waiting.
    next_look: float = 0  # by the clock, which is far cheaper to read


class _Turns:
    """Has long work run one thread at a time, as each competes with the event loop.

    A turn is a stretch of the clock, not a lock, so a thread that blocks holds up no other.
    """

    def __init__(self) -> None:
        self._booking = threading.Lock()
        self._free_at = 0.0

    def wait(self, turn_s: float) -> None:
        with self._booking:
            wait_s = max(self._free_at - time.monotonic(), 0)
            self._free_at = time.monotonic() + wait_s + turn_s
        time.sleep(wait_s)


class _Current(threading.local):
    work: _Work | None = None


_current = _Current()
_turns = _Turns()


async def in_thread(work: Callable[..., T], *args: Any, cpu_s: float = math.inf) -> T:
    """Calls a function off the event loop. It takes no shared thread, and delays no exit."""
    state = _Work(cpu_s)

    def run() -> T:
        _current.work = state
        return work(*args)

    try:
        return await asyncio.wrap_future(start_thread(run))
    finally:
        state.wanted = False


def end_if_stopped() -> None:
    """Ends the work of `in_thread` if it was cancelled or is past `cpu_s`. Elsewhere, nothing.

    This is also where long work waits for its next turn.
    """
    if state := _current.work:
        if not state.wanted:
            raise asyncio.CancelledError
        if (now := time.monotonic()) < state.next_look:
            return
        state.next_look = now + TURN_S / 4
        if (used := time.thread_time()) > state.cpu_s:
            raise TooSlow
        if (turn_s := used - state.turn_began) > TURN_S:  # The next is likely to be as long.
            state.turn_began = used
            _turns.wait(turn_s)


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Starts a thread for which the process does not wait when it exits."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
