"""Sees to it that a command's process ends, whatever a thread or a pipe is doing."""

import asyncio
import atexit
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from greenroom.threads import start_thread

T = TypeVar("T")
THREADS_S = 3  # for a thread that is left over, as one that is writing a file
READER_S = 5  # for whoever reads the output
CLEAN_UP_S = 60
_LONGEST_S = 10**8  # that every system's timer takes
_cut_short: list[int] = []  # the exit status, once some output has been dropped


def run(main: Coroutine[Any, Any, T]) -> T:
    """Does what `asyncio.run` does, but does not wait long for threads."""
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(_Threads())
        result = runner.run(main)
    if _cut_short:
        sys.exit(_cut_short[0])
    return result


class _Threads(ThreadPoolExecutor):
    """Gives each call a thread. Those of a real pool would have to end before the process can."""

    def __init__(self) -> None:
        super().__init__()
        self._running: set[Future[Any]] = set()

    def submit(self, work: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        self._running.add(future := start_thread(partial(work, *args, **options)))
        future.add_done_callback(self._running.discard)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        futures.wait(self._running.copy(), THREADS_S if wait else 0)


def on_signals(stop: Callable[[], object]) -> None:
    """Calls `stop` in the loop at Ctrl-C, SIGTERM or a hang-up, and makes sure of the exit."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            asyncio.get_running_loop().add_signal_handler(number, stop)
            # The loop still hears of it. This also runs while the loop is held up.
            signal.signal(number, lambda *_: exit_soon_after(0, 130))


def exit_soon_after(seconds: float, status: int) -> None:
    """Makes sure of an exit that is due then. An earlier one that was asked for stands.

    Output that nobody reads is dropped after `READER_S`, and the process ends after `CLEAN_UP_S`.
    """
    end = time.monotonic() + seconds + CLEAN_UP_S

    def look(*_: object) -> None:
        outputs = {stream.fileno() for stream in (sys.stdout, sys.stderr) if stream}
        for output in outputs.difference(select.select([], outputs, [], 0)[1]):
            _cut_short.append(status)
            with open(os.devnull, "w") as nowhere:  # The write that waits is made again, to here.
                os.dup2(nowhere.fileno(), output)
        if time.monotonic() >= end:
            _exit_now(status)

    delay_s = seconds + READER_S
    if delay_s < _LONGEST_S and not 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= delay_s:
        signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, delay_s, READER_S)
        atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)


def _exit_now(status: int) -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    with suppress(OSError):
        os.write(2, f"Stopped: the clean-up did not end within {CLEAN_UP_S} s.\n".encode())
    os._exit(status)
