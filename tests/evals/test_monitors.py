"""Monitors in a spec, and their verdicts on a finished run, with no server."""

import json

import pytest

from greenroom.agents.problems import SpecError
from greenroom.agents.spec.advice import bundle_warnings
from greenroom.agents.spec.checks import Checks
from greenroom.agents.spec.validate import validate_spec
from greenroom.cli.spec_files import read_spec_files
from greenroom.evals.calls import SeenCall
from greenroom.evals.judge import NO_JUDGE, Evidence, JudgeModel
from greenroom.evals.monitors import score
from greenroom.models.connection import Connection
from greenroom.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from greenroom.runtime.served.runner import Runner
from tests.support.evals import verdict
from tests.support.model_server import Turn
from tests.support.served import FakeHost, bundle_of

POLITE = {"name": "polite", "judge": "It is polite."}
REFUND = SeenCall(ToolCall("1", "refund", '{"order": 17}'), asked=True)
RUN = Evidence.of([UserMessage.of("Refund 17.")], [REFUND], '<think>No.</think>{"done": true}')
# For each check: what holds of RUN, and what does not.
CHECKS = {
    "expect_contains": ("DONE", "No."),
    "expect_not_contains": ("No.", "done"),
    "expect_regex": ("^.{0,20}$", "^.{0,5}$"),
    "expect_json": ({"required": ["done"]}, {"required": ["id"]}),
    "expect_tools": (["refund"], ["lookup"]),
    "expect_calls": ([{"tool": "refund", "arguments": {"order": "17"}}], ["lookup"]),
    "expect_no_calls": (["lookup"], ["refund"]),
    "expect_approvals": (["refund"], ["lookup"]),
}


async def scored(server, monitors, *turns, run=RUN, **spec):
    bundle = bundle_of({"monitors": monitors, **spec}, connection=server and server.connection())
    if server:
        server.script(*turns)
    async with Runner(FakeHost(), allow_hosts=["127.0.0.1"]) as runner:
        judge = JudgeModel.of(bundle, runner, "", lambda event: None)
        return await score(bundle.spec.monitors, run, judge)


@pytest.mark.parametrize("key", [key for key in Checks.model_fields if key != "judge"])
async def test_a_monitor_takes_every_check_of_a_case(key):
    holds, fails = CHECKS[key]
    verdicts = await scored(None, [{"name": "a", key: holds}, {"name": "b", key: fails}])
    assert {name: each.status for name, each in verdicts.items()} == {"a": "passed", "b": "failed"}


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (verdict(True), "passed"),
        (verdict(False), "failed"),
        (Turn("PASS"), "error"),
        (Turn(status=500, headers={"Retry-After": "0"}), "error"),
    ],
)
async def test_a_judge_that_cannot_tell_is_no_failure(model_server, reply, status):
    assert (await scored(model_server, [POLITE], *[reply] * 9))["polite"].status == status


async def test_the_judge_is_not_paid_for_a_run_that_failed_another_check(model_server):
    verdicts = await scored(model_server, [POLITE | {"expect_contains": "sorry"}])
    assert (verdicts["polite"].status, model_server.requests) == ("failed", [])


async def test_with_no_model_to_judge_a_deploy_warns_and_the_verdict_is_an_error():
    found = (await scored(None, [POLITE]))["polite"]
    assert (found.status, found.detail) == ("error", NO_JUDGE)
    assert "the monitor 'polite'" in str(bundle_warnings(bundle_of({"monitors": [POLITE]}), "prod"))


async def test_the_judge_sees_the_latest_turns_and_the_calls_that_the_caller_ran(model_server):
    messages = [
        *(UserMessage.of(letter * 30_000) for letter in "abc"),
        AssistantMessage((Text("Which one?"), ToolCall("0", "earlier", "{}"))),
        ToolResult("0", (Text("old"),)),
        UserMessage.of("Order 17."),
        AssistantMessage((ToolCall("1", "locate", "{}"),)),
        ToolResult("1", (Text("In Oslo"),)),
    ]
    await scored(model_server, [POLITE], verdict(True), run=Evidence.of(messages, [REFUND], "Ok."))
    record = json.loads(model_server.requests[0].last.partition("Record:")[2])
    assert [turn["content"][:2] for turn in record["earlier_turns"]] == ["bb", "cc", "Wh"]
    assert [(c["tool"], c["result"]) for c in record["tool_calls"]] == [
        ("locate", "In Oslo"),
        ("refund", None),
    ]
    assert (record["input"], record["answer"]) == ("Order 17.", "Ok.")


async def test_the_judge_sees_no_secret_that_the_agents_model_did_not(model_server):
    said = 'password = "correct-horse-battery"'
    call = SeenCall(ToolCall("1", "read", "{}"), result=ToolResult("1", (Text(said),)))
    run = Evidence.of([UserMessage.of(said), UserMessage.of(said)], [call], "Ok.")
    await scored(model_server, [POLITE], verdict(True), run=run, llm={"redact_secrets": True})
    asked = model_server.requests[0].last
    assert (asked.count("[REDACTED]"), "horse" in asked) == (3, False)


@pytest.mark.parametrize(
    ("monitor", "path", "said"),
    [
        ({"name": "a"}, "monitors[1]", "has no check"),
        ({"judge": "Kind."}, "monitors[1].name", "is required"),
        (POLITE, "monitors[1]", "is already monitors[0]"),
        ({"name": "a\tb", "judge": "Kind."}, "monitors[1].name", "one line"),
        ({"name": "a", "judge": None}, "monitors[1].judge", "is blank"),
        ({"name": "a", "judge": "Kind.", "sample": 10}, "monitors[1].sample", "0.1 or 10%"),
        ({"name": "a", "judge": "Kind.", "sample": 0}, "monitors[1].sample", "above 0"),
        ({"name": "a", "judge": "Kind.", "sample": "x%"}, "monitors[1].sample", "a number"),
        ({"name": "a", "workspace": {"check": "make"}}, "monitors[1].workspace", "only for a case"),
        ({"name": "a", "expect_contain": "x"}, "monitors[1].expect_contain", "'expect_contains'"),
    ],
)
def test_a_bad_monitor_is_refused_with_its_place(monitor, path, said):
    with pytest.raises(SpecError) as refused:
        validate_spec({"monitors": [POLITE, monitor]})
    assert said in {fault.path: fault.message for fault in refused.value.errors}[path]


def test_the_judge_of_a_monitor_is_frozen_in_the_bundle():
    base, own = Connection("base", model="wise"), Connection("own", model="quick")
    llm = {"connection": "base", "stage": {"connection": "own"}, "prod": {"connection": "own"}}
    assert list(bundle_of({"llm": llm}, connections=[base, own]).connections) == ["own"]
    bundle = bundle_of({"llm": llm, "monitors": [POLITE]}, connections=[base, own])
    assert bundle.judge() == (base, "wise")


async def test_a_definition_has_monitors_beside_its_tests(tmp_path):
    path = tmp_path / "a.md"
    head = "---\ndescription: A\nmodel: c\nsandbox: false\nmonitors:"
    path.write_text(f"{head}\n  - name: polite\n    sample: 10%\n    judge: Kind.\n---\nHelp.")
    (agent,) = (await read_spec_files([path])).content.agents
    assert agent.spec.document()["monitors"] == [POLITE | {"sample": 0.1, "judge": "Kind."}]
    path.write_text(f"{head}\n  - name: polite\n    judge: Kind.\n    sample: 7\n---\nHelp.")
    with pytest.raises(SpecError, match="at most 1") as refused:
        await read_spec_files([path])
    assert refused.value.errors[0].line == 8
    path.write_text(f"{head} [cpu, disk]\n---\nHelp.")
    assert "monitors is ignored" in str((await read_spec_files([path])).warnings)
