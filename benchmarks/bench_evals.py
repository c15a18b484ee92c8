"""What a code evaluation adds to its commands, and what a case costs in a large suite.

python -m benchmarks.bench_evals [CASES]   # 10,000 unless told
"""

import asyncio
import os
import re
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import psutil

from benchmarks.gateway_rig import serve
from benchmarks.measure import clean_folder, cost_of, least, report
from greenroom.evals.context import TrialContext
from greenroom.runtime.served.runner import Runner
from tests.support.evals import FIXED, TESTS, run_case, statistics_case, write
from tests.support.model_server import ModelServer, call, say
from tests.support.served import FakeHost, bundle_of

STEPS = [call("list_files"), call("read_file", path="calc.py"), write("calc.py", FIXED), say("Ok")]
FEW = 100
# A process inherits its parent's peak memory, so the command gets a small parent.
MEASURED = """
import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


async def beyond_the_model(bundle, runner):
    model_s = []

    def listen(event):
        if event.type == "usage":
            model_s.append(event.duration_s)

    services = TrialContext(runner, meter=lambda *_: nullcontext(listen))
    started = time.monotonic()
    result = await run_case(bundle, "stage", bundle.spec.cases[0], services)
    wall_s = time.monotonic() - started
    assert result.passed, result.detail
    return wall_s - sum(model_s)


def code_evaluation():
    with clean_folder() as folder, ModelServer() as server, asyncio.Runner() as loop:
        (folder / "calc.py").write_text(FIXED)
        (folder / "test_calc.py").write_text(TESTS)
        server.respond(lambda seen: STEPS[seen.turn])
        bundle = bundle_of({"tests": [statistics_case()]}, connection=server.connection())
        runner = Runner(FakeHost())
        python = sys._base_executable  # the sandbox's own, with no venv to slow its start
        case_s, bare = least(
            lambda: loop.run(beyond_the_model(bundle, runner)),
            lambda: cost_of(python, "-m", "unittest", cwd=folder).wall_s,
            rounds=25,
        )
        loop.run(runner.aclose())
    # Its commands are the two checks. What the sandbox and the reporter add to them is overhead.
    ours = case_s - 2 * bare
    detail = f"{ours * 1e3:.0f} ms against {bare * 1e3:.0f} ms"
    report("a code evaluation's overhead, to a bare unittest run", ours / bare, 2, detail=detail)


def write_suite(folder, size):
    """An agent on the mock, which costs nothing, so that all that is measured is ours."""
    rows = (f"question {number},What is the limit for trip {number}?" for number in range(size))
    (folder / f"suite-{size}.csv").write_text("\n".join(["name,input", *rows]))
    (folder / f"suite-{size}.yaml").write_text(f"tests: [{{file: suite-{size}.csv}}]")
    return f"suite-{size}"


def here(folder, slug):
    """CPU seconds and peak memory of the command, which also writes both kinds of report."""
    argv = ["greenroom", "test", f"{slug}.yaml", "--json", "--junit", "junit.xml"]
    cost = cost_of(sys.executable, "-IS", "-c", MEASURED, *argv, cwd=folder)
    return cost.cpu_s, int((folder / "peak").read_text()) / 1024


def on_server(server, folder, slug):
    """CPU seconds and peak memory of the server, while the command follows its run."""
    cpu = psutil.Process(server.pid).cpu_times
    before = sum(cpu()[:2])
    cost_of("greenroom", "test", slug, cwd=folder)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    return sum(cpu()[:2]) - before, int(peak[1]) / 1024


def compare(where, run, folder, many, rounds):
    """A suite of one case shows what any run costs, which would flatter the large suite."""
    one, few = write_suite(folder, 1), write_suite(folder, FEW)
    run(one)
    figures = [(run(one), run(few)) for _ in range(rounds)]
    one_s, few_s = (min(pair[side][0] for pair in figures) for side in (0, 1))
    few_mb = figures[-1][1][1]
    many_s, many_mb = run(write_suite(folder, many))
    small, large = (few_s - one_s) / (FEW - 1), (many_s - one_s) / (many - 1)
    what = f"{where}, in a suite of {many:,} to one of {FEW}"
    detail = f"{large * 1e3:.2f} ms against {small * 1e3:.2f} ms"
    report(f"a case's CPU {what}", large / small, 1.25, detail=detail)
    detail = f"{many_mb:.0f} MB against {few_mb:.0f} MB"
    report(f"peak memory {what}", many_mb / few_mb, 1.25, detail=detail)


def large_suites(many, rounds):
    with clean_folder() as folder:
        compare("locally", partial(here, folder), folder, many, rounds)
        with serve(folder / "data") as server:
            os.environ.update(server.env)
            applied = set()

            def run(slug):
                if slug not in applied:
                    cost_of("greenroom", "apply", f"{slug}.yaml", cwd=folder)
                    applied.add(slug)
                return on_server(server, folder, slug)

            compare("on the server", run, folder, many, rounds)


if __name__ == "__main__":
    if sys.argv[1:]:
        large_suites(int(sys.argv[1]), rounds=1)
    else:
        code_evaluation()
        large_suites(10_000, rounds=7)
