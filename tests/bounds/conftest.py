from contextlib import ExitStack

import pytest

from tests.support.command import Greenroom
from tests.support.replicas import replica


@pytest.fixture(scope="module")
def _servers():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def server(_servers, tmp_path):
    """A real `greenroom serve` that a module's tests share, until a cap kills it."""
    stack, started = _servers
    if not started or started[-1].process.poll() is not None:
        server = stack.enter_context(replica(Greenroom(tmp_path), "--allow-host", "127.0.0.1"))
        server.staged("bystander")
        server.chat("bystander", "Hi")
        started.append(server)
    yield started[-1]
    assert "Traceback" not in started[-1].stderr
