"""What must hold of a job that was struck. The checks compare its trail with an undisturbed one."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from greenroom.runtime.toolbox import INTERRUPTED
from tests.faults import checks
from tests.faults.fixer import STEPS, Trail
from tests.faults.job_faults import Cost

CHECKS = {}
check = partial(checks.check, among=CHECKS)


@dataclass
class Evidence:
    trail: Trail
    calm: Trail  # of a job that met no fault
    cost: Cost
    logs: str
    sent_late: int = 0  # requests and connections of a worker that no longer had the job


def _set(**fields):
    return lambda e: vars(e.trail).update(fields)


def _report(**fields):
    return lambda e: e.trail.job.update(fields)


def _events(e, kind):
    return [event for event in e.trail.log if event["type"] == kind]


@check(_report(status="failed"), _report(result="It is under way."), _report(approvals=[{}]))
def it_ends_as_it_would_have(e):
    for key in ("status", "result", "error", "approvals"):
        if e.trail.job[key] != e.calm.job[key]:
            yield key, e.trail.job[key]


@check(
    _set(tree="forged"),
    _report(files_changed=["app.py"]),
    lambda e: e.trail.job.update(diff=e.trail.job["diff"].replace("+second\n", "")),
)
def its_files_are_whole(e):
    if e.trail.tree != e.calm.tree:
        yield f"the branch has the tree {e.trail.tree!r}"
    for key in ("files_changed", "diff", "commit"):
        if e.trail.job[key] != e.calm.job[key]:
            yield key, e.trail.job[key][-600:]


@check(_set(pushes=2), _set(commits=2), _report(branch=None))
def it_pushes_once(e):
    trail = e.trail
    if (trail.pushes, trail.commits, trail.job["branch"]) != (1, 1, f"greenroom/{trail.job['id']}"):
        yield f"{trail.pushes} pushes of {trail.commits} commits to {trail.job['branch']}"


@check(
    lambda e: e.trail.asked.update(["edit"]),
    lambda e: e.trail.runs.update([("edit", 0)]),
    lambda e: e.trail.runs.update([("edit", 1)]),
    lambda e: e.trail.log.append(_events(e, "tool_finished")[0]),
)
def no_finished_call_is_repeated(e):
    trail, cost = e.trail, e.cost
    retried = ["build"] * (cost.interrupted == "build")  # by the model, as a call of its own
    if trail.asked != Counter([*STEPS, *retried, *filter(None, [cost.asked_again])]):
        yield f"the model was asked for {dict(trail.asked)}"
    yield from (f"{call} ran {times} times" for call, times in trail.runs.items() if times > 1)
    calls = Counter(step for step, _ in trail.runs)
    if calls["edit"] != 1 or not 1 <= calls["build"] <= 1 + len(retried):
        yield f"the commands that ran are {dict(calls)}"
    ended = Counter(
        (each.get("task"), each["result"]["call_id"]) for each in _events(e, "tool_finished")
    )
    yield from (f"{call} has {count} results" for call, count in ended.items() if count > 1)


@check(
    lambda e: e.trail.results.append(("note", INTERRUPTED)),
    lambda e: e.trail.results.append(("note", "Error: forged")),
    lambda e: setattr(e, "cost", Cost(interrupted="note")),
)
def only_a_call_under_way_is_interrupted(e):
    failed = [(step, told) for step, told in e.trail.results if told.startswith("Error")]
    if failed != [(step, INTERRUPTED) for step in filter(None, [e.cost.interrupted])]:
        yield failed


@check(
    lambda e: e.trail.refunds.append(True),
    _set(refunds=[False]),
    lambda e: e.trail.log.append(_events(e, "approval_asked")[0]),
)
def a_post_is_sent_at_most_once_and_only_when_allowed(e):
    if e.trail.refunds != [True] * e.cost.refunds:
        yield f"the shop got {e.trail.refunds}"
    if len(_events(e, "approval_asked")) != 1:
        yield "the person was not asked exactly once"


@check(lambda e: setattr(e, "sent_late", 1))
def a_worker_that_lost_the_job_sends_nothing(e):
    if e.sent_late:
        yield e.sent_late


@check(lambda e: setattr(e, "logs", "Traceback"))
def no_log_has_a_traceback(e):
    if "Traceback" in e.logs:
        yield e.logs[e.logs.index("Traceback") :][:6000]
