import asyncio
import threading

import pytest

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
