"""The points at which a job's worker is struck, each with what that may cost the job."""

import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tests.faults.cluster import eventually
from tests.faults.fixer import DELEGATED, STEPS
from tests.faults.holds import holding_record


@dataclass(frozen=True)
class Cost:
    """Anything else that differs from an undisturbed job is a fault."""

    asked_again: str = ""  # the step whose answer was not stored
    interrupted: str = ""  # the step whose call was under way
    refunds: int = 1


@dataclass(frozen=True)
class Point:
    name: str
    hold: Callable  # given the scene, a context that gives a function to wait for the worker
    cost: Cost = Cost()
    approved: bool = False  # whether it comes after the approval


def _record(kind, step, stored):
    # An answer is stored before its usage, and a call's records after it.
    answers = STEPS.index(step) + (kind != "message")
    return lambda scene: holding_record(scene.cluster, kind, answers, stored=stored)


def stored(kind, step):
    """The step's record is in the log, and the worker has not yet heard so."""
    return _record(kind, step, True)


def unstored(kind, step):
    """All that comes before the step's record has happened, and the record is lost."""
    return _record(kind, step, False)


def at(who, step):
    return lambda scene: scene.fixer.holding(who, step)


def relayed(marker, after_bytes=0):
    return lambda scene: scene.relay.holding(marker, after_bytes)


_BUILD, _REFUND = Cost(interrupted="build"), Cost(interrupted="refund")
_NOT_SENT = Cost(interrupted="refund", refunds=0)

KILLS = [
    Point("In a fetch", relayed(b"command=ls-refs")),
    Point("Before a model call", stored("tool_finished", "edit")),
    Point("In a model call", at("model", "build"), Cost(asked_again="build")),
    Point("After a model call", stored("message", "refund")),
    Point("After the last model call", stored("message", "answer"), approved=True),
    Point("Before a command", stored("tool_allowed", "build"), _BUILD),
    Point("In a command", at("shop", "build"), _BUILD),
    Point("After a command, before its save", unstored("save", "build"), _BUILD),
    Point("After a command and its save", stored("save", "build"), _BUILD),
    Point("After a command and its result", stored("tool_finished", "build")),
    Point("As it begins to wait", unstored("report", "refund")),
    Point("Before a POST", unstored("tool_allowed", "refund"), approved=True),
    Point("Just before a POST", stored("tool_allowed", "refund"), _NOT_SENT, True),
    Point("In a POST", at("shop", "refund"), _REFUND, True),
    Point("After a POST, before its result", unstored("tool_finished", "refund"), _REFUND, True),
    Point("After a POST and its result", stored("tool_finished", "refund"), approved=True),
    Point("Before a push", relayed(b"service=git-receive-pack"), approved=True),
    Point("In a push", relayed(b"PACK\0\0\0\2", 300_000), approved=True),
    Point("After a push", relayed(b"unpack ok"), approved=True),
    Point("After a push and its record", unstored("report", "answer"), approved=True),
    Point(f"{DELEGATED}, in its command", at("shop", "build"), _BUILD),
]
FREEZES = [
    Point("Frozen in a model call", at("model", "build"), Cost(asked_again="build")),
    Point("Frozen just before a command", stored("tool_allowed", "build"), _BUILD),
    Point("Frozen just before a POST", stored("tool_allowed", "refund"), _NOT_SENT, True),
    Point("Frozen just before a push", stored("save", "answer"), approved=True),
]


def run(scene, point, strike):
    """Takes a job to the point, strikes its worker, and has another end it. Returns its id."""
    cluster, fixer, api = scene.cluster, scene.fixer, scene.api
    with point.hold(scene) as reached:
        id = fixer.submit(api, point.name)
        if point.approved:
            fixer.allow(api, id)
        reached()
        if point.name.startswith(DELEGATED):  # so that only the subagent is at work
            eventually(lambda: "It is under way." in str(api.get(f"/jobs/{id}/log")))
        strike(cluster, *cluster.workers)
    cluster.replenish()
    if not point.approved:
        fixer.allow(api, id)
    fixer.stopped(api, id)
    return id


def kill(scene, point):
    left = []

    def strike(cluster, worker):
        left.extend(psutil.Process(worker.pid).children(recursive=True))
        cluster.kill(worker)

    id = run(scene, point, strike)
    eventually(lambda: not any(map(_is_alive, left)))  # Its sandbox and its git end too.
    return id


def freeze(scene, point):
    """The worker wakes when the job has ended, and has the time to do all that it still would."""
    cluster = scene.cluster
    [worker] = cluster.workers

    def strike(cluster, worker):
        worker.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        cluster.workers.remove(worker)

    id = run(scene, point, strike)
    before = scene.traffic()
    worker.send_signal(signal.SIGCONT)
    eventually(lambda: cluster.has_lost_its_lease(worker))
    worker.terminate()
    assert worker.wait() == 0
    return id, scene.traffic() - before


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
