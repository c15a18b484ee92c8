"""One `greenroom serve` on SQLite, killed with work in every state."""

import threading

import pytest

from tests.faults.cluster import eventually
from tests.support.model_server import Call, Turn
from tests.support.replicas import replica
from tests.support.work import MAIN, echo_cases, ended

pytestmark = [pytest.mark.faults, pytest.mark.timeout(600)]

FLAGS = ("--work-at-once", 1, "--lease", 3600)


def test_kill_9_resumes_runs_and_keeps_what_an_unfinished_trial_spent(greenroom, model_server):
    released = threading.Event()

    def answer(seen):
        if seen.last == "slow":
            return Turn(calls=[Call("calculator", {"expression": "1 + 1"})])
        return Turn(seen.user_texts[0], hold=released if seen.results else None)

    model_server.respond(answer)
    with replica(greenroom, *FLAGS) as first:
        first.connect(model_server)
        tools = [{"type": "builtin", "name": "calculator"}]
        first.agent("a", llm=MAIN, tools=tools, tests=echo_cases("quick", "slow"))
        first.staged("coder", harness={"id": "codex"})
        running, queued = (first.post("/agents/a/test?wait=false", status=202) for _ in range(2))
        eventually(lambda: any(seen.results for seen in model_server.requests))
        eventually(lambda: first.get(f"/tests/{running['id']}")["results"])
        eventually(lambda: any(run["status"] == "unfinished" for run in first.get("/runs")))
        job = first.post("/agents/coder/job", {"task": "Go.", "wait": False})
        version = first.patch("/agents/a", {"instructions": "The last write."})["version"]
        first.process.kill()
    released.set()
    with replica(greenroom, *FLAGS) as second:
        assert second.get("/agents/a")["version"] == version
        statuses = [ended(second, work)["status"] for work in (running, queued, job)]
        assert statuses == ["passed", "passed", "passed"]
        assert sum(seen.last == "quick" for seen in model_server.requests) == 2  # once in each run
        trials = sorted((run["status"], run["tokens_in"]) for run in second.get("/runs?agent=a"))
        assert trials == [*[("done", 10)] * 2, *[("done", 20)] * 2, ("unfinished", 10)]
        assert "Traceback" not in second.stderr, second.stderr
