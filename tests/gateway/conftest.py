import pytest

from tests.support.platform import PlatformServer


@pytest.fixture
def platform(tmp_path_factory, model_server, monkeypatch):
    """With the scripted model as the connection `main`, at $1 and $2 for a million tokens."""
    monkeypatch.setenv("GREENROOM_MODEL_RETRIES", "0")
    with PlatformServer(tmp_path_factory.mktemp("data")) as server:
        server.connect(model_server, price_in_per_mtok=1, price_out_per_mtok=2)
        yield server


@pytest.fixture
def faq(platform):
    """The official client, on a staged agent that has the calculator."""
    tools = [{"type": "builtin", "name": "calculator"}]
    platform.staged("faq", llm={"connection": "main"}, instructions="Be brief.", tools=tools)
    return platform.openai("faq")
