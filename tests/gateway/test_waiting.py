"""A call that reaches an approval, in each protocol and with its official client."""

import json
import threading
from datetime import timedelta

import pytest
from a2a.types import a2a_pb2 as types
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import BaseModel

from greenroom.platform.maintenance.retention import sweep
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import until
from tests.support.gateway import ask, text_of, user
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.protocols import a2a_answer, a2a_client, a2a_send, mcp_client, run_agui, said

BY_CALLER = {"approvals": {"by": "caller"}}
WAITING = types.TASK_STATE_INPUT_REQUIRED
CONFIRM = [{"name": "confirm", "description": "Asks the user.", "parameters": {"type": "object"}}]


def refund(amount):
    return Call("refund", {"amount": amount})


@pytest.fixture
def clerk(platform, shop):
    """Stages the agent, and gives a key that may only call it."""

    def stage(**spec):
        platform.staged("clerk", **refunder(shop, **spec))
        return platform.key("invoke")

    return stage


async def test_chat_completions_and_mcp_name_the_job(platform, clerk, shop, model_server):
    class Receipt(BaseModel):
        amount: int

    caller = clerk()
    client = caller.openai("clerk")
    read = [{"type": "function", "function": {"name": "read"}}]
    model_server.script(*[Turn("Let me see.", [refund(5), Call("read")])] * 4, "Refunded.")

    whole = ask(client, tools=read)
    chunks = list(ask(client, stream=True))
    parsed = client.chat.completions.parse(model="", messages=[user("Go")], response_format=Receipt)
    async with mcp_client(caller, "clerk") as mcp:
        result = await mcp.call_tool("clerk", {"message": "Go"})

    approvals = platform.get("/approvals")
    fields = [each.greenroom for each in (whole, chunks[-1], parsed)]
    fields.append(result.structured_content["greenroom"])
    assert fields == [{"job": each["job"], "status": "waiting"} for each in approvals]
    notes = [whole.choices[0].message.content, text_of(chunks)]
    notes += [parsed.choices[0].message.refusal, result.content[0].text]
    assert all(field["job"] in note for field, note in zip(fields, notes, strict=True))
    assert notes[1].startswith("Let me see.\n\nThis waits for a person to approve refund.")
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "stop"
    assert not (whole.choices[0].message.tool_calls or result.is_error or posted(shop))

    answer(platform, approvals[0])
    assert stopped(caller, fields[0]["job"])["result"] == "Refunded."
    assert "there is no tool named 'read'" in model_server.requests[-1].results[1]


def test_a_call_that_needs_no_approval_stores_nothing(platform, clerk, shop, model_server):
    caller = clerk()
    client = caller.openai("clerk")
    model_server.respond(lambda seen: Turn("Hi.") if seen.results else call("look_up", amount=1))

    def calls():
        ask(client)
        assert text_of(ask(client, stream=True)) == "Hi."
        assert '"success"' in post_agui(caller, messages=[said("Hi")]).text

    assert platform.queries_when_warm(calls) == []
    assert platform.sql(tables.logs.select()) == platform.get("/jobs") == []


def post_agui(api, slug="clerk", env="stage", **fields):
    body = {"threadId": "t", "runId": "r", "messages": [], **fields}
    return api.http.post(f"{api.gateway(slug, env)}/agui", json=body, headers=api.headers)


def outcome_of(response):
    return json.loads(response.text.rpartition("data: ")[2])["outcome"]


def interrupts(run):
    assert run.error is None
    return run.events[-1]["outcome"]["interrupts"]


def entry(interrupt, payload=None, status="resolved"):
    given = {"payload": payload} if payload else {}
    return {"interruptId": interrupt["id"], "status": status, **given}


def test_agui_asks_for_two_calls_and_keeps_the_clients_tools(clerk, shop, model_server):
    caller = clerk(**BY_CALLER)
    model_server.validate = True
    calls = [Call("look_up", {"amount": 1}), refund(2), refund(3), Call("confirm")]
    model_server.script(Turn("Let me see.", calls), "Done.")

    first = run_agui(caller, "clerk", "Refund both.", tools=CONFIRM)
    two, three = interrupts(first)
    shown = {each["toolCallId"]: json.loads(each["delta"]) for each in first.of("TOOL_CALL_ARGS")}
    assert [shown[each["toolCallId"]] for each in (two, three)] == [{"amount": 2}, {"amount": 3}]
    assert (two["reason"], two["responseSchema"]["required"]) == ("tool_call", ["approved"])
    assert 'refund {"amount": 2}' in two["message"]

    resume = [entry(two, {"approved": False, "reason": "Late."}), entry(three, {"approved": True})]
    second = run_agui(caller, "clerk", first.messages, resume=resume)
    assert [each["toolCallName"] for each in second.of("TOOL_CALL_START")] == ["confirm"]
    results = {each["toolCallId"]: each["content"] for each in second.of("TOOL_CALL_RESULT")}
    assert len(results) == 2 and "Late." in results[two["toolCallId"]]
    assert stopped(caller, two["metadata"]["greenroom"]["job"])["status"] == "passed"
    [id] = second.events[-1]["outcome"]["pendingToolCallIds"]
    assert outcome_of(post_agui(caller, resume=resume))["pendingToolCallIds"] == [id]

    confirmed = {"id": "mine", "role": "tool", "toolCallId": id, "content": "yes"}
    third = run_agui(caller, "clerk", [*second.messages, confirmed], tools=CONFIRM)
    assert third.messages[-1]["content"] == "Done."
    assert model_server.requests[-1].results[1:] == [*results.values(), "yes"]
    assert posted(shop) == [("look_up", 1), ("refund", 3)]


def test_agui_follows_a_subagent_that_the_team_answers(platform, shop, model_server):
    platform.agent("clerk", **refunder(shop))
    platform.staged("desk", llm={"connection": "main"}, sub_agents=["clerk"])
    caller = platform.key("invoke")
    model_server.script(
        call("ask_clerk", message="Refund 7 and 8."),
        call("refund", amount=7),
        Turn("Now the other.", [refund(8)], reasoning="One is left."),
        "The clerk is done.",
        "All done.",
    )
    first = run_agui(caller, "desk", "Go.")
    [seven], [started] = interrupts(first), first.of("SUBAGENT_STARTED")
    [suspended] = first.of("SUBAGENT_FINISHED")
    assert suspended["outcome"] == {"type": "suspended", "interruptIds": [seven["id"]]}
    assert seven["subagentRunId"] == started["subagentRunId"] and "responseSchema" not in seven
    refused = post_agui(caller, "desk", resume=[entry(seven, {"approved": True})])
    assert refused.status_code == 403 and "approve scope" in refused.json()["message"]
    assert outcome_of(post_agui(caller, "desk", resume=[entry(seven)]))["interrupts"] == [seven]

    answer(platform, *platform.get("/approvals"))
    second = run_agui(caller, "desk", first.messages, resume=[entry(seven, {"approved": False})])
    [eight] = interrupts(second)
    assert second.of("SUBAGENT_STARTED") == [started]
    assert [each["toolCallId"] for each in second.of("TOOL_CALL_RESULT")] == [seven["toolCallId"]]
    assert [m["content"] for m in second.messages[-2:]] == ["One is left.", "Now the other."]
    assert second.events[-1]["usage"][0]["inputTokens"] == 10

    answer(platform, *platform.get("/approvals"))
    third = run_agui(caller, "desk", second.messages, resume=[entry(eight)])
    assert (third.error, third.messages[-1]["content"]) == (None, "All done.")
    assert not third.of("TOOL_CALL_START") and len(third.of("TOOL_CALL_RESULT")) == 2
    assert third.of("SUBAGENT_FINISHED")[0]["result"] == "The clerk is done."
    assert posted(shop) == [("refund", 7), ("refund", 8)]


def test_agui_resumes_a_background_task_that_then_gets_more_work(clerk, shop, model_server):
    def respond(seen):
        if seen.user_texts[0] == "Refund 4.":
            return Turn("Refunded.") if seen.results else call("refund", amount=4)
        if not seen.results:
            return call("Task", prompt="Refund 4.")
        if len(seen.results) == 2:
            return Turn("All done.")
        again = call("Task", prompt="Sure?", task_id="task-1", background=False)
        return again if "Refunded." in seen.last else Turn("It is under way.")

    model_server.respond(respond)
    caller = clerk(sandbox=True, **BY_CALLER)
    first = run_agui(caller, "clerk", "Go.")
    resume = [entry(*interrupts(first), {"approved": True})]

    second = run_agui(caller, "clerk", first.messages, resume=resume)

    texts = [m.get("content") for m in second.messages if not m.get("subagentRunId")]
    assert (second.error, texts.count("It is under way."), texts[-1]) == (None, 1, "All done.")
    assert len({each["subagentRunId"] for each in second.of("SUBAGENT_FINISHED")}) == 2
    assert posted(shop) == [("refund", 4)]


def test_agui_resumes_only_its_own_call_as_it_was_shown(platform, clerk, shop, model_server):
    caller = clerk()
    platform.promote("clerk")
    platform.staged("other")
    model_server.script(*[call("refund", amount=5)] * 2, Turn(status=400))
    mine, failing = (
        outcome_of(post_agui(api, messages=[said("Go")]))["interrupts"][0]
        for api in (caller, platform)
    )
    yes = entry(mine, {"approved": True})
    for stranger in [(platform,), (caller, "other"), (caller, "clerk", "prod")]:
        assert post_agui(*stranger, resume=[yes]).status_code == 404
    assert post_agui(platform, resume=[entry(failing), yes]).status_code == 404
    for resume in [
        [entry(mine, {"approved": "yes"})],
        [entry(mine, {"approved": True, "editedArgs": {"amount": 500}})],
        [entry({"id": "other"})],
        [yes, yes],
    ]:
        assert post_agui(caller, resume=resume).json()["message"].startswith("resume[")

    # A key that may not answer can still give up its own call.
    cancelled = {"type": "cancelled"}
    assert outcome_of(post_agui(caller, resume=[entry(mine, status="cancelled")])) == cancelled
    assert stopped(caller, mine["metadata"]["greenroom"]["job"])["status"] == "cancelled"

    assert "RUN_ERROR" in post_agui(platform, resume=[entry(failing, {"approved": False})]).text
    assert outcome_of(post_agui(platform, resume=[entry(failing, status="cancelled")])) == cancelled
    assert posted(shop) == []


def asked_in(status):
    assert status.state == WAITING
    return [MessageToDict(part.data) for part in status.message.parts if part.HasField("data")]


def decision(asked, decision="allow", **fields):
    data = {"approval": asked["approval"], "decision": decision, **fields}
    return ParseDict({"data": data}, types.Part())


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_a2a_caller_answers_two_calls(clerk, shop, model_server, version):
    caller = clerk(**BY_CALLER)
    model_server.script(Turn("Let me see.", [refund(2), refund(3)]), "Done.")
    async with a2a_client(caller, "clerk", version=version) as client:
        first, *_, last = await a2a_send(client, "Refund both.")
        two, three = asked_in(last.status_update.status)
        assert (two["tool"], two["arguments"]) == ("refund", '{"amount": 2}')
        task = {"task_id": first.task.id}
        for parts in [[], [decision(two, "yes")], [decision({"approval": "approval_0"})]]:
            with pytest.raises(errors.InvalidParamsError):
                await a2a_send(client, "allow", *parts, **task)

        *_, last = await a2a_send(client, "", decision(three), **task)
        assert asked_in(last.status_update.status) == [two]
        rest = await a2a_send(client, "", decision(three), decision(two, "deny"), **task)

    assert rest[-1].status_update.status.state == types.TASK_STATE_COMPLETED
    assert (a2a_answer(rest), posted(shop)) == ("Done.", [("refund", 3)])


async def test_an_a2a_task_follows_its_job(platform, shop, model_server, monkeypatch):
    platform.agent("clerk", **refunder(shop))
    platform.staged("desk", llm={"connection": "main"}, sub_agents=["clerk"])
    caller = platform.key("invoke")
    asking = [call("ask_clerk", message="Refund 7."), call("refund", amount=7)]
    model_server.script(*asking, "Sent.", "All done.", "Followed up.", *asking)
    async with (
        a2a_client(caller, "desk", streaming=False) as client,
        a2a_client(caller, "desk") as streaming,
    ):
        [waiting] = await a2a_send(client, "Refund it.", context_id="c")
        id, [asked] = waiting.task.id, asked_in(waiting.task.status)
        assert (asked["askedBy"], asked["mayAnswer"]) == ("clerk", False)
        assert "amount" not in str(waiting.task)
        with pytest.raises(errors.A2AError, match="approve scope"):
            await a2a_send(client, "", decision(asked), task_id=id)

        with monkeypatch.context() as clock:
            for module in ("runs.event_log", "runs.task_table", "maintenance.retention"):
                clock.setattr(f"greenroom.platform.{module}.now", lambda: now() + timedelta(days=2))
            platform.run(sweep(platform.core.database))
            listed = await client.list_tasks(types.ListTasksRequest(status=WAITING))
            assert list(listed.tasks) == [waiting.task]
            following = streaming.subscribe(types.SubscribeToTaskRequest(id=id))
            assert (await anext(following)).task == waiting.task
            answer(platform, {"id": asked["approval"]})
            assert a2a_answer([each async for each in following]) == "All done."
            [row] = platform.sql(tables.logs.select().filter_by(id=id))
            assert round((row.expires_at - now()) / timedelta(days=1)) == 3

        caller.post(f"/jobs/{asked['job']}/messages", {"message": "More."})
        done = await client.get_task(types.GetTaskRequest(id=id))
        assert done.artifacts[0].parts[0].text == "All done."
        [again] = await a2a_send(client, "Again.", context_id="c")
        turns = [("user", "Refund it."), ("assistant", "All done."), ("user", "Again.")]
        assert model_server.requests[-2].entries[-3:] == turns

        cancelled = await client.cancel_task(types.CancelTaskRequest(id=again.task.id))
    assert cancelled.status.state == types.TASK_STATE_CANCELED
    assert stopped(caller, asked_in(again.task.status)[0]["job"])["status"] == "cancelled"
    assert (platform.get("/approvals"), posted(shop)) == ([], [("refund", 7)])


async def test_a_task_that_was_cancelled_asks_nobody(platform, clerk, model_server, monkeypatch):
    monkeypatch.setattr("greenroom.server.gateway.a2a.work.RENEW_S", 60)  # Its run misses it.
    model_server.script(Turn(calls=[refund(5)], hold=(hold := threading.Event())))
    async with a2a_client(clerk(), "clerk", streaming=False) as client:
        [begun] = await a2a_send(client, "Go.", configuration={"return_immediately": True})
        await client.cancel_task(types.CancelTaskRequest(id=begun.task.id))
        hold.set()
        await until(lambda: platform.get("/jobs"))
    assert (platform.get("/jobs")[0]["status"], platform.get("/approvals")) == ("cancelled", [])
