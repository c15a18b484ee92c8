"""The CPU of a served turn and of a one-shot run, against the last release in the same run."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench_one_shot import project, read_then_answer
from benchmarks.gateway_rig import own_model, serve, spec
from benchmarks.measure import clean_folder, cost_of, report
from tests.support.model_server import ModelServer

ROOT = Path(__file__).resolve().parents[1]
RELEASE, COMMIT = "0.1.0", "2b8d7e5"


def sources(folder):
    """The variables that run the release, and this tree. Both use the same libraries."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    trees = [folder / "src", ROOT / "src"]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *trees], check=True)
    return [{"PYTHONPATH": str(tree)} for tree in trees]


def compare(what, jobs, rounds):
    """Takes ratios within a round of old, new, new and old, as a shared machine's speed drifts."""
    taken = ([job() for job in jobs] for _ in range(rounds))
    figures = [((a + d) / 2, (b + c) / 2) for a, b, c, d in taken]
    then, now = map(median, zip(*figures, strict=True))
    ratio = median(now / then for then, now in figures)
    report(f"{what}, against {RELEASE}", ratio, 1.1, detail=f"{now:.2f} ms against {then:.2f} ms")


def served_turn(folder, trees):
    with own_model() as model, ExitStack() as stack:
        jobs = []
        for number, env in enumerate(trees):
            server = stack.enter_context(serve(folder / f"data-{number}", **env))
            server.connect_to(model["quick"])
            server.staged("bench", **spec())
            (target := server.target("bench")).send(50, 10)
            jobs.append(partial(target.cpu_ms_per_turn, 300, 16))
        compare("A served turn", jobs, rounds=31)


def one_shot(folder, trees):
    def run(env):
        os.environ.update(env)
        return cost_of("greenroom", "code", "-p", "read it", cwd=root).cpu_s * 1000

    with ModelServer() as server:
        os.environ.update(server.env())
        server.respond(read_then_answer)
        root = project(folder / "project", 1)
        compare(
            "A one-shot run with one tool call", [partial(run, env) for env in trees], rounds=15
        )


def main():
    with clean_folder() as folder:
        old, new = sources(folder)
        trees = [old, new, new, old]
        served_turn(folder, trees)
        one_shot(folder, trees)


if __name__ == "__main__":
    main()
