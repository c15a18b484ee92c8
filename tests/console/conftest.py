"""The console's tests run on one server with SQLite, and on two replicas behind a TLS proxy."""

from functools import partial

import pytest

from tests.support.browser import chromium, sign_in, tab
from tests.support.databases import POLL_S, copy_migrated
from tests.support.platform import PlatformServer
from tests.support.proxy import behind_proxy

# FastAPI silences this warning in a way that a second server's thread can undo.
_REPLICAS = pytest.param("replicas", marks=pytest.mark.filterwarnings("ignore:The 'alias' attr"))


def pytest_generate_tests(metafunc):
    """Those that are marked `replicas` run both ways. With `--replicas`, all run the second way."""
    if "topology" not in metafunc.fixturenames:
        return
    if metafunc.config.getoption("--replicas"):
        metafunc.parametrize("topology", [_REPLICAS])
    elif metafunc.definition.get_closest_marker("replicas"):
        metafunc.parametrize("topology", ["alone", _REPLICAS])


@pytest.fixture
def topology():
    return "alone"


@pytest.fixture
def start(topology, request, tmp_path_factory):
    """Makes the server, or the proxy with its replicas, with any further settings."""
    folder = tmp_path_factory.mktemp("server")
    if topology == "alone":
        return partial(PlatformServer, copy_migrated(folder), poll_s=POLL_S)
    database = request.getfixturevalue("postgres").new_database(migrated=True)
    return partial(behind_proxy, folder, database, poll_s=POLL_S)


@pytest.fixture
def platform(start):
    with start() as server:
        yield server


# Playwright runs an event loop in this thread, which must be gone before any async test.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visitor(browser, platform):
    with tab(browser, platform.url) as page:
        yield page


@pytest.fixture
def page(visitor, platform):
    """Signed in as the admin."""
    sign_in(visitor, platform.token)
    return visitor
