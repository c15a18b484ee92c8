import pytest

from tests.support.sandboxes import Sleepers, use_backend


@pytest.fixture(params=["bubblewrap", "podman"])
def backend(request, monkeypatch):
    use_backend(request.param, monkeypatch)
    return request.param


@pytest.fixture
def bubblewrap(monkeypatch):
    use_backend("bubblewrap", monkeypatch)


@pytest.fixture
def broken_bubblewrap(tmp_path, monkeypatch):
    """As where user namespaces are switched off."""
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'uid map: denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


@pytest.fixture
def sleepers():
    return Sleepers()
