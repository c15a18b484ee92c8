"""Cases of several turns, with approvals, stubs and the caller's tools."""

import json

import pytest

from tests.support import remote_agents as agui
from tests.support.evals import need_sandbox, result_of, verdict
from tests.support.model_server import call

ORDER = {"properties": {"order": {"type": "string"}}}
LOOK_UP = {"name": "look_up", "url": "https://shop.example.com", "parameters": ORDER}
LOCATE = {"client_tools": [{"name": "locate"}], "stubs": {"locate": "Rome"}}


async def test_each_turn_has_its_own_checks_and_judge_and_the_real_history(model_server):
    case = {
        "turns": [
            {"input": "Order 1?", "expect_calls": ["look_up"], "judge": "Says where."},
            {"input": "Thanks", "expect_no_calls": ["look_up"], "judge": "Is polite."},
        ],
        "expect_calls": ["look_up"],
        "expect_contains": "welcome",
    }
    turns = call("look_up", order="1"), "Hm</think>Sent.", verdict(True), "Welcome.", verdict(True)
    spec = {"tools": [LOOK_UP | {"stub": "shipped"}]}
    result = await result_of(model_server, case, *turns, spec=spec)
    assert result.status == "passed", result.detail
    assert [(check.turn, check.kind) for check in result.trials[0].checks] == [
        *((1, kind) for kind in ("answer", "calls", "judge")),
        *((2, "answer"), (2, "no_calls"), (None, "contains"), (None, "calls"), (2, "judge")),
    ]
    second, judged = model_server.requests[3:]
    assert (second.user_texts, second.results) == (["Order 1?", "Thanks"], ["shipped"])
    record = json.loads(judged.last.partition("Record:")[2])
    assert [turn["content"] for turn in record["earlier_turns"]] == ["Order 1?", "Sent."]
    assert (record["input"], record["answer"]) == ("Thanks", "Welcome.")


async def test_a_turn_that_fails_ends_the_conversation(model_server):
    case = {"turns": [{"input": "Hi", "expect_contains": "hello"}, {"input": "Bye"}]}
    result = await result_of(model_server, case, "What?")
    assert result.detail == 'Turn 1: The answer does not contain "hello".'
    assert (result.status, len(model_server.requests)) == ("failed", 1)
    assert result.trials[0].checks[-1].detail == "The conversation ended after turn 1 of 2."


@pytest.mark.parametrize("more", [{}, {"workspace": {"files": {"a": ""}, "check": "test -s b"}}])
async def test_the_turns_share_one_workspace_and_a_built_in_tool_takes_a_stub(model_server, more):
    need_sandbox()
    case = {
        "turns": [{"input": "Write"}, {"input": "Read", "expect_calls": ["Read"]}],
        "stub_rules": [{"tool": "Bash", "when": {"command": "deploy"}, "result": "deployed"}],
    }
    turns = call("Bash", command="echo kept >b"), call("Bash", command="deploy"), "Done."
    turns += call("ReadFile", path="b"), "Read."
    result = await result_of(model_server, case | more, *turns, spec={"sandbox": True})
    assert result.status == "passed", result.detail
    _, deployed, read = model_server.requests[-1].results
    assert deployed == "deployed" and "kept" in read
    assert not more or result.trials[0].workspace.rounds == 3


async def test_a_rule_comes_before_the_cases_stub_and_that_before_the_tools(model_server):
    rules = [{"tool": "look_up", "when": {"order": 17}, "result": {"paid": True}}]
    spec = {"tools": [LOOK_UP | {"stub": "own"}]}
    turns = call("look_up", order="17"), call("look_up", order="18"), "Done."
    for stubs, other in (({}, "own"), ({"look_up": "the case's"}, "the case's")):
        case = {"input": "Go", "stub_rules": rules, "stubs": stubs}
        await result_of(model_server, case, *turns, spec=spec)
        assert model_server.requests[-1].results == ['{"paid": true}', other]


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ({"expect_no_calls": ["lookup"]}, "could never fail. Did you mean 'look_up'?"),
        ({"approvals": {"lookup": "allow"}}, "Did you mean 'look_up'?"),
        ({"stub_rules": [{"tool": "lookup", "result": 1}]}, "Did you mean 'look_up'?"),
        ({"expect_no_calls": [{"tool": "look_up", "arguments": {"ordre": 1}}]}, "mean 'order'?"),
        ({"client_tools": [{"name": "look_up"}], "stubs": {"look_up": 1}}, "so has the agent"),
    ],
)
async def test_a_slip_in_a_name_is_an_error(model_server, slip, said):
    result = await result_of(model_server, {"input": "Go"} | slip, "Ok", spec={"tools": [LOOK_UP]})
    assert result.status == "error" and said in result.detail


async def test_a_subagents_call_is_approved_and_counts(model_server):
    clerk = {"tools": [LOOK_UP | {"stub": "found"}], "permissions": {"ask": ["look_up"]}}
    case = {"input": "Go", "approvals": {"look_up": "allow"}, "expect_approvals": ["look_up"]}
    turns = call("ask_clerk", message="Go"), call("look_up", order="9"), "Found.", "Done."
    team = {"spec": {"sub_agents": ["clerk"]}, "agents": {"clerk": clerk}}
    result = await result_of(model_server, case | {"expect_no_calls": ["look_up"]}, *turns, **team)
    assert result.detail == 'It called look_up with {"order": "9"}, which it must not.'
    assert model_server.requests[2].results == ["found"]


async def test_stubs_answer_the_callers_tools(model_server):
    case = {"input": "Where?", "expect_calls": ["locate"], **LOCATE}
    result = await result_of(model_server, case, call("locate"), "In Rome.")
    assert (result.status, model_server.requests[1].results) == ("passed", ["Rome"])

    refused = await result_of(model_server, case, spec={"llm": {"client_tools": False}})
    assert refused.status == "error" and "never offered" in refused.detail

    model_server.respond(lambda seen: call("locate"))
    assert "still calling the caller's tools" in (await result_of(model_server, case)).detail


async def test_a_remote_agent_takes_turns_and_the_callers_tools():
    turns = [
        {"input": "Where?", "expect_calls": ["locate"], "expect_not_contains": "Paris"},
        {"input": "Thanks", "expect_no_calls": ["locate", "refund"]},
    ]
    with agui.RemoteAgent() as remote:
        remote.script(
            agui.run(*agui.tool("c1", "locate", "{}")),
            agui.run(*agui.text("<think>Paris?</think>Rome.")),
            agui.run(*agui.text("Welcome.")),
        )
        spec = {"remote": {"url": remote.url}}
        result = await result_of(None, {"turns": turns, **LOCATE}, spec=spec)
    assert (result.status, result.trials[0].tools) == ("passed", ["locate"]), result.detail
    roles = [message["role"] for message in remote.requests[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
    assert "'refund', whose spelling cannot be checked" in result.warnings[0]
