import asyncio
import threading
from types import SimpleNamespace

import pytest

from greenroom import threads
from greenroom.threads import TooSlow, end_if_stopped, in_thread
from tests.support.command import until


def spin(started, ended):
    started.set()
    try:
        while True:
            end_if_stopped()
    finally:
        ended.set()


async def test_cancelling_ends_the_thread():
    started, ended = threading.Event(), threading.Event()
    task = asyncio.create_task(in_thread(spin, started, ended))
    await until(started.is_set)
    assert not ended.is_set()
    task.cancel()
    await until(ended.is_set)


async def test_work_ends_when_its_time_is_used_up():
    with pytest.raises(TooSlow):
        await in_thread(spin, threading.Event(), threading.Event(), cpu_s=0.01)


def test_turns_follow_one_another_and_a_lone_thread_never_waits(monkeypatch):
    clock, waits = SimpleNamespace(now=100), []
    monkeypatch.setattr(
        threads, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=waits.append)
    )
    turns = threads._Turns()
    for turn_s in (1, 2, 1):
        turns.wait(turn_s)
    clock.now += 4
    turns.wait(1)
    assert waits == [0, 1, 3, 0]


async def test_only_long_work_takes_turns(monkeypatch):
    taken = []
    monkeypatch.setattr(threads._turns, "wait", taken.append)
    await in_thread(end_if_stopped)
    assert taken == []
    with pytest.raises(TooSlow):
        await in_thread(spin, threading.Event(), threading.Event(), cpu_s=5 * threads.TURN_S)
    assert taken and min(taken) > threads.TURN_S
