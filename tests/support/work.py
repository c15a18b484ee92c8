"""Test runs that stop where a test wants them to."""

import json
import threading

from tests.support.command import wait_until
from tests.support.model_server import Turn

MAIN = {"connection": "main"}


def echo_cases(*names):
    """Each passes on a model that echoes."""
    return [{"name": name, "input": name, "expect_contains": name} for name in names]


class Echo:
    """Makes the model repeat its last message. One that starts with `slow` waits for `release`."""

    def __init__(self, model_server):
        self._server, self._hold = model_server, threading.Event()
        self.release = self._hold.set
        model_server.respond(
            lambda seen: Turn(seen.last, hold=self._hold if seen.last.startswith("slow") else None)
        )

    def asked(self, text):
        return [seen for seen in self._server.requests if seen.last == text]


def ended(api, work):
    path = f"/{'jobs' if work['id'].startswith('job') else 'tests'}/{work['id']}"
    wait_until(lambda: api.get(path)["finished_at"])
    return api.get(path)


def halfway(api, echo, slug="a"):
    """A new agent's run, with `quick` done and `slow` at the model."""
    api.agent(slug, llm=MAIN, tests=echo_cases("quick", "slow"))
    run = api.post(f"/agents/{slug}/test?wait=false", status=202)
    wait_until(lambda: api.get(f"/tests/{run['id']}")["results"] and echo.asked("slow"))
    return run


def events_of(response):
    lines = response.text.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]
