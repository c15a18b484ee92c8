"""The CPU of one turn by Responses and by Messages, against the same turn by Chat Completions.

`python -m benchmarks.bench_protocols 100 1` runs it with 100 turns in each of 1 round.
"""

import re
import sys
from functools import partial

from benchmarks.gateway_model import TOKENS
from benchmarks.gateway_rig import LAST_TOKEN, cpu_ms_of_clients, own_model, serve, spec
from benchmarks.measure import clean_folder, least, report

PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
QUESTION = {"role": "user", "content": "6*7?"}
ANSWER = {"role": "assistant", "content": "".join(TOKENS)}
RESPONSE_ID = re.compile(rb"resp_[0-9a-f]+")

# Whether it is streamed, the clients at once, and the turns of each conversation
LOADS = [(False, 1, 1), (False, 16, 1), (True, 1, 1), (True, 16, 1), (True, 16, 5)]


def main(turns=500, rounds=4):
    with clean_folder() as folder, own_model() as model, serve(folder / "data") as server:
        server.connect_to(model["quick"])
        server.staged("bench", **spec())
        cost = partial(cpu_ms_per_turn, server, server.target("bench"))
        for protocol in PATHS:
            cost(protocol, 20, True, 1, 2)
        for load in LOADS:
            jobs = [partial(cost, protocol, turns, *load) for protocol in PATHS]
            ms = dict(zip(PATHS, least(*jobs, rounds=rounds), strict=True))
            streamed, clients, length = load
            what = f"{'streamed' if streamed else 'whole'}, {clients} at once"
            what += f", conversations of {length}" * (length > 1)
            for protocol in ("responses", "messages"):
                detail = f"{ms[protocol]:.2f} ms against {ms['chat']:.2f} ms"
                report(f"{protocol}, {what}", ms[protocol] / ms["chat"], 1.3, detail=detail)


def cpu_ms_per_turn(server, target, protocol, turns, streamed, clients, length):
    url, conversations = f"{server.gateway('bench')}/v1/{PATHS[protocol]}", turns // length

    async def client(http, left):
        for _ in left:
            answered = b""
            for turn in range(length):
                body = {"model": "bench", "stream": streamed, **request(protocol, turn, answered)}
                async with http.post(url, json=body) as response:
                    answered = await response.read()
                assert LAST_TOKEN in answered, answered

    ms = cpu_ms_of_clients(server, target, client, clients, conversations)
    return ms / (conversations * length)


def request(protocol, turn, answered):
    """Responses stores each turn, as it does by default, and names the one before."""
    if protocol != "responses":
        return {"messages": [*[QUESTION, ANSWER] * turn, QUESTION], "max_tokens": 1000}
    earlier = {"previous_response_id": RESPONSE_ID.search(answered)[0].decode()} if turn else {}
    return {"input": [QUESTION], "max_output_tokens": 1000, **earlier}


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
