import pytest

from tests.support.platform import PlatformServer


@pytest.fixture
def platform(tmp_path_factory):
    with PlatformServer(tmp_path_factory.mktemp("data")) as server:
        yield server
