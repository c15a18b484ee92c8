"""Every test runs with a cleared environment and a home of its own."""

import gc
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.command import Greenroom
from tests.support.repository import Repository

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Imports make many objects and little garbage, which each collection would go through again.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    told = "run the console's tests on PostgreSQL, with two replicas behind a TLS proxy"
    parser.addoption("--replicas", action="store_true", help=told)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config):
    """Adds workers to the one for each core, as tests also wait for disks and other processes."""
    return (yield) + (1 if config.getoption("--quick") else 2)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin")
    (folder / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
    )
    return folder


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves this process's monotonic clock on by some seconds, and with it the loop's timers."""

    def skip_ahead(seconds):
        before = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: before() + seconds)

    return skip_ahead


@pytest.fixture
def repo(tmp_path):
    """A real git repository with one commit."""
    return Repository.create(tmp_path / "repo")


@pytest.fixture
def greenroom(repo):
    """The installed command, run in `repo`."""
    return Greenroom(repo.path, forking=True)


@pytest.fixture
def model_server():
    """A scripted model on loopback that speaks all three wires."""
    from tests.support.model_server import ModelServer

    with ModelServer() as server:
        yield server


@pytest.fixture
def model(model_server, monkeypatch):
    """The scripted server, set as the default model of this process and its children."""
    for name, value in model_server.env().items():
        monkeypatch.setenv(name, value)
    return model_server


@pytest.fixture
def provider_server():
    """A provider on loopback that records any path, and where this machine can sign in."""
    from greenroom.models.cloud_credentials import machine_credentials
    from tests.support.providers import Provider

    with Provider() as server:
        yield server
    machine_credentials.cache_clear()


@pytest.fixture
def signed_in(provider_server, monkeypatch, tmp_path):
    """Gives this process and its children dummy credentials for a cloud, and more variables."""

    def sign_in(cloud, **variables):
        for name, value in (provider_server.machine(cloud, tmp_path) | variables).items():
            monkeypatch.setenv(name, value)

    return sign_in


@pytest.fixture
def platform(tmp_path_factory):
    """A server on SQLite, and its admin's client."""
    from tests.support.databases import POLL_S, copy_migrated
    from tests.support.platform import PlatformServer

    with PlatformServer(copy_migrated(tmp_path_factory.mktemp("data")), poll_s=POLL_S) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL. Tests share it, and each makes a database of its own."""
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def shop():
    from tests.support.jobs import open_shop

    with open_shop() as site:
        yield site


@pytest.fixture(scope="session")
def gitea():
    """A real forge on loopback. Tests share it, and each makes repositories of its own."""
    from tests.support.gitea import Gitea

    with Gitea() as server:
        yield server
