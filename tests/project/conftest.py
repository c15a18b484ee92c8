import pytest

from tests.support.repository import Repository


@pytest.fixture
def personal(home):
    """The user's own folder, to `write` into."""
    return Repository(home / ".config" / "agents")
