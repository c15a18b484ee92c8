"""What a run keeps of what was said, where, and how one person's is erased."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from greenroom.models.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from greenroom.platform.metering import conversation
from greenroom.platform.metering.conversation import Conversation, conversation_in, texts_in
from greenroom.runtime import transcript
from tests.support.channels import CHANNELS, said_in, send
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.end_users import complete, naming
from tests.support.gateway import user
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import Turn, call
from tests.support.otlp import receiver
from tests.support.quality import counts, feedback
from tests.support.replicas import replica
from tests.support.runs import tables_with
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)

CALCULATOR = {"type": "builtin", "name": "calculator"}
MONITORS = [{"name": "kind", "judge": "It is kind."}, {"name": "sum", "expect_contains": "42"}]
CLIENT_TOOL = {"type": "function", "function": {"name": "weather", "parameters": {}}}


def parrot(seen):
    """Passes the user's words to a tool, and repeats them. As a judge, it quotes its record."""
    words = seen.user_texts[-1]
    if words.startswith("Rubric:"):
        return Turn(json.dumps({"reason": words[-200:], "pass": False}))
    if seen.entries[-1][0] == "tool":
        return call("weather", city=words) if "weather" in seen.tools else Turn(f"So: {words}")
    if "refund" in words:
        return call("refund", why=words)
    if "memory__remember" in seen.tools:
        return call("memory__remember", content=words)
    return call("calculator", expression=words)


def release(platform, model_server, slug="faq", **spec):
    platform.connect(model_server)
    model_server.respond(parrot)
    platform.staged(slug, **{"llm": MAIN, "tools": [CALCULATOR]} | spec)
    platform.promote(slug)


def latest(platform, **query):
    return platform.get(f"/runs/{platform.get('/runs', params=query)[0]['id']}")


@on_sqlite
def test_every_channel_keeps_the_whole_turn(platform, model_server):
    release(platform, model_server)
    platform.put("/agents/faq/text", {"keep": True})
    for channel in CHANNELS:
        send(platform, "faq", channel, "6*7", "ana")
        run = latest(platform)
        assert (run["channel"], run["asked"], run["conversation"]["given"]) == (channel, "6*7", 1)
        assert said_in(run) == [
            ("user", "6*7"),
            ("assistant", '{"expression": "6*7"}'),
            ("tool", "42"),
            ("assistant", "So: 6*7"),
        ]


@on_sqlite
def test_the_history_is_kept_however_the_caller_gives_it(platform, model_server):
    release(platform, model_server, llm=MAIN | {"client_tools": True})
    platform.put("/agents/faq/text", {"keep": True})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        user([{"type": "text", "text": "Hi"}, image]),
        {"role": "assistant", "content": "Hello."},
        user("1+1"),
    ]
    complete(platform, "faq", "prod", messages=messages, tools=[CLIENT_TOOL])
    kept = (run := latest(platform))["conversation"]
    assert [role for role, _ in said_in(run)][:5] == [*["user", "assistant"] * 2, "tool"]
    assert said_in(run)[0] == ("user", "Hi\n\n[An image, which is not kept.]")
    assert (kept["system"], kept["images"], kept["cut"]) == ("Be brief.", 1, False)
    assert [tool["name"] for tool in kept["client_tools"]] == ["weather"]

    first = send(platform, "faq", "responses", "1+1", "ana").json()["id"]
    send(platform, "faq", "responses", "2+2", "ana", previous_response_id=first)
    job = send(platform, "faq", "job", "1+1", "ana").json()["id"]
    platform.post(f"/jobs/{job}/messages", {"message": "2+2"})
    followed = [platform.get(f"/runs/{run['id']}") for run in platform.get("/runs?text=4")]
    assert [run["channel"] for run in followed] == ["job", "responses"]
    for run in followed:
        assert [text for role, text in said_in(run) if role == "user"] == ["1+1", "2+2"]
        assert run["conversation"]["given"] == 5


def test_a_conversation_of_any_size_is_bounded_and_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr(conversation, "MAX_ITEMS", 20)
    chance = random.Random(18)
    for _ in range(200):
        messages = []
        for number in range(chance.randint(1, 8)):
            words = ["é" * chance.choice([1, 30, 300, 3000]) for _ in range(3)]
            called = ToolCall(str(number), "tool", words[1])
            messages += [UserMessage.of(words[0]), AssistantMessage((called,))]
            messages.append(ToolResult(called.id, (Text(words[2]),)))
        whole = Conversation(tuple(messages), len(messages) - 2)
        document = json.loads(json.dumps(whole.document(2000)))
        kept = conversation_in({"conversation": document})
        assert sum(map(len, texts_in(document))) <= 2000 + 30 * len(kept.messages)
        assert kept.cut == (kept.messages != whole.messages)
        assert kept.left_out + len(kept.messages) == len(messages)
        assert kept.left_out + kept.given == whole.given and kept.messages[0].role != "tool"
        assert kept.messages[-1].call_id == messages[-1].call_id


def test_its_messages_are_spelled_as_in_an_event_log():
    messages = (UserMessage.of("Hi"), AssistantMessage((Text("So."), ToolCall("1", "f", "{}"))))
    stored = Conversation(messages, 1).document()["messages"]
    logged = [json.loads(transcript.encode(message)) for message in messages]
    for mine, theirs in zip(stored, logged, strict=True):
        parts = zip(mine.pop("parts"), theirs["parts"], strict=True)
        assert mine.items() <= theirs.items() and all(a.items() <= b.items() for a, b in parts)


def test_text_is_kept_for_one_agent_or_for_all(platform, greenroom):
    for slug in ("a", "b"):
        platform.staged(slug)
        platform.promote(slug)

    def kept():
        runs = (platform.chat(slug, "Hi", "prod")["run"] for slug in ("a", "b"))
        return [bool(platform.get(f"/runs/{run}")["conversation"]) for run in runs]

    def switch(*arguments):
        return greenroom("runs", "text", *arguments, env=platform.env).stdout

    assert kept() == [False, False]
    platform.key("release").put("/agents/a/text", {"keep": True}, status=403)
    assert "the text of a." in switch("on", "a") and kept() == [True, False]
    assert "every agent" in switch("on") and kept() == [True, True]
    assert "That includes a." in switch("off", "a") and kept() == [True, True]
    assert "no agent" in switch("off") and kept() == [False, False]
    platform.put("/agents/typo/text", {"keep": True}, status=404)
    assert "typo" in platform.put("/settings", {"keep_text_of": ["typo"]}, status=422)["detail"]

    console = Console(platform.url, platform.token)
    console.post("/agents/b/runs/text", keep="true")
    assert kept() == [False, True] and "/dlp/text/b" in console.get("/dlp").text
    platform.delete("/agents/b")  # A later agent of that name does not inherit it.
    assert platform.get("/settings")["keep_text_of"] == []


def test_with_text_off_a_call_leaves_none_in_the_database(platform, model_server):
    release(platform, model_server, monitors=MONITORS)
    # The others store what their caller needs in order to go on, encrypted, and for a day.
    ordinary = [each for each in CHANNELS if each not in ("a2a", "job")]
    for channel in ordinary:
        unstored = {"store": False} if channel == "responses" else {}
        send(platform, "faq", channel, "zanzibar", "ana", **unstored)
        feedback(platform, latest(platform)["id"])
    assert counts(platform)["kind"][1] == len(ordinary)
    assert tables_with(platform, "zanzibar") == set()

    send(platform, "faq", "a2a", "zanzibar", "ana")
    send(platform, "faq", "responses", "zanzibar", "ana")
    counts(platform)
    assert tables_with(platform, "zanzibar") == {"event_log_records"}


def test_with_text_off_none_is_in_the_logs_or_the_traces(greenroom, model_server):
    with receiver() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with replica(greenroom, "--log-level", "debug", **env) as server:
            server.connect(model_server)
            model_server.respond(parrot)
            case = {"name": "It adds.", "input": "1+1"}
            server.agent("faq", llm=MAIN, tools=[CALCULATOR], monitors=MONITORS, tests=[case])
            server.post("/agents/faq/ship", {})
            server.put("/settings", {"text_in_traces": True})
            for channel in CHANNELS:
                send(server, "faq", channel, "zanzibar", "ana")
            feedback(server, latest(server)["id"], comment="zanzibar")
            assert counts(server)["kind"][1] == len(CHANNELS)
            server.stop()
            logs = server.stderr
    assert logs.count("A run ended.") > len(CHANNELS) and "zanzibar" not in logs
    assert len(collector.spans) > 4 * len(CHANNELS)
    assert not [span for span in collector.spans if "zanzibar" in str(span.proto)]


def test_erasing_a_user_leaves_nothing_of_theirs_and_all_of_another_s(
    platform, model_server, shop, greenroom
):
    spec = refunder(shop, llm=MAIN | {"client_tools": True}, monitors=MONITORS)
    spec["tools"][0]["parameters"] = {"properties": {"why": {"type": "string"}}}
    release(platform, model_server, **spec, memory={"scope": "user"})
    release(platform, model_server, "shared", memory={"scope": "agent"})
    platform.put("/settings", {"keep_production_text": True})
    responses = {}
    for who, word in (("ana/é", "zanzibar"), ("ben", "timbuktu")):
        for channel in CHANNELS:
            send(platform, "faq", channel, word, who)
            feedback(platform, latest(platform)["id"], comment=word)
        responses[who] = send(platform, "faq", "responses", word, who).json()["id"]
        send(platform, "faq", "openai", word, who, tools=[CLIENT_TOOL])  # has hidden turns
        send(platform, "shared", "openai", word, who)
        for _ in ("decided", "waiting"):
            job = send(platform, "faq", "openai", f"refund {word}", who).json()["greenroom"]["job"]
        answer(platform, stopped(platform, job)["approvals"][0], reason=word)
        stopped(platform, job)
    counts(platform)
    places = tables_with(platform, "timbuktu")
    assert places >= {"run_traces", "run_texts", "run_feedback", "run_verdicts", "audit"}
    assert places >= {"notes", "jobs", "event_log_records"}
    usage, theirs = platform.get("/usage?by=model"), platform.get("/runs?user=ben")

    platform.key("release").post("/erasures", {"user": "ana/é"}, status=403)
    erased = greenroom("runs", "erase", "ana/é", "--json", env=platform.env).json

    assert (erased["runs"], erased["feedback"], erased["jobs"]) == (15, 9, 3)
    assert tables_with(platform, "zanzibar") == set()
    assert tables_with(platform, "ana/") == {"audit"}  # which says who was erased
    assert tables_with(platform, "timbuktu") >= {t for t in places if "_search" not in t}
    assert (platform.get("/usage?by=model"), platform.get("/runs?user=ben")) == (usage, theirs)
    assert len(platform.get("/runs?text=timbuktu")) == 15 and counts(platform)[None] == (0, 9, 0)
    for who, status in (("ana/é", 404), ("ben", 200)):  # also where memory held it
        api, body = naming(platform, who), {"input": "More", "previous_response_id": responses[who]}
        url = f"{api.gateway('faq', 'prod')}/v1/responses"
        assert api.http.post(url, json=body, headers=api.headers).status_code == status
    [entry] = platform.get("/audit?action=user.erase")
    assert entry["detail"]["user"] == "ana/é"
    again = Console(platform.url, platform.token).post("/dlp/erase", user="ana/é")
    assert "Nothing is stored" in again.json()["notice"]


def test_what_is_on_its_way_in_another_process_is_erased_too(platform, start, model_server, shop):
    spec = refunder(shop, llm=MAIN | {"client_tools": True}, monitors=MONITORS)
    release(platform, model_server, **spec, memory={"scope": "user"})
    platform.put("/settings", {"keep_production_text": True})
    hold, held = threading.Event(), []

    def slowly(seen):
        turn = parrot(seen)
        if not hold.is_set() and ("slow" in seen.last or seen.last.startswith("Rubric:")):
            turn.hold = hold
            held.append(seen)
        return turn

    model_server.respond(slowly)
    with start(token=platform.token) as other, ThreadPoolExecutor() as pool:
        api = naming(other, "ana")
        with patch.object(other.core.database, "record", side_effect=sa.exc.TimeoutError):
            send(other, "faq", "responses", "zanzibar", "ana")
            wait_until(lambda: held)  # Its judge is at work, and its rows are not written.
            slow = {"messages": [user("slow refund zanzibar")], "status": 409}
            calls = [
                pool.submit(send, other, "faq", "responses", "slow zanzibar", "ana"),
                pool.submit(
                    send, other, "faq", "openai", "slow zanzibar", "ana", tools=[CLIENT_TOOL]
                ),
                pool.submit(complete, api, "faq", "prod", **slow),
            ]
            wait_until(lambda: len(held) == 4)
            platform.post("/erasures", {"user": "ana"})
        hold.set()
        for each in calls:
            each.result()
        counts(other)
        assert tables_with(other, "zanzibar") == set()
        assert [run["user"] for run in platform.get("/runs")] == [None] * 4

        send(other, "faq", "responses", "timbuktu", "ana")  # She may come back.
        assert tables_with(other, "timbuktu") >= {"run_texts", "notes", "event_log_records"}


def test_erasing_stops_a_running_job(platform, model_server, echo):
    platform.connect(model_server)
    platform.staged("faq", llm=MAIN)
    platform.post("/agents/faq/job", {"task": "slow zanzibar", "user": "ana", "wait": False})
    wait_until(lambda: model_server.requests)
    assert platform.post("/erasures", {"user": "ana"})["jobs"] == 1
    [run] = wait_until(lambda: platform.get("/runs?status=cancelled"))
    assert run["user"] is None and tables_with(platform, "zanzibar") == set()
