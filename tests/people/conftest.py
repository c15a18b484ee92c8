import pytest

from tests.platform.conftest import start
from tests.support.databases import POLL_S, copy_migrated
from tests.support.people import ScriptedProvider
from tests.support.platform import PlatformServer

__all__ = ["start"]


@pytest.fixture
def provider():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def platform(tmp_path_factory, provider):
    """A server on SQLite, whose people sign in through the scripted provider."""
    folder = copy_migrated(tmp_path_factory.mktemp("data"))
    with PlatformServer(folder, poll_s=POLL_S, identity_provider=provider.settings()) as server:
        yield server
