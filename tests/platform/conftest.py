"""The platform's rules are tested on both databases."""

import pytest

from tests.support.platform import PlatformServer
from tests.support.postgres import Postgres
from tests.support.work import Echo


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def start(request, tmp_path):
    """Makes servers that share one empty database and one data folder."""
    url = request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else ""
    return lambda **config: PlatformServer(tmp_path / "data", database_url=url, **config)


@pytest.fixture
def platform(start):
    with start() as server:
        yield server


@pytest.fixture
def echo(model_server):
    return Echo(model_server)
