"""The job that the faults strike: it edits a repository, builds, makes a refund and pushes."""

import asyncio
import json
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace

from greenroom.runtime.toolbox import INTERRUPTED
from tests.faults.cluster import eventually
from tests.faults.holds import Hold
from tests.support.jobs import answer
from tests.support.model_server import Call, Turn
from tests.support.work import MAIN, echo_cases

STEPS = ("edit", "build", "refund", "note", "answer")  # one for each answer of the model
FILES = {
    "app.py": "print(1)\n",
    "old.txt": "Old.\n",
    "build.log": "start\n",
    ".gitignore": "*.tmp\n",
}
DELEGATED = "With a subagent"

# The picture is large enough for a save of several records, and a push of many packets.
_EDIT = """
echo 'print(2)' >>app.py && chmod +x app.py && rm old.txt && ln -s app.py main.py && mkdir art &&
python3 -c 'import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes(600_000))' \
>art/picture.bin && {ping}
"""
# Half of it, or twice the whole, would show in the file. So would the loss of what setup made.
_BUILD = "grep -q first build.log || (echo first >>build.log; {ping}; cat made.tmp >>build.log)"
_PING = """python3 -c 'import urllib.request as r; r.urlopen("{url}", b\"\"\"{body}\"\"\")'"""


@dataclass
class Trail:
    """What one job left with the model, the shop, Gitea and the server."""

    job: dict
    log: list  # its events
    asked: Counter  # of the model, by step
    results: list  # as the model last saw them: each step, and what it was told
    runs: Counter  # of commands, by step and the number of the call
    refunds: list  # for each that the shop got, whether it had been allowed by then
    pushes: int
    tree: str
    commits: int


class Fixer:
    """Plays the model and the shop. Each job is known by its task."""

    def __init__(self, model_server, shop, gitea, relay):
        self._model, self._shop, self._relay = model_server, shop, relay
        self.remote = gitea.create(FILES)
        self.start = self.remote.branches()["main"]
        self.flags = ("--allow-host", shop.host, "--allow-host", relay.host)
        self._allowed, self._refunds, self._holds = set(), [], {}
        shop.routes |= dict.fromkeys(("/refund", "/ran"), self._serve)
        model_server.respond(self._respond)

    def spec(self, instructions):
        remote = self.remote
        url = remote.url.replace(remote.gitea.host, self._relay.host)
        sandbox = {"repos": [url], "credential": "secret://forge", "push": True}
        order = {"type": "object", "properties": {"task": {"type": "string"}}}
        refund = {"type": "http", "name": "refund", "description": "Refunds.", "parameters": order}
        return {
            "llm": MAIN,
            "instructions": instructions,
            "sandbox": sandbox | {"network": [self._shop.host], "setup": "echo second >made.tmp"},
            "tools": [refund | {"method": "POST", "url": f"{self._shop.url}/refund"}],
            "permissions": {"ask": ["refund"]},
            "tests": echo_cases("Hello"),
        }

    def ship(self, api):
        api.connect(self._model)
        token = self.remote.gitea.token
        api.put("/secrets", {"name": "forge", "value": token, "hosts": ["127.0.0.1"]})
        api.agent("fixer", **self.spec("The first release."))
        api.post("/agents/fixer/ship")

    def submit(self, api, task):
        return api.post("/agents/fixer/job", {"task": task, "env": "prod", "wait": False})["id"]

    def stopped(self, api, id):
        """The job, once it waits or has ended."""

        def look():
            time.sleep(0.1)  # Each look reads the job's whole log.
            return (job := api.get(f"/jobs/{id}"))["status"] not in ("queued", "running") and job

        return eventually(look)

    def allow(self, api, id):
        """Waits for the job's approval, and gives it."""
        job = self.stopped(api, id)
        assert job["status"] == "waiting", job["error"]
        self._allowed.add(job["task"])
        answer(api, *job["approvals"])

    @contextmanager
    def holding(self, who, step):
        """Has the `model` stop in the middle of a step's answer, or the `shop` before its own."""
        self._holds = {(who, step): (hold := Hold())}
        try:
            yield hold.wait
        finally:
            hold.released.set()

    def requests(self, task):
        return [seen for seen in self._model.requests if _task_of(seen) == task]

    def trail(self, api, id):
        job, remote = api.get(f"/jobs/{id}"), self.remote
        task, branch = job["task"], f"greenroom/{id}"
        requests = [seen for seen in self.requests(task) if not _delegates(seen)]
        pings = (json.loads(body) for body in self._shop.bodies)
        pushed = branch in remote.branches()
        return Trail(
            job,
            log=[entry["event"] for entry in api.get(f"/jobs/{id}/log")],
            asked=Counter(_steps(seen)[-1] for seen in requests),
            results=list(zip(_steps(requests[-1]), requests[-1].results, strict=False)),
            runs=Counter(
                (p["step"], p["call"]) for p in pings if p["task"] == task and "call" in p
            ),
            refunds=[allowed for whose, allowed in self._refunds if whose == task],
            pushes=self._relay.times_said(f"ok refs/heads/{branch}"),
            tree=remote.served("rev-parse", f"{branch}^{{tree}}") if pushed else "",
            commits=int(remote.served("rev-list", "--count", f"{self.start}..{branch}"))
            if pushed
            else 0,
        )

    async def _serve(self, request):
        sent = await request.json()
        if request.path == "/refund":
            self._refunds.append((sent["task"], sent["task"] in self._allowed))
        hold = self._holds.get(("shop", sent.get("step", "refund")))
        if hold and hold.take():
            while not hold.released.is_set():
                await asyncio.sleep(0.02)
        return "Refunded."

    def _respond(self, seen):
        task = _task_of(seen)
        if task == "Hello":
            return Turn(task)
        if _delegates(seen):
            if not seen.results:
                return Turn(calls=[Call("Task", {"prompt": f"Do this: {task}"})])
            return Turn("All is done." if "All is done." in seen.last else "It is under way.")
        step = _steps(seen)[-1]
        body = json.dumps({"task": task, "step": step, "call": seen.turn})
        ping = _PING.format(url=f"{self._shop.url}/ran", body=body)
        call = {
            "edit": Call("Bash", {"command": _EDIT.format(ping=ping).strip()}),
            "build": Call("Bash", {"command": _BUILD.format(ping=ping)}),
            "refund": Call("refund", {"task": task}),
            "note": Call("WriteFile", {"path": "docs/note.md", "content": "Refunded.\n"}),
        }.get(step)
        turn = Turn("On to the next step.", [call]) if call else Turn("All is done.")
        hold = self._holds.get(("model", step))
        if hold and hold.take():
            gate = threading.Semaphore(2)
            threading.Thread(target=lambda: hold.released.wait() and gate.release(99)).start()
            return replace(turn, gate=gate)
        return turn


def _task_of(seen):
    return seen.user_texts[0].removeprefix("Do this: ")


def _delegates(seen):
    return seen.user_texts[0].startswith(DELEGATED)


def _steps(seen):
    """The step of each result, and then the next. Only a build is safe to try again."""
    steps, at = [], 0
    for result in seen.results:
        steps.append(STEPS[at])
        at += not (STEPS[at] == "build" and result == INTERRUPTED)
    return [*steps, STEPS[at]]
