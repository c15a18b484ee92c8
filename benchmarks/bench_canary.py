"""What a canary adds to a turn, how soon its rollback arrives, and how often its test errs.

`python -m benchmarks.bench_canary 500 2 20` takes 500 turns at a time in 2 rounds, and 20 canaries
for each simulation.
"""

import statistics
import sys
import time
from datetime import datetime
from functools import partial
from itertools import count, cycle

from benchmarks.gateway_rig import LAST_TOKEN, TURN, cpu_ms_of_clients, own_model, serve, spec
from benchmarks.measure import clean_folder, report
from greenroom.platform.work.worker import LINGER_S
from tests.support.canary_simulation import simulate, uneven_users, users_in_turn
from tests.support.postgres import Postgres

PASSING = {"name": "complete", "sample": 0.1, "expect_contains": LAST_TOKEN.decode().strip()}
NAMES = (f"user-{number}" for number in count())


def main(turns=500, rounds=11, canaries=1000):
    with clean_folder() as folder, own_model() as model:
        with serve(folder / "data") as server:
            turn_with_a_canary(server, model, turns, rounds)
        with Postgres() as postgres:
            env = {"GREENROOM_DATABASE_URL": postgres.new_database()}
            with serve(folder / "pair", **env) as one, serve(folder / "pair", **env) as two:
                rollback_on_two_replicas(one, two, model, rounds)
    simulations(canaries)


def turn_with_a_canary(server, model, turns, rounds):
    """Every turn is a new user's, which is the most that a canary has to store."""
    server.connect_to(model["quick"])
    for slug, monitors in (("plain", []), ("watched", [PASSING])):
        server.agent(slug, **spec(), monitors=monitors)
        server.post(f"/agents/{slug}/ship")
    server.patch("/agents/watched", {"instructions": "Do use the calculator."})
    server.post("/agents/watched/test")
    time.sleep(LINGER_S + 1)  # until the queues have stopped, which would add to both figures
    cost = partial(cpu_ms_per_turn, server, server.target("plain"))

    def with_canary(turns, clients):
        """The canary ends again, so that its watcher costs the other agent's turns nothing."""
        server.deploy("watched", "prod", canary=10)
        cost("watched", 50, 16)
        ms = cost("watched", turns, clients)
        counted = server.get("/agents/watched/canary")
        assert counted["production"]["runs"] + counted["canary"]["runs"] == 50 + turns
        assert counted["signals"][1]["production"]["runs"] > turns / 20
        server.deploy("watched", "prod", bundle="previous")
        return ms

    def without(turns, clients):
        server.deploy("plain", "prod")
        cost("plain", 50, 16)
        return cost("plain", turns, clients)

    for clients in (1, 16):
        order = (without, with_canary, with_canary, without)
        taken = [[each(turns, clients) for each in order] for _ in range(rounds)]
        ratio = statistics.median((b + c) / (a + d) for a, b, c, d in taken)
        detail = f"against {statistics.median(each[0] for each in taken):.2f} ms"
        report(f"a turn with a canary and a monitor, {clients} at once", ratio, 1.15, detail=detail)


def cpu_ms_per_turn(server, target, slug, turns, clients):
    url = f"{server.gateway(slug, 'prod')}/v1/chat/completions"

    async def client(http, left):
        for _ in left:
            async with http.post(url, json=TURN | {"user": next(NAMES)}) as response:
                assert LAST_TOKEN in await response.read()

    count_runs = partial(server.request, "GET", f"/agents/{slug}/canary")
    return cpu_ms_of_clients(server, target, client, clients, turns, settle=count_runs) / turns


def rollback_on_two_replicas(one, two, model, rounds):
    one.connect_to(model["whole"])
    one.agent("bench", **spec())
    one.post("/agents/bench/ship")
    delays = []
    for _ in range(rounds):
        one.patch("/agents/bench", {"instructions": f"Use the calculator, {len(delays)}."})
        canary = one.post("/agents/bench/ship", {"canary": 50})["version"]
        delays.append(last_use_after_its_end(canary, one, two))
    report("a rollback reaches both replicas, slowest", max(delays), 2, " s")


def last_use_after_its_end(canary, one, two):
    """Users rate only the canary badly. One of its users then calls both replicas for 3 s."""
    replicas, victim = cycle((one, two)), None
    while one.get("/agents/bench")["canary"]:
        server, user = next(replicas), next(NAMES)
        answer = server.post("/agents/bench/chat", {"message": "6*7?", "user": user})
        if bad := answer["version"] == canary:
            victim = user
        feedback = {"run": answer["run"], "score": int(not bad)}
        url = f"{server.gateway('bench', 'prod')}/feedback"
        server.http.post(url, json=feedback, headers=server.headers).raise_for_status()
    ended = datetime.fromisoformat(one.get("/agents/bench/canary")["ended_at"]).timestamp()
    last = time.time()  # At the latest, the first replica had it by now.
    while time.time() < ended + 3:
        answer = next(replicas).post("/agents/bench/chat", {"message": "6*7?", "user": victim})
        last = time.time() if answer["version"] == canary else last
    return last - ended


def simulations(canaries):
    for what, raises in (("", None), (", raised to 30% and to 60%", {2000: 30, 5000: 60})):
        endings = [simulate(seed, runs=10_000, raises=raises) for seed in range(canaries)]
        wrong = 100 * statistics.mean(each.verdict == "worse" for each in endings)
        report(f"identical canaries that are rolled back{what}", wrong, 5, "%")
    traffic = {"uneven users": uneven_users, "one call a user": users_in_turn(1)}
    for what, users in (traffic | {"40 calls a user": users_in_turn(40)}).items():
        endings = [simulate(seed, users, judge=0.2, most_scored=150) for seed in range(canaries)]
        missed = 100 * statistics.mean(each.verdict != "worse" for each in endings)
        detail = f"median {statistics.median(e.scored_on_canary for e in endings):.0f} users"
        report(f"drops from 95% to 80% that are missed, {what}", missed, 10, "%", detail)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
