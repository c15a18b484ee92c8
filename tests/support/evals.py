"""The statistics-bug project, and a way to run one case on the scripted model."""

import json
import shutil

from greenroom.evals.case import CaseRun
from greenroom.evals.context import TrialContext
from greenroom.evals.selection import cases_of
from greenroom.evals.trial import CaseRunner
from greenroom.runtime.served.runner import Runner
from tests.support.model_turns import call, say
from tests.support.parts import need
from tests.support.served import FakeHost, bundle_of

BUGGY = """\
def mean(values):
    return sum(values) / len(values)


def median(values):
    return sorted(values)[len(values) // 2]
"""
FIXED = BUGGY.replace(
    "sorted(values)[len(values) // 2]",
    "mean(sorted(values)[(len(values) - 1) // 2 : len(values) // 2 + 1])",
)
TESTS = """\
import unittest

import calc


class Statistics(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(calc.mean([1, 2, 6]), 3)

    def test_median(self):
        self.assertEqual(calc.median([4, 1, 3, 2]), 2.5)


if __name__ == "__main__":
    unittest.main()
"""


def statistics_case(**workspace):
    return {
        "name": "fixes the statistics bug",
        "input": "The tests of calc.py fail. Fix calc.py and run the tests.",
        "workspace": {
            "files": {"calc.py": BUGGY, "test_calc.py": TESTS},
            "check": "python3 -m unittest",
            "protected": ["test_calc.py"],
            **workspace,
        },
    }


def need_sandbox():
    need("bubblewrap", shutil.which("bwrap"))


def write(path, content):
    return call("write_file", path=path, content=content)


def shell(command):
    return call("run_command", command=command)


def verdict(passed, reason="It meets the rubric."):
    return say(json.dumps({"reason": reason, "pass": passed}))


async def run_case(bundle, env, case, context, author=None):
    """One case by itself, a trial at a time."""
    run = CaseRun(CaseRunner(bundle, env, case, context, author=author))
    for number in run.missing():
        run.trials[number] = await run.try_once(number)
    return run.result()


async def result_of(server, case, *turns, spec=None, wire="chat", **catalog):
    """Runs the case once the turns are scripted. With no server, on the mock."""
    connection = server and server.connection(wire, price_in_per_mtok=1, price_out_per_mtok=2)
    bundle = bundle_of({**(spec or {}), "tests": [case]}, connection=connection, **catalog)
    if server:
        server.script(*turns)
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        return await run_case(bundle, "stage", cases_of(bundle.spec)[0], TrialContext(runner))
