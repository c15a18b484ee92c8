"""Real processes under a cap on memory and time, and a second caller who must not be held up.

Time is the process's CPU time, so a busy machine changes no verdict.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.support.command import Finished

MB = 2**20
HANG_S = 150  # only ends a test that would hang


@dataclass
class Cost:
    cpu_s: float = 0
    memory_mb: float = 0  # added to what the process had
    held_up_s: float = 0  # the most CPU time that passed while the other caller waited


def cpu_s(process):
    """With that of its children, ended or not."""
    return _total(process, lambda each: sum(each.cpu_times()[:4]))


def memory_mb(process):
    def own(each):
        # Until it starts its program, a child shows its parent's memory as its own.
        forked = each != process and each.cmdline() == process.cmdline()
        return 0 if forked else each.memory_info().rss

    return _total(process, own) / MB


def _total(process, measure):
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += measure(each)
    return total


@contextmanager
def capped(pid, *, max_cpu_s, max_memory_mb):
    """Kills the process, and fails, if it adds more memory or spends more time than that."""
    process, cost, done = psutil.Process(pid), Cost(), threading.Event()
    cpu_before, memory_before = cpu_s(process), memory_mb(process)

    def within():
        return cost.cpu_s <= max_cpu_s and cost.memory_mb <= max_memory_mb

    def watch():
        while within() and not done.wait(0.02):
            cost.cpu_s = max(cost.cpu_s, cpu_s(process) - cpu_before)
            cost.memory_mb = max(cost.memory_mb, memory_mb(process) - memory_before)
        if not within():
            with suppress(psutil.Error):
                process.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield cost
    finally:
        done.set()
        watcher.join()
        print(cost)
        assert within(), f"{cost} is past the cap of {max_cpu_s} s and {max_memory_mb} MB"


@contextmanager
def while_serving(server, *, max_cpu_s=10, max_memory_mb=300, max_held_up_s=1, writing=False):
    """Caps a server, while another caller has turns with the agent `bystander` and reads it.

    With `writing`, that caller also makes changes, which take turns with all others.
    """
    process, done = psutil.Process(server.process.pid), threading.Event()

    def own_cpu_s():
        return sum(process.cpu_times()[:2])

    requests = [lambda: server.chat("bystander", "Hi"), lambda: server.get("/agents")]
    if writing:  # It lists no agents, since these tests store large ones.
        requests[1:] = [
            lambda: server.get("/agents/bystander"),
            lambda: server.put("/secrets", {"name": "bystander", "value": "x" * 32}),
        ]

    def call(cost):
        while True:
            for request in requests:
                before = own_cpu_s()
                request()
                cost.held_up_s = max(cost.held_up_s, own_cpu_s() - before)
            if done.wait(0.1):
                return

    with (
        capped(process.pid, max_cpu_s=max_cpu_s, max_memory_mb=max_memory_mb) as cost,
        ThreadPoolExecutor(1) as pool,
    ):
        calling = pool.submit(call, cost)
        try:
            yield cost
        finally:
            done.set()
        calling.result()
    assert cost.held_up_s <= max_held_up_s, f"Another caller was held up: {cost}"


def run_capped(greenroom, *args, status=0, max_cpu_s=15, max_memory_mb=500, **options):
    """Runs the command to its end under the caps, which here include its start."""
    with greenroom.start(*args, **options) as process:
        try:
            with capped(process.pid, max_cpu_s=max_cpu_s, max_memory_mb=max_memory_mb):
                stdout, stderr = process.communicate(timeout=HANG_S)
        finally:
            process.kill()
    assert "Traceback (most recent call last)" not in stderr, stderr
    assert process.returncode == status, f"exit {process.returncode}\n{stdout}{stderr}"
    return Finished(process.returncode, stdout, stderr)
