"""`v1/responses`, through the official client."""

import json
import threading
from datetime import timedelta

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel

from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.command import wait_until
from tests.support.gateway import checked_events, user
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.platform import PlatformServer

SAVE = {"type": "function", "name": "save", "parameters": {"type": "object"}}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "text"}}
EDITING = {"type": "namespace", "name": "editing", "description": "", "tools": [PATCH]}
PIXEL = "data:image/png;base64,iVBORw0KGgo="


class Total(BaseModel):
    total: int


@pytest.fixture
def impatient(monkeypatch):
    """An unknown id is refused at once, and not after the wait for another replica's write."""
    monkeypatch.setattr("greenroom.platform.runs.responses.PATIENCE_S", 0)


def ask(client, input="Hello", **options):
    made = client.responses.create(**{"model": "faq", "input": input, **options})
    return made if options.get("stream") else checked(made)


def checked(response):
    Response.model_validate_json(response.to_json(), strict=True)
    return response


def streamed(api, slug="faq", **body):
    events = checked_events(api, f"/gw-stage/{slug}/v1/responses", ResponseStreamEvent, **body)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def result(item, output):
    return {"type": f"{item.type}_output", "call_id": item.call_id, "output": output}


def test_a_whole_answer_with_all_that_a_request_may_hold(platform, faq, model_server):
    model_server.script(Turn('{"total": 42}', usage=(10, 5), cached=(4, 0)))
    parts = [
        {"type": "input_text", "text": "Add up."},
        {"type": "input_image", "image_url": PIXEL, "detail": "auto"},
        {
            "type": "input_file",
            "filename": "a.pdf",
            "file_data": "data:application/pdf;base64,AA==",
        },
    ]
    raw = faq.responses.with_raw_response.parse(
        model="any",
        instructions="In euros.",
        input=[{"role": "developer", "content": "No cents."}, user(parts)],
        text_format=Total,
        max_output_tokens=99,
        tools=[{"type": "web_search"}],
        reasoning={"effort": "low", "summary": "auto"},
        metadata={"ticket": "7"},
        safety_identifier="customer-17",
    )
    made, [seen] = raw.parse(), model_server.requests
    assert (made.output_parsed, made.metadata) == (Total(total=42), {"ticket": "7"})
    assert (made.usage.total_tokens, made.usage.input_tokens_details.cached_tokens) == (15, 4)
    assert (
        raw.headers["x-greenroom-ignored"]
        == "reasoning.effort, reasoning.summary, tools.web_search"
    )
    assert "In euros.\n\nNo cents." in seen.system
    assert PIXEL.encode() in seen.raw
    assert "[Attached: a.pdf]" in seen.user_texts[0]
    assert seen.body["max_tokens"] == 99
    assert checked(faq.responses.retrieve(made.id)).output_text == made.output_text
    platform.run(platform.core.meter.flush())
    run = platform.get(f"/runs/{raw.headers['x-request-id']}")
    assert (run["channel"], run["user"]) == ("responses", "customer-17")
    assert made.id[5:] not in json.dumps(run)
    assert faq.responses.input_tokens.count(input="word " * 400).input_tokens > 500

    model_server.script(Turn("Cut", finish="length"))
    cut = ask(faq, store=False)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_stream_has_reasoning_text_and_each_kind_of_call(platform, faq, model_server):
    calls = [Call("save", {"total": 42}), Call("editing__patch", {"input": "+ a\n"})]
    own = Turn("Let me see.", [Call("calculator", {"expression": "6*7"})], reasoning="Hmm.")
    model_server.script(*[own, Turn("Saving it.", calls)] * 2, "Saved.")
    request = {"input": "Go", "tools": [SAVE, EDITING], "reasoning": {"summary": "auto"}}

    events = streamed(platform, **request)
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert events[-1]["response"]["output"] == done
    with faq.responses.stream(model="faq", store=False, **request) as stream:
        deltas = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        thought, _, saving, patching = (made := stream.get_final_response()).output
    assert deltas == made.output_text == "Let me see.\n\nSaving it."
    assert (thought.summary[0].text, json.loads(saving.arguments)) == ("Hmm.", {"total": 42})
    assert (patching.namespace, patching.name, patching.input) == ("editing", "patch", "+ a\n")

    history = [user("Go"), *(item.to_dict() for item in made.output)]
    results = [result(saving, "ok"), result(patching, "applied")]
    assert ask(faq, [*history, *results], tools=request["tools"]).output_text == "Saved."
    assert model_server.requests[-1].results == ["42", "ok", "applied"]


def test_a_follow_up_goes_on_at_once_at_another_replica(platform, faq, model_server, monkeypatch):
    monkeypatch.setattr("greenroom.platform.runs.responses.MAX_CHAIN", 3)
    model_server.script(call("calculator", expression="6*7"), "It is 42.")
    model_server.script(call("calculator", expression="1+1"), call("save"), "Saved.", "A", "B", "C")
    with PlatformServer(platform.config.data_dir, token=platform.token, works=False) as other:
        there = other.openai("faq")
        there.models.list()
        opening = [{"role": "system", "content": "Inherited."}, user("6*7?")]
        first = ask(faq, opening, instructions="Once only.")
        second = ask(there, "Save it.", previous_response_id=first.id, tools=[SAVE])
        last = ask(faq, [result(second.output[0], "ok")], previous_response_id=second.id)
        platform.run(platform.core.short_logs.flush())
        platform.sql(tables.logs.update().values(expires_at=now() + timedelta(hours=1)))
        for text in "abc":
            last = ask(there, text, previous_response_id=last.id)
    seen = model_server.requests[-1]
    assert seen.user_texts == ["6*7?", "Save it.", "a", "b", "c"]
    assert seen.results == ["42", "2", "ok"]
    assert "Inherited." in seen.system
    assert "Once only." not in seen.system
    logs = {row.id: row for row in platform.sql(tables.logs.select())}
    assert timedelta(hours=23) < logs[last.id].expires_at - now() < timedelta(days=1)
    assert "It is 42" not in str(platform.sql(tables.records.select()))


def test_a_conversation_is_kept_while_it_goes_on_and_ends_with_a_deletion(
    platform, faq, model_server, impatient
):
    model_server.script("One.", "Two.", "Three.", "Four.", "Unstored.")
    first = ask(faq)
    faq.responses.retrieve(first.id)
    platform.sql(tables.logs.update().values(expires_at=now() + timedelta(hours=1)))
    with platform.queries() as queries:
        second = ask(faq, previous_response_id=first.id)
        queries.clear()
        third = ask(faq, previous_response_id=second.id)
    assert (queries, model_server.requests[-1].turn) == ([], 2)
    ask(faq, [user("Hi"), {"id": second.output[0].id}, user("And?")])
    assert model_server.requests[-1].entries[-2] == ("assistant", "Two.")
    [kept] = platform.sql(tables.logs.select().filter_by(id=first.id))
    assert kept.expires_at > now() + timedelta(hours=23)

    faq.responses.delete(first.id)
    for id, why in ((third.id, "earlier response of this conversation"), (first.id, "no stored")):
        with pytest.raises(openai.NotFoundError, match=why) as refused:
            ask(faq, previous_response_id=id)
        assert refused.value.code == "previous_response_not_found"
    platform.sql(tables.logs.update().values(expires_at=now()))
    for id in (first.id, second.id, ask(faq, store=False).id, "nonsense"):
        with pytest.raises(openai.NotFoundError, match="no stored response"):
            faq.responses.retrieve(id)


def test_the_turns_that_a_response_hid_are_kept_and_deleted_with_it(platform, faq, model_server):
    def hidden():
        return platform.sql(tables.logs.select().where(tables.logs.c.id.startswith("call_")))

    model_server.script(call("calculator", expression="6*7"), call("save"), "Saved.")
    first = ask(faq, tools=[SAVE])
    platform.sql(tables.logs.update().values(expires_at=now() + timedelta(hours=1)))
    ask(faq, [result(first.output[0], "ok")], previous_response_id=first.id)
    platform.run(platform.core.short_logs.flush())
    assert hidden()[0].expires_at > now() + timedelta(hours=23)
    faq.responses.delete(first.id)
    assert not hidden()


@pytest.mark.parametrize("background", [False, True])
def test_a_conversation_cannot_grow_without_end(platform, monkeypatch, background):
    for name in ("MAX_SIZE", "RECENT_ROOM"):
        monkeypatch.setattr(f"greenroom.platform.runs.responses.{name}", 3000)
    platform.staged("faq")
    client, id = platform.openai("faq"), None
    for _ in range(2):
        events = ask(client, "a" * 900, previous_response_id=id, background=background, stream=True)
        id = list(events)[-1].response.id
    with pytest.raises(openai.BadRequestError, match="Start a new one") as refused:
        ask(client, previous_response_id=id)
    assert refused.value.code == "context_length_exceeded"


def test_a_quiet_stream_starts_and_is_kept_alive_by_events(faq, model_server, monkeypatch):
    monkeypatch.setattr("greenroom.server.gateway.exchange.KEEP_ALIVE_S", 0)
    monkeypatch.setattr("greenroom.server.gateway.relay.TICK_S", 0.01)
    model_server.script(Turn("Late.", hold=(hold := threading.Event())))
    with faq.responses.stream(model="faq", input="Go") as stream:
        events = [next(stream) for _ in range(3)]
        hold.set()
        events += stream
        assert stream.get_final_response().output_text == "Late."
    assert [e.type for e in events[:3]] == ["response.created", "response.in_progress", "keepalive"]
    assert [e.sequence_number for e in events] == list(range(len(events)))


def test_a_response_is_only_its_keys_and_its_users(platform, faq, model_server, impatient):
    platform.promote("faq")
    backend = platform.key("invoke", names_users=True)

    def as_user(name):
        return backend.with_token(backend.post("/agents/faq/tokens", {"user": name})["token"])

    own, other = as_user("customer-17"), as_user("customer-18")
    model_server.respond(lambda seen: Turn("Private."))
    made = [ask(own.openai(), background=flag, user="customer-18") for flag in (False, True)]
    stopped(own, made[1].greenroom["job"])
    for id in (each.id for each in made):
        for reader in (own, backend):
            assert reader.openai().responses.retrieve(id).output_text == "Private."
        for stranger in (other.openai(), other.openai("faq", "prod"), platform.openai()):
            for attempt in ("retrieve", "cancel", "delete"):
                with pytest.raises(openai.NotFoundError):
                    getattr(stranger.responses, attempt)(id)
            with pytest.raises(openai.NotFoundError):
                ask(stranger, previous_response_id=id, user="customer-17")
            with pytest.raises(openai.NotFoundError):
                ask(stranger, [{"type": "item_reference", "id": f"msg_{id[5:]}_0"}])


def test_a_background_response_is_a_job(platform, faq, model_server):
    client, hold = platform.key("invoke").openai("faq"), threading.Event()
    model_server.script(Turn(calls=[Call("save")], hold=hold), "Saved.")
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "AA=="}
    history = [user("Hi"), {"role": "assistant", "content": "Yes?"}, user([file])]
    queued = ask(client, history, background=True, tools=[SAVE], instructions="In euros.")
    assert (queued.status, queued.output) == ("queued", [])
    with pytest.raises(openai.ConflictError, match="has not ended"):
        ask(client, previous_response_id=queued.id)
    hold.set()
    with client.responses.stream(response_id=queued.id) as stream:
        [saving] = stream.get_final_response().output
    assert platform.get(f"/jobs/{queued.greenroom['job']}")["status"] == "passed"
    [seen] = model_server.requests
    assert ("In euros." in seen.system, seen.user_texts[0], seen.turn) == (True, "Hi", 1)
    assert "a.pdf" in seen.user_texts[-1]

    following = {"input": [result(saving, "ok")], "previous_response_id": queued.id}
    events = list(ask(client, **following, background=True, stream=True))
    made = checked(events[-1].response)
    assert (made.output_text, model_server.requests[-1].results) == ("Saved.", ["ok"])
    rest = client.responses.retrieve(made.id, stream=True, starting_after=events[3].sequence_number)
    assert [(e.type, e.sequence_number) for e in rest] == [
        (e.type, e.sequence_number) for e in events[4:]
    ]

    model_server.script(Turn("Never.", hold=threading.Event()))
    running = ask(client, background=True)
    wait_until(lambda: len(model_server.requests) == 3)
    assert checked(client.responses.cancel(running.id)).status == "cancelled"
    assert client.responses.cancel(made.id).status == "completed"
    wait_until(lambda: model_server.requests[-1].abandoned)
    failing = ask(client, background=True)
    stopped(platform, failing.greenroom["job"])
    assert "no turn left" in checked(client.responses.retrieve(failing.id)).error.message


def test_a_call_that_waits_says_so_and_is_read_once_it_has_gone_on(platform, shop, model_server):
    platform.staged("faq", **refunder(shop))
    client = (caller := platform.key("invoke")).openai("faq")
    model_server.script(*[Turn("Let me see.", [Call("refund", {"amount": 5})])] * 4)

    whole = ask(client)
    last = streamed(caller, input="Go")[-1]["response"]
    parsed = client.responses.parse(model="faq", input="Go", text_format=Total)
    following = ask(client, background=True, stream=True)
    told = next(e.response for e in following if e.response.greenroom["status"] == "waiting")
    approvals = platform.get("/approvals")
    fields = [whole.greenroom, last["greenroom"], parsed.greenroom, told.greenroom]
    assert fields == [{"job": each["job"], "status": "waiting"} for each in approvals]
    assert whole.output_text.startswith("This waits for a person to approve refund.")
    assert last["output"][0]["content"][0]["text"].startswith("Let me see.\n\nThis waits")
    assert "This waits" in parsed.output[0].content[0].refusal
    assert client.responses.retrieve(whole.id).output_text == whole.output_text
    assert client.responses.retrieve(told.id).status == "in_progress"

    model_server.script("Soon.", "Refunded.", "Refunded too.", "Welcome.")
    ask(client, "When?", previous_response_id=whole.id)
    assert "This waits" in model_server.requests[-1].entries[-2][1]
    answer(platform, approvals[0])
    stopped(caller, whole.greenroom["job"])
    assert checked(client.responses.retrieve(whole.id)).output_text == "Refunded."
    answer(platform, approvals[3])
    assert list(following)[-1].response.output_text == "Refunded too."
    ask(client, "Thanks.", previous_response_id=whole.id)
    assert model_server.requests[-1].entries[-2] == ("assistant", "Refunded.")
    assert posted(shop) == [("refund", 5)] * 2


def test_a_tool_choice_narrows_the_tools(faq, model_server):
    allowed = {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "save"}],
    }
    forced = {"type": "custom", "name": "patch"}
    for choice, offered in ((allowed, ["save"]), (forced, ["patch"]), ("none", [])):
        model_server.script("Hi.")
        ask(faq, tools=[SAVE, PATCH], tool_choice=choice)
        seen = model_server.requests[-1]
        assert seen.tools == ["calculator", *offered]
        assert (seen.body.get("tool_choice") == "required") == (choice is forced)


def test_a_tool_with_the_name_of_the_agents_is_named_in_the_run(platform, faq, model_server):
    model_server.script("Hi.")
    ask(faq, tools=[SAVE, SAVE | {"name": "calculator"}])
    platform.run(platform.core.meter.flush())
    steps = platform.get(f"/runs/{platform.get('/runs')[0]['id']}")["steps"]
    assert "The caller's calculator is left out" in str(steps)


def test_errors_before_a_stream_and_within_one(platform, faq, model_server):
    unanswered = {"type": "function_call", "call_id": "a", "name": "save", "arguments": "{}"}
    for fields, param in [
        ({"input": [user("Hi"), unanswered]}, "input"),
        ({"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]}, "input[0]"),
        ({"input": [user([{"type": "input_file", "file_id": "file-1"}])]}, "input"),
        ({"input": [user([{"type": "input_image", "image_url": "file:///a.png"}])]}, "input[0]"),
        ({"input": [{"id": f"msg_{n:024}_0"} for n in range(5001)]}, "input"),
        ({"input": [{"id": f"msg_{1:024}_0"}] * 2}, "input"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True, "store": False}, "store"),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice"),
    ]:
        with pytest.raises(openai.BadRequestError) as refused:
            ask(faq, **fields)
        assert refused.value.param.startswith(param)
    with pytest.raises(openai.InternalServerError, match="no turn left"):
        ask(faq, stream=True)

    model_server.script(*[Turn("One two", then="drop")] * 2)
    with pytest.raises(openai.APIError, match="The agent failed"):
        list(ask(faq, stream=True))
    *_, closed, error, failed = streamed(platform, input="Go")
    assert (closed["type"], error["code"]) == ("response.output_item.done", "agent_failed")
    assert failed["response"]["status"] == "failed"
