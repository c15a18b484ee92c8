"""The CPU that a server spends on one turn: a tool call, then 50 streamed tokens.

With the folder `shared/bench` beside the checkout, other agent frameworks and a bare relay serve
the same turn in the same run, from that folder's model server and load generator.
"""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.gateway_model import PACE_S
from benchmarks.gateway_rig import Target, own_model, running, serve, spec
from benchmarks.measure import clean_folder, least, report
from tests.support.command import wait_until

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT.parent / "shared" / "bench"
PEERS_PYTHON = ROOT / ".cache" / "bench-peers" / "bin" / "python"
PACKAGES = ["pydantic-ai-slim[openai]", "openai-agents", "agno"]
SERVING = ["aiohttp", "starlette", "uvicorn", "uvloop", "httptools", "psutil"]

PEERS = ["openai-agents", "agno", "pydantic-ai"]
OURS, RELAY = "greenroom", "floor"

# Clients at once, and rounds. Each client has at least one turn.
QUICK = [(1, 3), (16, 3), (500, 2)]
PACED = [(50, 2)]
PEER_TURNS, TURNS = 50, 500  # each about half a second of CPU, which is counted in steps of 10 ms


def main():
    if with_peers := KIT.is_dir():
        install_peers()
    else:
        print("gateway: the peers and the relay are skipped, as ../shared/bench is not there.")
    with clean_folder() as folder, own_model() as model:
        with ExitStack() as stack:
            quick = start_from_kit(stack, "model.py")[1] if with_peers else model["quick"]
            targets = start_servers(stack, folder / "quick", quick, with_peers)
            cost = cost_by_kit if with_peers else Target.cpu_ms_per_turn
            for clients, rounds in QUICK:
                compare(f"{clients} at once", targets, cost, clients, rounds)
        with ExitStack() as stack:
            targets = start_servers(stack, folder / "paced", model["paced"], with_peers)
            for clients, rounds in PACED:
                what = f"{clients} at once, tokens {PACE_S * 1000:g} ms apart"
                compare(what, targets, Target.cpu_ms_per_turn, clients, rounds, turns=200)


def compare(what, targets, cost, clients, rounds, turns=TURNS):
    jobs = [
        partial(cost, target, max(clients, PEER_TURNS if name in PEERS else turns), clients)
        for name, target in targets.items()
    ]
    ms = dict(zip(targets, least(*jobs, rounds=rounds), strict=True))
    print(f"gateway, {what}, CPU ms a turn:", ", ".join(f"{n} {v:.2f}" for n, v in ms.items()))
    if RELAY in ms:
        cheapest = min(PEERS, key=ms.get)
        detail = f"{ms[cheapest] / ms[OURS]:.1f}x less; {ms[OURS] / ms[RELAY]:.2f}x the bare relay"
        report(f"  against {cheapest}", ms[OURS] / ms[cheapest], 0.33, detail=detail)


def start_servers(stack, data_dir, model_port, with_peers):
    server = stack.enter_context(serve(data_dir))
    server.connect_to(model_port)
    server.staged("bench", **spec())
    targets = {OURS: server.target("bench")}
    for name in [RELAY, *PEERS] if with_peers else []:
        pid, port = start_from_kit(stack, "peers.py", name, after_port=[model_port])
        targets[name] = Target(pid, [f"http://127.0.0.1:{port}/v1/chat/completions"])
    for target in targets.values():
        target.send(10, 10)  # the first turns import and connect
    return targets


def start_from_kit(stack, script, *arguments, after_port=()):
    """Its pid and port, once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    command = [PEERS_PYTHON, KIT / script, *arguments, address[1], *after_port]
    process = stack.enter_context(running(*command))

    def listens():
        assert process.poll() is None, f"{script} did not start"
        with closing(socket.socket()) as probe:
            return probe.connect_ex(address) == 0

    wait_until(listens)
    return process.pid, address[1]


def cost_by_kit(target, turns, clients):
    port, _, path = target.urls[0].removeprefix("http://127.0.0.1:").partition("/")
    command = [PEERS_PYTHON, KIT / "load.py", port, f"/{path}", target.pid, f"--key={target.key}"]
    command += ["--turns", turns, "--clients", clients]
    figures = json.loads(subprocess.check_output([*map(str, command)]))
    assert not figures["failed"], figures
    return figures["cpu_ms_per_turn"]


def install_peers():
    """Into an environment of their own, so that they cannot change a version that we run on."""
    uv, python = Path(sys.executable).with_name("uv"), f"--python={PEERS_PYTHON}"
    if not PEERS_PYTHON.exists():
        create = [uv, "venv", "-q", f"--python={sys.executable}", PEERS_PYTHON.parents[1]]
        subprocess.run(create, check=True)
    install = [uv, "pip", "install", "-q", "--compile-bytecode", python, *PACKAGES, *SERVING]
    subprocess.run(install, check=True)
    frozen = subprocess.check_output([uv, "pip", "freeze", "-q", python], text=True).split()
    print("gateway, the peers:", *(line for line in frozen if line.startswith(tuple(PEERS))))


if __name__ == "__main__":
    main()
