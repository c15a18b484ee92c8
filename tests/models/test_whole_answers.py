"""Proxies and small servers may ignore `stream`, and answer with one JSON object."""

import json

import pytest

from tests.support.model_calls import ask
from tests.support.model_server import Turn

CALL = {"name": "look", "arguments": '{"at": 1}'}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
USED = {"type": "tool_use", "id": "c", "name": "look", "input": {"at": 1}}
WHOLE = {
    "chat": {"choices": [{"message": {"content": "Hi", "tool_calls": [{"function": CALL}]}}]},
    "responses": {"output": [SAID, {"type": "function_call", "call_id": "c", **CALL}]},
    "messages": {"type": "message", "content": [{"type": "text", "text": "Hi"}, USED]},
}


@pytest.mark.parametrize("wire", WHOLE)
async def test_the_least_that_a_server_can_send_is_understood(client, server, wire):
    server.script(Turn(events=[json.dumps(WHOLE[wire]).encode()]))
    answer = await ask(client.model(server.connection(wire)))
    (call,) = answer.message.calls
    assert (answer.shown(), call.name, json.loads(call.arguments)) == ("Hi", "look", {"at": 1})
