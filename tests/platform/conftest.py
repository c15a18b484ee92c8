"""The platform's rules are tested on both databases."""

from functools import partial

import pytest

from tests.support.databases import POLL_S, copy_migrated
from tests.support.platform import PlatformServer
from tests.support.work import Echo


@pytest.fixture(params=["sqlite", "postgresql"])
def start(request, tmp_path):
    """Makes servers that share one data folder and one database with no rows."""
    migrated, url = not request.node.get_closest_marker("unmigrated"), ""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database(migrated=migrated)
    elif migrated:
        copy_migrated(tmp_path / "data")
    return partial(PlatformServer, tmp_path / "data", database_url=url, poll_s=POLL_S)


@pytest.fixture
def platform(start):
    with start() as server:
        yield server


@pytest.fixture
def echo(model_server):
    return Echo(model_server)
