"""The CPU that a server spends on one turn: a tool call, then 50 streamed tokens.

Three agent frameworks and a bare relay, from `peers/`, serve the same turn in the same run.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.gateway_model import PACE_S
from benchmarks.gateway_rig import Target, own_model, running, serve, spec
from benchmarks.measure import clean_folder, report

ROOT = Path(__file__).resolve().parents[1]
PEERS_PYTHON = ROOT / ".cache" / "bench-peers" / "bin" / "python"

OURS, RELAY = "Greenroom", "the bare relay"
PEERS = {
    "Agno": "with_agno",
    "OpenAI Agents": "with_openai_agents",
    "Pydantic AI": "with_pydantic_ai",
}
CLIENTS = {"quick": (1, 16, 500), "paced": (50,)}  # at once, for each pace of the model
PEER_TURNS, TURNS = 50, 500  # each about a second of CPU, which is counted in steps of 10 ms
PEER_ROUNDS = 2


def start_peer(stack, module, model_port):
    model_url = f"http://127.0.0.1:{model_port}/v1"
    command = [PEERS_PYTHON, "-m", f"benchmarks.peers.{module}", model_url]
    process = stack.enter_context(running(*command, cwd=ROOT, stdout=subprocess.PIPE))
    port = process.stdout.readline()
    assert port, f"{module} did not start"
    return Target(process.pid, [f"http://127.0.0.1:{int(port)}/v1/chat/completions"])


def start_servers(stack, data_dir, model_port):
    server = stack.enter_context(serve(data_dir))
    server.connect_to(model_port)
    server.staged("bench", **spec())
    targets = {OURS: server.target("bench")}
    for name, module in {RELAY: "relay", **PEERS}.items():
        targets[name] = start_peer(stack, module, model_port)
    for target in targets.values():
        target.check_answer()
        target.send(10, 10)  # the first turns import and connect
    return targets


def compare(what, targets, clients, rounds):
    """Takes ratios within a round, as a shared machine's speed drifts by more than the margin."""

    def cost(name):
        turns = PEER_TURNS if name in PEERS else TURNS
        return targets[name].cpu_ms_per_turn(max(clients, turns), clients)

    taken = {name: [] for name in targets}
    for number in range(rounds):
        for name in targets if number < PEER_ROUNDS else (OURS, RELAY):
            taken[name].append(cost(name))

    def against(name):
        return median(ours / theirs for ours, theirs in zip(taken[OURS], taken[name], strict=False))

    figures = (f"{name} {median(ms):.2f}" for name, ms in taken.items())
    print(f"A served turn, {what}, in ms of CPU:", ", ".join(figures))
    report(f"  against {RELAY}", against(RELAY), 1.2)
    ratio = against(cheapest := max(PEERS, key=against))
    report(f"  against {cheapest}", ratio, 0.33, detail=f"{1 / ratio:.1f}x less")


def main(rounds=7):
    assert PEERS_PYTHON.exists(), "The peers are not installed. Run `make bench BENCH=gateway`."
    with clean_folder() as folder, own_model() as model:
        for pace, rows in CLIENTS.items():
            apart = f", tokens {PACE_S * 1000:g} ms apart" if pace == "paced" else ""
            with ExitStack() as stack:
                targets = start_servers(stack, folder / pace, model[pace])
                for clients in rows:
                    compare(f"{clients} at once{apart}", targets, clients, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
