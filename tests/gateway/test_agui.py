"""AG-UI, read by npm's client, which refuses events that are out of order."""

import json
import threading

import pytest

from tests.support.model_server import Call, Turn, call
from tests.support.protocols import run_agui, said
from tests.support.remote_agents import RemoteAgent, event, run, text, tool

TEXT = ["TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"]
CALL = ["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END"]
THOUGHT = [
    "REASONING_START",
    *(f"REASONING_MESSAGE_{phase}" for phase in ("START", "CONTENT", "END")),
    "REASONING_END",
]
TOOLS = [{"name": "confirm", "description": "Asks the user.", "parameters": {"type": "object"}}]
SUM = Call("calculator", {"expression": "6*7"})


def post(platform, slug="faq", headers=None, **fields):
    body = {"threadId": "t", "runId": "r", "messages": [said("Hello")], **fields}
    headers = platform.headers | (headers or {})
    return platform.http.post(f"{platform.gateway(slug)}/agui", json=body, headers=headers)


def test_reasoning_text_and_tools_come_in_order(platform, faq, model_server):
    model_server.script(Turn("Let me see.", [SUM], reasoning="Multiply."), "It is 42.", "Yes.")
    context = [{"description": "The open page", "value": "/pricing"}]
    first = run_agui(platform, "faq", "6 times 7?", runId="mine", context=context)

    steps = [*THOUGHT, *TEXT, *CALL, "TOOL_CALL_RESULT", *TEXT]
    assert (first.error, first.types) == (None, ["RUN_STARTED", *steps, "RUN_FINISHED"])
    shown = [(message["role"], message["content"]) for message in first.messages[1:]]
    answers = [("assistant", "Let me see."), ("tool", "42"), ("assistant", "It is 42.")]
    assert shown == [("reasoning", "Multiply."), *answers]
    assert first.events[-1]["runId"] == "mine"
    assert first.events[-1]["usage"][0]["inputTokens"] == 20
    assert model_server.requests[0].system.endswith("The open page:\n/pricing")

    assert run_agui(platform, "faq", [*first.messages, said("Sure?")]).error is None
    assert model_server.requests[-1].entries[2:] == [*answers, ("user", "Sure?")]
    assert {run["channel"] for run in platform.get("/runs")} == {"agui"}


def test_subagents_nest_and_stay_out_of_the_next_prompt(platform, model_server):
    llm = {"connection": "main"}
    platform.agent("leaf", llm=llm, instructions="leaf")
    platform.agent("broken", llm=llm, instructions="broken")
    platform.agent("middle", llm=llm, instructions="middle", sub_agents=["leaf"])
    platform.staged("lead", llm=llm, instructions="lead", sub_agents=["middle", "broken"])
    asks = {"lead": ["middle", "broken"], "middle": ["leaf"]}

    def respond(seen):
        name = seen.system.split()[0]
        if name in asks and not seen.turn:
            calls = [Call(f"ask_{s}", {"message": "Go"}, f"c{n}") for n, s in enumerate(asks[name])]
            return Turn(calls=calls)
        return Turn(status=400) if name == "broken" else Turn(f"{name} is done")

    model_server.respond(respond)
    first = run_agui(platform, "lead", "Work")

    assert first.error is None
    started = {each["name"]: each for each in first.of("SUBAGENT_STARTED")}
    ids = {name: each["subagentRunId"] for name, each in started.items()}
    assert started["leaf"]["parentSubagentRunId"] == ids["middle"]
    calls = {each["toolCallId"]: each["toolCallName"] for each in first.of("TOOL_CALL_START")}
    assert all(calls[each["parentToolCallId"]] == f"ask_{n}" for n, each in started.items())
    assert [e["result"] for e in first.of("SUBAGENT_FINISHED")] == [
        "leaf is done",
        "middle is done",
    ]
    assert [each["subagentRunId"] for each in first.of("SUBAGENT_ERROR")] == [ids["broken"]]
    assert {m.get("subagentRunId") for m in first.messages} == {None, ids["leaf"], ids["middle"]}

    run_agui(platform, "lead", [*first.messages, said("More")])
    assert "leaf is done" not in model_server.requests[-1].raw.decode()


@pytest.mark.parametrize("wire", ["chat", "messages", "responses"])
def test_a_client_tool_in_a_mixed_round_goes_on_with_nothing_lost_or_twice(
    platform, model_server, wire
):
    model_server.validate = True
    platform.connect(model_server, wire=wire)
    tools = [{"type": "builtin", "name": "calculator"}]
    platform.staged("shop", llm={"connection": "main"}, tools=tools)
    mixed = Turn("Asking.", [Call("confirm", {"total": 42}), SUM], reasoning="Private thought.")
    model_server.script(call("calculator", expression="1+1"), mixed, "Bought.")

    first = run_agui(platform, "shop", "Buy", tools=TOOLS)
    [id] = first.events[-1]["outcome"]["pendingToolCallIds"]
    assert first.of("TOOL_CALL_START")[-1]["toolCallName"] == "confirm"
    result = {"id": "mine", "role": "tool", "toolCallId": id, "content": "yes"}
    second = run_agui(platform, "shop", [*first.messages, result], tools=TOOLS)

    assert second.messages[-1]["content"] == "Bought."
    last = model_server.requests[-1]
    assert (last.results, last.turn) == (["2", "yes", "42"], 2)
    assert wire == "chat" or "Private thought." in last.raw.decode()


def test_a_failure_in_mid_stream_closes_the_message_and_ends_once(platform, faq, model_server):
    model_server.script(Turn("Let me see.", [SUM]), Turn("It is 42.", then="drop"))
    failed = run_agui(platform, "faq", "Go")
    steps = [*TEXT, *CALL, "TOOL_CALL_RESULT", *TEXT]
    assert failed.types == ["RUN_STARTED", *steps, "RUN_ERROR"]
    assert failed.events[-1]["code"] == "502"


def test_a_remote_agent_s_interleaved_events_come_out_in_order(platform):
    started = event("SUBAGENT_STARTED", subagentRunId="s", name="helper")
    *opening, result = tool("c1", "look", "{}", result="found")
    script = [*opening, *text("Waiting."), started, *text("Hm.", id="m2", subagentRunId="s")]
    with RemoteAgent() as remote:
        remote.script(run(*script, result, *text("Done.", id="m3")))
        platform.staged("far", remote={"url": remote.url})
        first = run_agui(platform, "far", "Go")
        assert (first.error, first.messages[-1]["content"]) == (None, "Done.")
        assert len(first.of("SUBAGENT_FINISHED")) == 1
        run_agui(platform, "far", [*first.messages, said("More")])
    roles = [message["role"] for message in remote.requests[-1].body["messages"]]
    assert roles[:3] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(("given", "status"), [(429, 429), (500, 502)])
def test_an_early_failure_has_its_own_status(platform, faq, model_server, given, status):
    model_server.script(Turn(status=given))
    response = post(platform)
    assert (response.status_code, response.json()["type"]) == (status, "RUN_ERROR")


def test_a_failure_after_a_keep_alive_still_starts_its_run(
    platform, faq, model_server, monkeypatch
):
    monkeypatch.setattr("greenroom.server.gateway.exchange.KEEP_ALIVE_S", 0)
    monkeypatch.setattr("greenroom.server.gateway.relay.TICK_S", 0.01)
    model_server.script(Turn(status=500, hold=(hold := threading.Event())))
    body = {"threadId": "t", "runId": "r", "messages": [said("Hello")]}
    url = f"{platform.gateway('faq')}/agui"
    with platform.http.stream("POST", url, json=body, headers=platform.headers) as response:
        hold.set()
        lines = [line for line in response.iter_lines() if line.startswith("data:")]
    assert [json.loads(line[5:])["type"] for line in lines] == ["RUN_STARTED", "RUN_ERROR"]


def test_nothing_is_sent_empty_or_null_and_nulls_are_taken(platform, faq, model_server):
    model_server.script(Turn(["", "Hi", ""]))
    response = post(platform, tools=None, context=None, state=None, parentRunId=None)
    assert response.text.count("TEXT_MESSAGE_CONTENT") == 1
    assert "null" not in response.text and '""' not in response.text


def test_a_call_that_the_user_stopped_does_not_spoil_the_thread(platform, faq, model_server):
    model_server.script("Fine.")
    asked = {"id": "c", "type": "function", "function": {"name": "confirm", "arguments": ""}}
    dangling = {"id": "a", "role": "assistant", "toolCalls": [asked]}
    assert post(platform, messages=[said("Buy"), dangling, said("Never mind")]).status_code == 200
    assert model_server.requests[0].results == ["Error: the caller gave this call no result."]


def test_images_reach_the_model_and_other_files_are_named(platform, faq, model_server):
    model_server.script("Seen.")
    data = {"type": "data", "value": "aGk="}
    parts = [
        {"type": "image", "source": data | {"mimeType": "image/png"}},
        {"type": "image", "source": {"type": "url", "value": "file:///a.png"}},
        {
            "type": "document",
            "source": data | {"mimeType": "application/pdf"},
            "metadata": {"filename": "a.pdf"},
        },
    ]
    post(platform, messages=[said(parts)])
    image, *names = model_server.requests[0].body["messages"][1]["content"][:3]
    assert image["image_url"]["url"] == "data:image/png;base64,aGk="
    assert [name["text"] for name in names] == ["[Attached: file:///a.png]", "[Attached: a.pdf]"]


def test_a_bad_request_names_its_field(platform, faq):
    stray = {"id": "x", "role": "tool", "toolCallId": "none", "content": ""}
    for fields, path in [
        ({"messages": []}, "messages"),
        ({"messages": [said("")]}, "messages"),
        ({"messages": [said("Hi"), stray]}, "messages[1].toolCallId"),
        ({"tools": [{"name": "a b", "description": ""}]}, "tools[0].name"),
        ({"tools": [{"name": "a", "description": "", "parameters": 1}]}, "tools[0].parameters"),
        ({"threadId": None}, "threadId"),
    ]:
        response = post(platform, **fields)
        assert (response.status_code, response.json()["message"].split(":")[0]) == (400, path)
