"""Requests as Agent Hangar's users have them, and as a hurried person types them."""

import pytest

from tests.support.model_server import KEY


def test_a_chat_with_no_env_goes_to_production(platform):
    platform.staged("faq")
    platform.post("/agents/faq/chat", {"message": "Hi"}, status=503)
    platform.promote("faq")
    platform.post("/agents/faq/stop", {"env": "stage"})
    assert platform.post("/agents/faq/chat", {"message": "Hi"})["reply"] == "[mock:faq] Hi"


def test_an_empty_key_keeps_the_stored_one(platform, model_server):
    model_server.script("One.", "Two.")
    platform.connect(model_server)
    platform.staged("faq", llm={"connection": "main"})
    bundle = platform.get("/agents/faq/gate")["bundle"]
    platform.connect(model_server, api_key="", description="Our gateway")
    platform.chat("faq", "Hi")
    platform.connect(model_server, api_key="", no_key=True)
    platform.chat("faq", "Hi")
    sent = [seen.headers.get("Authorization") for seen in model_server.requests]
    assert sent == [f"Bearer {KEY}", None]
    assert platform.get("/agents/faq/gate")["bundle"] == bundle


@pytest.mark.parametrize(
    ("path", "hint"),
    [("/apply?dryrun=true", "Did you mean 'dry_run'?"), ("/agents/faq/stop?env=prod", "the body")],
)
def test_a_change_does_not_go_ahead_without_a_parameter_that_it_was_given(platform, path, hint):
    platform.staged("faq")
    assert hint in platform.post(path, status=422)["detail"]
    assert platform.get("/agents/faq")["stage"]


def test_mcp_answers_in_json_unless_asked_for_a_stream_and_the_card_has_its_old_name(platform):
    platform.staged("faq")
    address, http = platform.gateway("faq"), platform.http
    params = {"name": "faq", "arguments": {"message": "Hi"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    for accept in ("application/json", "*/*"):
        answer = http.post(
            f"{address}/mcp", json=body, headers=platform.headers | {"Accept": accept}
        )
        assert answer.json()["result"]["content"][0]["text"] == "[mock:faq] Hi"
    card = http.get(f"{address}/.well-known/agent.json", headers=platform.headers).json()
    assert card["url"] == f"{address}/a2a"
