import pytest

from greenroom.runtime.served.runner import Runner
from tests.support.events import Events
from tests.support.harnesses import IDS, harness_bundle, use_harnesses
from tests.support.jobs import run_job
from tests.support.served import FakeHost


class Jobs:
    """Runs jobs on one real CLI, and keeps what they tell."""

    def __init__(self, id, model_server, runner):
        self.id, self.runner = id, runner
        self.events, self.log = Events(), []
        self._model_server = model_server

    def bundle(self, **spec):
        return harness_bundle(self.id, self._model_server, **spec)

    async def __call__(self, task="Do it.", files=None, timeout_s=None, **spec):
        bundle, hear = self.bundle(**spec), self.events.append
        return await run_job(
            self.runner, bundle, "stage", task, files, timeout_s, hear, on_log=self.log.append
        )


@pytest.fixture
async def runner():
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        yield runner


@pytest.fixture(params=IDS)
def each(request, model_server, runner, monkeypatch):
    use_harnesses(monkeypatch, request.param)
    return Jobs(request.param, model_server, runner)


@pytest.fixture
def codex(model_server, runner, monkeypatch):
    """The quickest to start, for what is the same in all."""
    use_harnesses(monkeypatch, "codex")
    return Jobs("codex", model_server, runner)
