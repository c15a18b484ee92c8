"""What the gateway's benchmarks are made of: real processes on loopback, and load for them."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import aiohttp
import httpx2
import psutil
import uvloop

from benchmarks import gateway_model
from tests.support.platform import Api

ADMIN_TOKEN = "the-admin-token-of-the-benchmarks"
TURN = {"model": "bench", "stream": True, "messages": [{"role": "user", "content": "6*7?"}]}
LAST_TOKEN = gateway_model.TOKENS[-1].encode()


@contextmanager
def running(*argv, **options):
    with subprocess.Popen([*map(str, argv)], stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def own_model():
    """Yields the port of each pace."""
    with running(sys.executable, gateway_model.__file__, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())


class Served(Api):
    """The admin's client of a `greenroom serve`."""

    def __init__(self, url, pid, http):
        super().__init__(url, ADMIN_TOKEN, http)
        self.pid = pid

    def connect_to(self, model_port):
        entry = {"name": "main", "protocol": "openai", "wire": "chat", "model_name": "bench"}
        prices = {"price_in_per_mtok": 1, "price_out_per_mtok": 4}
        address = {"base_url": f"http://127.0.0.1:{model_port}/v1", "api_key": "the-model-key"}
        self.post("/catalog/llm", entry | prices | address)

    def target(self, *slugs):
        """With a stored key, as a caller has. The admin's token would spare the look-up."""
        urls = [f"{self.gateway(slug)}/v1/chat/completions" for slug in slugs]
        return Target(self.pid, urls, self.key("invoke").token, self.record_runs)

    def record_runs(self):
        """Has the server store the runs that it still holds, which is part of their cost."""
        self.get("/runs?limit=1")


@contextmanager
def serve(data_dir, **env):
    """As it comes: keys, metering and metrics are on."""
    command = [Path(sys.executable).with_name("greenroom"), "serve", "--json", "--port", 0]
    env = {"HOME": str(Path.home()), "GREENROOM_ADMIN_TOKEN": ADMIN_TOKEN, **env}
    with (
        open(f"{data_dir}.log", "a") as log,
        running(*command, "--data-dir", data_dir, env=env, stdout=subprocess.PIPE, stderr=log) as p,
        httpx2.Client(verify=False, timeout=120, trust_env=False) as http,
    ):
        started = p.stdout.readline()
        assert started, Path(log.name).read_text()
        yield Served(json.loads(started)["url"], p.pid, http)


def spec():
    tools = [{"type": "builtin", "name": "calculator"}]
    return {"instructions": "Use the calculator.", "llm": {"connection": "main"}, "tools": tools}


@dataclass
class Target:
    pid: int
    urls: list[str]  # turns go to each in order
    key: str = "none"
    settle: Callable[[], None] = lambda: None  # ends the work that answered turns have left

    def __post_init__(self):
        self._next_urls = cycle(self.urls)

    def session(self):
        connector, headers = aiohttp.TCPConnector(limit=0), {"authorization": f"Bearer {self.key}"}
        return aiohttp.ClientSession(connector=connector, headers=headers)

    def cpu_ms_per_turn(self, turns, clients):
        self.settle()
        before = cpu_s(self.pid)
        self.send(turns, clients)
        self.settle()
        return (cpu_s(self.pid) - before) * 1000 / turns

    def check_answer(self):
        """Fails unless a turn streams each of the model's tokens, in order."""
        headers = {"authorization": f"Bearer {self.key}"}
        body = httpx2.post(self.urls[0], json=TURN, headers=headers, timeout=60).text
        chunks = (json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: {"))
        texts = (chunk["choices"][0]["delta"].get("content") for chunk in chunks)
        assert [*filter(None, texts)] == gateway_model.TOKENS, body

    def send(self, turns, clients):
        uvloop.run(self._send(islice(self._next_urls, turns), clients))

    async def _send(self, urls, clients):
        async def client():
            for url in urls:
                async with http.post(url, json=TURN) as response:
                    body = await response.read()
                assert LAST_TOKEN in body, body

        async with self.session() as http:
            await asyncio.gather(*(client() for _ in range(clients)))


def cpu_s(pid):
    return sum(psutil.Process(pid).cpu_times()[:4])


def cpu_ms_of_clients(server, target, client, clients, count, *, settle=lambda: None):
    """The server's CPU while `clients` of `client(http, left)` share `count` pieces of work."""

    async def send():
        left = iter(range(count))
        async with target.session() as http:
            await asyncio.gather(*(client(http, left) for _ in range(clients)))
            await asyncio.sleep(0.1)  # for the last answers to be stored and scored

    before = cpu_s(server.pid)
    uvloop.run(send())
    server.record_runs()
    settle()
    return (cpu_s(server.pid) - before) * 1000


def memory_mb(pid, field="VmRSS"):
    """`VmHWM` is the peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6
