"""How soon a job reaches its model, what waiting jobs cost, and what a late step costs."""

import asyncio
import json
import queue
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from unittest.mock import patch

from benchmarks.gateway_rig import memory_mb
from benchmarks.measure import clean_folder, cost_of, report
from greenroom.models.messages import AssistantMessage, Text, ToolCall
from greenroom.models.mock import MockModel
from greenroom.models.model import Reply
from greenroom.models.usage import Usage
from greenroom.platform.work.worker import LINGER_S
from tests.support.command import Greenroom, wait_until
from tests.support.gitea import Gitea
from tests.support.jobs import refunder
from tests.support.model_server import ModelServer, Turn, call
from tests.support.platform import PlatformServer
from tests.support.postgres import Postgres
from tests.support.replicas import replica
from tests.support.work import MAIN

FILES = 1000
ROUNDS = 61
WAITING = 10_000
QUEUED = 1000  # of those. The rest are calls that became jobs, which is much quicker.
STEPS = 1000


class Rig:
    """A private repository in Gitea, a model that notes when it is asked, and servers for them."""

    def __init__(self, folder, gitea, model, postgres):
        self.folder, self.gitea, self.model, self.postgres = folder, gitea, model, postgres
        self.greenroom, self._asked = Greenroom(folder), queue.Queue()
        dice = random.Random(1)
        self.remote = gitea.create(
            {
                f"src/part_{n // 50}/file_{n}.py": "".join(
                    f"value_{line} = {dice.random()}\n" for line in range(60)
                )
                for n in range(FILES)
            }
        )
        model.respond(self._answer)

    def stage_fixer(self, api, **spec):
        api.put("/secrets", {"name": "forge", "value": self.gitea.token, "hosts": ["127.0.0.1"]})
        sandbox = {"repos": [self.remote.url], "credential": "secret://forge"}
        api.staged("fixer", sandbox=sandbox, **spec)

    def serve(self, name, url=None, *flags):
        env = {"GREENROOM_DATABASE_URL": url} if url else {}
        flags = ("--data-dir", name, "--allow-host", self.gitea.host, *flags)
        return replica(self.greenroom, *flags, **env)

    @contextmanager
    def worker(self, name, url):
        flags = ("--data-dir", name, "--allow-host", self.gitea.host)
        with self.greenroom.start("worker", *flags, env={"GREENROOM_DATABASE_URL": url}) as process:
            try:
                assert process.stdout.readline(), process.stderr.read()
                yield
            finally:
                process.kill()

    def clone_ms(self):
        url = self.remote.url.replace("//", f"//{self.gitea.owner}:{self.gitea.token}@")
        taken = cost_of("git", "clone", "--quiet", url, self.folder / "clone").wall_s
        shutil.rmtree(self.folder / "clone")
        return taken * 1000

    def first_call_ms(self, api):
        time.sleep(random.uniform(0, 0.2))  # so that it keeps no step with a worker's polls
        started = time.monotonic()
        job = api.post("/agents/fixer/job", {"task": "Look."})
        assert (job["status"], len(job["commit"])) == ("passed", 40), job
        return (self._asked.get() - started) * 1000

    def _answer(self, seen):
        now = time.monotonic()
        self.model.requests.clear()
        if seen.last == "Look.":
            self._asked.put(now)
        return call("refund", amount=5) if seen.last == "Refund." else Turn("Done.")


def medians(*jobs, rounds=ROUNDS):
    """They take turns, in an order that changes, after a round that fills the caches."""
    figures = {job: [] for job in jobs}
    for _ in range(rounds + 1):
        for job in random.sample(jobs, len(jobs)):
            figures[job].append(job())
    return [median(figures[job][1:]) for job in jobs]


def first_call(rig):
    with ExitStack() as stack:
        own, shared = rig.postgres.new_database(), rig.postgres.new_database()
        servers = {
            "on SQLite": stack.enter_context(rig.serve("sqlite")),
            "on PostgreSQL": stack.enter_context(rig.serve("postgres", own)),
            "on a worker of its own": stack.enter_context(
                rig.serve("apart", shared, "--no-worker")
            ),
        }
        stack.enter_context(rig.worker("apart", shared))
        for api in servers.values():
            api.connect(rig.model)
            rig.stage_fixer(api, llm=MAIN)
        starts = [partial(rig.first_call_ms, api) for api in servers.values()]
        clone, *taken = medians(rig.clone_ms, *starts, rounds=31)
        after_idling = []
        for _ in range(5):
            time.sleep(LINGER_S + 1)
            after_idling.append([start() for start in starts])
    for where, ms, *cold in zip(servers, taken, *after_idling, strict=True):
        detail = f"{ms:.0f} ms against {clone:.0f} ms"
        report(f"A job's first model call {where}, against a clone", ms / clone, 3, detail=detail)
        report("  and by the clock", ms, 300, " ms", f"{median(cold):.0f} ms after idling")


def ask_often(api, route, body, times, status):
    def ask(_):
        assert api.post(f"/agents/clerk/{route}", body)["status"] == status

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ask, range(times)))


def compare_waiting(rig, where, few, many):
    ms = medians(partial(rig.first_call_ms, few), partial(rig.first_call_ms, many))
    mb = [memory_mb(api.process.pid) for api in (few, many)]
    for what, (without, with_them), unit in (("memory", mb, "MB"), ("that time", ms, "ms")):
        detail = f"{with_them:.1f} {unit} against {without:.1f} {unit}"
        added = (with_them / without - 1) * 100
        report(f"{WAITING:,} waiting jobs {where} add to {what}", added, 5, "%", detail)


def waiting_jobs(rig):
    """On SQLite, the process that is measured has run each of them up to its approval."""
    with rig.serve("few") as few, rig.serve("many") as many:
        for api in (few, many):
            api.connect(rig.model)
            rig.stage_fixer(api, llm=MAIN)
            api.staged("clerk", **refunder(rig.gitea))  # Its refund is never allowed.
            ask_often(api, "job", {"task": "Hello."}, 100, "passed")
        ask_often(many, "job", {"task": "Refund."}, QUEUED, "waiting")
        ask_often(many, "chat", {"message": "Refund.", "env": "stage"}, WAITING - QUEUED, "waiting")
        compare_waiting(rig, "on SQLite", few, many)

    with ExitStack() as stack:
        servers = []
        for name in ("few", "many"):
            env = {"GREENROOM_DATABASE_URL": (url := rig.postgres.new_database())}
            rig.greenroom("backup", f"{name}.backup", "--with-key", "--data-dir", name)
            rig.greenroom("restore", f"{name}.backup", "--data-dir", f"{name}-moved", env=env)
            servers.append(stack.enter_context(rig.serve(f"{name}-moved", url)))
        compare_waiting(rig, "on PostgreSQL", *servers)


class Stepped:
    """A job whose model answers in this process, and only when `step` says so."""

    by_task = {}  # noqa: RUF012

    def __init__(self, server):
        self._server, self.steps = server, 0
        self._requests, self._answers = asyncio.Queue(), asyncio.Queue()
        self.by_task[task := f"Job {len(self.by_task)}"] = self
        self._id = server.post("/agents/fixer/job", {"task": task, "wait": False})["id"]
        server.run(self._requests.get())

    async def step(self):
        """Reads a file or writes one, by turns. Returns its time and this process's CPU, in ms."""
        self.steps += 1
        # The same call again and again would end the run.
        name, arguments = "ReadFile", {"path": "src/part_0/file_0.py", "limit": 1}
        arguments["path"] = f"src/part_{self.steps % FILES // 50}/file_{self.steps % FILES}.py"
        if self.steps % 2 == 0:
            name, arguments = "WriteFile", {"path": "notes.txt", "content": f"{self.steps}\n"}
        wall_s, cpu_s = time.monotonic(), time.process_time()
        self._answers.put_nowait(ToolCall(f"call_{self.steps}", name, json.dumps(arguments)))
        messages = await self._requests.get()
        taken = (time.monotonic() - wall_s) * 1000, (time.process_time() - cpu_s) * 1000
        assert not messages[-1].is_error, messages[-1]
        assert len(messages) > 2 * self.steps  # never compacted
        return taken

    def take(self, count):
        return [self._server.run(self.step()) for _ in range(count)]

    def end(self):
        self._server.run(self._answers.put(Text("Done.")))
        path = f"/jobs/{self._id}"
        wait_until(lambda: self._server.get(path)["finished_at"])
        assert self._server.get(path)["files_changed"] == ["notes.txt"]

    @classmethod
    async def stream(cls, model, request):
        job = cls.by_task[request.messages[0].text]
        job._requests.put_nowait(request.messages)
        yield Reply(AssistantMessage((await job._answers.get(),), model.id), Usage(10, 5), "stop")


def late_steps(rig, where, url=None):
    """Steps 951 to 1,050 of one job take turns with steps 5 to 14 of ten others."""
    stream = lambda model, request: Stepped.stream(model, request)  # noqa: E731
    with (
        patch.object(MockModel, "stream", stream),
        PlatformServer(rig.folder / f"steps {where}", database_url=url or "") as server,
    ):
        rig.stage_fixer(server)
        long, early, late = Stepped(server), [], []
        long.take(STEPS - 50)
        for _ in range(10):
            (short := Stepped(server)).take(4)
            for _ in range(5):
                early += short.take(2)
                late += long.take(2)
            short.end()
        long.end()
    for first, does in enumerate(("reads", "writes and saves")):
        (wall, cpu), (late_wall, late_cpu) = (
            map(median, zip(*steps[first::2], strict=True)) for steps in (early, late)
        )
        detail = f"{late_wall:.1f} ms against {wall:.1f} ms; "
        detail += f"the worker's own CPU {late_cpu:.1f} ms against {cpu:.1f} ms"
        what = f"The thousandth step that {does} {where}, against the tenth"
        report(what, late_wall / wall, 1.1, detail=detail)


def main():
    with clean_folder() as folder, Gitea() as gitea, ModelServer() as model, Postgres() as postgres:
        rig = Rig(folder, gitea, model, postgres)
        first_call(rig)
        waiting_jobs(rig)
        late_steps(rig, "on SQLite")
        late_steps(rig, "on PostgreSQL", postgres.new_database())


if __name__ == "__main__":
    main()
