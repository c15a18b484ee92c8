"""The CPU of a turn in a 1,000-turn session against a 100-turn one, beyond sending the history.

Sending is the time inside the model call: writing the history in the wire's format, posting it and
reading the answer. The rest is the loop, permissions, the tool and the transcript.
"""

import asyncio
import os
import time
from unittest.mock import patch

from benchmarks.measure import clean_folder, least, report
from greenroom.models.client import HttpModel
from tests.support.model_server import ModelServer, call
from tests.support.repository import Repository
from tests.support.sessions import run

STREAM = HttpModel.stream


def per_turn(server, root, turns):
    # Its reported usage stays small, so the history is never compacted.
    server.script(*[call("ReadFile", path="notes.txt")] * (turns - 1), "done")
    server.requests.clear()
    sending = []

    async def timed(model, request):
        started = time.thread_time()  # The scripted server has a thread of its own.
        items = [item async for item in STREAM(model, request)]
        sending.append(time.thread_time() - started)
        for item in items:
            yield item

    started = time.thread_time()
    with patch.object(HttpModel, "stream", timed):
        session = asyncio.run(run(root))
    assert session.outcome.turns == turns, session.outcome
    return (time.thread_time() - started - sum(sending)) / turns, sum(sending) / turns


def main():
    with clean_folder() as folder, ModelServer() as server:
        os.environ.update(server.env())
        repo = Repository.create(folder / "repo")
        repo.write("notes.txt", "A line of a small file.\n" * 8)
        per_turn(server, repo.path, 2)  # imports
        (short, _), (long, sending) = least(
            lambda: per_turn(server, repo.path, 100),
            lambda: per_turn(server, repo.path, 1000),
            rounds=3,
        )
    detail = f"{long * 1e3:.2f} ms against {short * 1e3:.2f} ms; sending {sending * 1e3:.1f} ms"
    report("A turn of 1,000 against a turn of 100", long / short, 1, detail=detail)


if __name__ == "__main__":
    main()
