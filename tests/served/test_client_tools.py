import pytest

from greenroom.models.messages import Text, ToolResult, UserMessage
from greenroom.models.model import ToolSpec
from tests.support.model_server import WIRES, Call, Turn

CALCULATOR = {"tools": [{"type": "builtin", "name": "calculator"}]}
SENT = ["read_file", "write_file", "run_command", "Read", "Bash", "open_door"]


def offered(*names):
    return [ToolSpec(name, "The caller's.", {"type": "object", "properties": {}}) for name in names]


@pytest.mark.parametrize("wire", WIRES)
async def test_a_mixed_round_waits_and_goes_on_from_what_was_added(served, model_server, wire):
    served.connection, model_server.validate = model_server.connection(wire), True
    calls = [Call("open_door"), Call("calculator", {"expression": "2 + 2"})]
    model_server.script(Turn(calls=calls, reasoning="Both."), "Done.")
    tools, asked = offered("open_door"), UserMessage.of("Go")
    waiting = await served(CALCULATOR, [asked], client_tools=tools)
    assert (waiting.status, [call.name for call in waiting.pending]) == ("waiting", ["open_door"])

    result = ToolResult(waiting.pending[0].id, (Text("opened"),))
    answer = await served(CALCULATOR, [asked, *waiting.added, result], client_tools=tools)
    assert answer.text == "Done."
    assert sorted(model_server.requests[1].results) == ["4", "opened"]


async def test_they_are_ignored_when_the_spec_says_so(served, model_server):
    model_server.script("ok")
    await served({"llm": {"client_tools": False}}, client_tools=offered("open_door"))
    assert model_server.requests[0].tools == []


async def test_a_caller_cannot_replace_one_of_the_agents_own(served, model_server):
    model_server.script("ok")
    bundle = served.bundle(CALCULATOR | {"sub_agents": ["a"]}, agents={"a": {}})
    await served(bundle, client_tools=offered("calculator", "ask_a"))
    assert b"The caller's." not in model_server.requests[0].raw


@pytest.mark.parametrize(
    ("permissions", "accepted"),
    [
        ({}, SENT),
        ({"tools": []}, []),
        ({"tools": ["Read"]}, ["read_file", "Read"]),
        ({"mode": "read-only"}, ["read_file", "Read"]),
        ({"mode": "plan", "tools": ["Write"]}, []),
        ({"disallowed_tools": ["Bash"]}, ["read_file", "write_file", "Read"]),
        ({"tools": ["Read", "Bash(git log:*)"]}, ["read_file", "Read"]),
    ],
)
async def test_a_definitions_limits_narrow_them(served, model_server, permissions, accepted):
    model_server.script("ok")
    await served({"permissions": permissions}, client_tools=offered(*SENT))
    assert model_server.requests[0].tools == accepted


async def test_a_deploy_names_a_tool_that_is_lost_to_its_pattern(served):
    bundle = served.bundle({"permissions": {"tools": ["Bash(git log:*)"]}})
    assert "never offered Bash" in "".join(await served.runner.warnings(bundle, "stage"))
