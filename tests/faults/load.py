"""Clients that never stop asking, and the ledger of all that they asked and were told."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx2

from tests.faults.cluster import eventually
from tests.support.model_server import Turn
from tests.support.work import MAIN, echo_cases


@dataclass
class Entry:
    kind: str
    name: str  # unique, and inside what was sent, so that its traces can be found
    replica: int  # its pid
    status: int | None = None  # None: the connection broke
    body: dict = field(default_factory=dict)

    @property
    def acknowledged(self):
        return self.status in (200, 202)


class Model:
    """Echoes. Between `hold` and `release`, a message that starts with `held` waits."""

    def __init__(self, server):
        self.server = server
        self.weather = {}  # fields of each answer's `Turn`
        released = threading.Event()
        self.hold, self.release = released.clear, released.set
        server.respond(
            lambda seen: Turn(
                seen.last, hold=released if seen.last.startswith("held") else None, **self.weather
            )
        )

    def asked(self, text):
        return sum(seen.last == text for seen in self.server.requests)


def spec_of(name):
    """Its cases fail if its name starts with `bad`."""
    cases = echo_cases(f"{name} one", f"{name} two")
    if name.startswith("bad"):
        cases[1]["expect_contains"] = "what the model never says"
    return {"llm": MAIN, "instructions": name, "tests": cases}


class Load:
    def __init__(self, cluster, seed):
        self.ledger = []
        self._cluster, self._seed = cluster, seed
        self._clients = (self._calls, self._patches, self._tests, self._ships, self._jobs)
        self._rounds = dict.fromkeys(self._clients, 0)  # that went as they do with no fault
        self._stop = threading.Event()

    def __enter__(self):
        api = self._cluster.replicas[0]
        for slug in ("patched", "tested", "shipped"):
            api.agent(slug, **spec_of(f"good {slug}"))
        api.staged("coder", harness={"id": "codex"})
        assert self.send(api, "ship", "good shipped", "POST", "/agents/shipped/ship").acknowledged
        self._pool = ThreadPoolExecutor(len(self._clients))
        self._running = [self._pool.submit(self._repeat, client) for client in self._clients]
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        self._pool.shutdown(wait=not failure)
        if not failure:
            self._raise_clients_errors()

    def wait_for_service(self):
        """Until each client has had a good round that began after now."""
        wanted = {client: count + 2 for client, count in self._rounds.items()}

        def served():
            self._raise_clients_errors()
            return all(self._rounds[client] >= count for client, count in wanted.items())

        eventually(served)

    def send(self, api, kind, name, method, path, body=None):
        entry = Entry(kind, name, api.process.pid)
        try:
            response = api.request(method, path, body)
            entry.status, entry.body = response.status_code, response.json()
        except httpx2.TransportError as error:
            entry.body = {"broke": repr(error)}
        self.ledger.append(entry)
        return entry

    def call(self, api, name):
        """A streamed call to production. One that ends with an error event counts as a 502."""
        entry = Entry("call", name, api.process.pid)
        url = f"{api.gateway('shipped', 'prod')}/v1/chat/completions"
        asked = {"model": "any", "stream": True, "messages": [{"role": "user", "content": name}]}
        try:
            response = api.http.post(url, json=asked, headers=api.headers)
            entry.status, entry.body = _read_stream(response)
        except httpx2.TransportError as error:
            entry.body = {"broke": repr(error)}
        self.ledger.append(entry)
        return entry

    def _raise_clients_errors(self):
        for running in self._running:
            if running.done():
                running.result()

    def _repeat(self, client):
        dice = random.Random(f"{self._seed}{client.__name__}")
        for number in itertools.count():
            if self._stop.wait(dice.uniform(0.05, 0.4)):
                return
            name = f"{dice.choice(['good', 'bad'])} {client.__name__[1:]} {number}"
            self._rounds[client] += bool(client(lambda: dice.choice(self._cluster.replicas), name))

    def _calls(self, any_replica, name):
        return self.call(any_replica(), name).acknowledged

    def _patches(self, any_replica, name, slug="patched"):
        path = f"/agents/{slug}"
        return self.send(any_replica(), "patch", name, "PATCH", path, spec_of(name)).acknowledged

    def _tests(self, any_replica, name):
        if not self._patches(any_replica, name, "tested"):
            return False
        run = self.send(any_replica(), "test", name, "POST", "/agents/tested/test?wait=false")
        return run.acknowledged and self._follow(any_replica, name, f"/tests/{run.body['id']}")

    def _ships(self, any_replica, name):
        if not self._patches(any_replica, name, "shipped"):
            return False
        path = "/agents/shipped"
        self.send(any_replica(), "shortcut", name, "POST", f"{path}/deploy", {"env": "prod"})
        return self.send(any_replica(), "ship", name, "POST", f"{path}/ship").status in (200, 409)

    def _jobs(self, any_replica, name):
        order = {"task": name, "wait": False}
        job = self.send(any_replica(), "job", name, "POST", "/agents/coder/job", order)
        return job.acknowledged and self._follow(any_replica, name, f"/jobs/{job.body['id']}")

    def _follow(self, any_replica, name, path):
        while not self._stop.is_set():
            if self.send(any_replica(), "look", name, "GET", path).body.get("finished_at"):
                return True
            time.sleep(0.3)
        return False


def _read_stream(response):
    if response.status_code != 200:
        return response.status_code, {"detail": response.json()["error"]["message"]}
    data = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
    chunks = [json.loads(each) for each in data if each != "[DONE]"]
    if "error" in chunks[-1]:
        return 502, {"detail": chunks[-1]["error"]["message"]}
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    text = "".join(delta.get("content") or "" for delta in deltas)
    return 200, {"id": chunks[0]["id"], "bundle": chunks[0]["system_fingerprint"], "text": text}
