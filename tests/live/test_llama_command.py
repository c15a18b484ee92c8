"""The installed command on a real server. It proves the wires, not the tiny model's judgement."""

import json

import pytest

from greenroom import folders
from tests.support.model_calls import dictation

pytestmark = pytest.mark.live


def test_an_agent_makes_a_call_and_answers(repo, greenroom, connection):
    repo.write("notes.txt", "What is the capital of France?\n")
    repo.agent("reader", "You read files.", tools="ReadFile", maxTurns=3)
    folders.config_dir().mkdir(parents=True)
    settings = {"connections": {"llama": connection}, "model": "llama/smollm2"}
    (folders.config_dir() / "settings.json").write_text(json.dumps(settings))

    arguments = ["--agent", "reader", "-o", "stream-json", "-p", dictation("ReadFile")]
    *events, result = map(json.loads, greenroom("code", *arguments).stdout.splitlines())

    [finished] = [event for event in events if event["type"] == "tool_finished"]
    assert (finished["name"], finished["result"]["is_error"]) == ("ReadFile", False)
    assert (result["status"], result["iterations"]) == ("done", 2)
    assert "Paris" in result["message"]  # only the file asked for it
    assert result["usage"]["prompt_tokens"] > 0 and result["usage"]["cost_usd"] is None
