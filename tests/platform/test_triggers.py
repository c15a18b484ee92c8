"""Webhook triggers: what is taken, what their jobs may do, and their replies."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import sqlalchemy as sa
from aiohttp import web

from greenroom.platform.maintenance import retention
from greenroom.platform.runs import outbox
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from greenroom.platform.triggers import deliveries, starting
from tests.support.command import wait_until
from tests.support.console import Console
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import call
from tests.support.triggers import (
    SECRET,
    STAGE_SECRET,
    deliver,
    listed,
    outcomes,
    replied,
    shipped,
    sign,
    webhook,
)
from tests.support.work import MAIN

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)


def sent(shop):
    return [
        (r.path_qs, json.loads(body)) for r, body in zip(shop.requests, shop.bodies, strict=True)
    ]


@on_sqlite
def test_each_senders_signature_and_repeats(platform):
    kinds = ("github", "standard", "slack")
    shipped(platform, *(webhook(kind, kind, when={"go": True}) for kind in kinds))
    body = {"go": True, "text": "Hello", "event_id": "Ev1"}
    for kind in kinds:
        to = {"signature": kind, "path": f"hooks/bot/{kind}"}
        job = deliver(platform, body, **to)["job"]
        # Only GitHub's repeat is known by its whole body.
        again = body if kind == "github" else body | {"retry": 1}
        assert deliver(platform, again, **to) == {"job": job}
        other = body | {"event_id": "Ev2"}
        assert deliver(platform, other, **to, id="msg_2")["job"] not in (job, None)
        assert deliver(platform, {"go": False}, **to, id="msg_3", status=200) == {"job": None}
        deliver(platform, body, **to, secret=STAGE_SECRET, status=401)
        if kind != "github":
            assert "timestamp" in deliver(platform, body, **to, age_s=400, status=401)["detail"]
        assert "Hello" in stopped(platform, job)["result"]
    assert len(platform.get("/jobs")) == 6

    slack = {"signature": "slack", "path": "hooks/bot/slack", "status": 200}
    check = {"type": "url_verification", "challenge": "abc"}
    assert deliver(platform, check, **slack) == {"challenge": "abc"}
    deliver(platform, check, **slack | {"status": 401}, secret=STAGE_SECRET)
    for event in ({"bot_id": "B1"}, {"subtype": "bot_message"}, {"message": {"bot_id": "B1"}}):
        assert deliver(platform, body | {"event": event}, **slack) == {"job": None}
    form = urlencode({"payload": (payload := json.dumps(body | {"text": "a b+c"}))})
    job = deliver(platform, form, path="hooks/bot/github")["job"]
    assert "a b+c" in stopped(platform, job)["result"]
    # Gitea signs only the JSON in a form, so another spelling of that form is a repeat.
    respelt, headers = form.replace("+", "%20"), sign("github", payload)
    again = platform.http.post(f"{platform.url}/hooks/bot/github", content=respelt, headers=headers)
    assert again.json() == {"job": job}


def test_what_is_not_taken_is_explained_and_bounded(platform, monkeypatch):
    monkeypatch.setattr(deliveries, "MOST_UNTAKEN", 5)
    shipped(platform, webhook(when={"action": "opened"}))
    with ThreadPoolExecutor(4) as pool:
        body = {"action": "opened", "text": "private words"}
        [job] = set(pool.map(lambda _: deliver(platform, body)["job"], range(4)))
    stopped(platform, job)
    last_change = sa.select(tables.state.c.revision)
    [(revision,)] = platform.sql(last_change)
    for number in range(6):
        deliver(platform, {"action": f"private {number}"}, status=200)
    deliver(platform, {"action": "opened"}, status=422)
    deliver(platform, "{", status=400)
    deliver(platform, " " * (2**21 + 1), status=413)
    for number in range(10):
        deliver(platform, {"n": number}, secret=STAGE_SECRET, status=401)
    unknown = ("hooks/bot/other", "hooks/other/hook", "hooks-stage/bot/hook")
    assert len({str(deliver(platform, {}, path=path, status=404)) for path in unknown}) == 1

    # None of them was a change, which would have emptied every cache.
    assert platform.sql(last_change) == [(revision + 1,)]  # The look itself is one.
    trigger = listed(platform)
    assert trigger["url"] == f"{platform.url}/hooks/bot/hook"
    assert [each["reason"][:24] for each in trigger["deliveries"]] == [
        "Its signature was not ma",
        "The request's body is ov",
        "The body is not JSON: EO",
        "The body has nothing for",
        "Its action is not opened",
        "It is signed, and matche",
    ]
    stored = [platform.sql(table.select()) for table in tables.metadata.sorted_tables]
    assert "private" not in str(stored)
    # The job goes a day after its end, and a repeat still gets it.
    assert platform.sql(sa.select(tables.jobs.c.expires_at))[0][0]
    platform.sql(tables.jobs.delete())
    assert deliver(platform, body) == {"job": job}
    monkeypatch.setattr(retention, "now", lambda: now() + deliveries.KEPT_FOR)
    platform.run(retention.sweep(platform.core.database))
    assert outcomes(platform) == []


def test_jobs_wait_for_a_slot_and_follow_a_deploy_and_a_stop(
    platform, model_server, echo, shop, monkeypatch
):
    monkeypatch.setattr(starting, "MAX_HELD", 3)
    platform.connect(model_server)
    trigger = webhook(max_concurrent=1, reply={"url": shop.url, "body": {"said": "{result}"}})
    shipped(platform, trigger, llm=MAIN)
    texts = ("slow 1", "slow 2", "three", "four")
    first, second, *rest = (deliver(platform, {"text": text})["job"] for text in texts)
    deliver(platform, {"text": "one too many"}, status=429)
    wait_until(lambda: echo.asked("slow 1"))
    assert [job["status"] for job in platform.get("/jobs")] == ["queued"] * 3 + ["running"]

    platform.patch("/agents/bot", {"instructions": "Be brief."})
    platform.promote("bot")
    platform.post(f"/jobs/{first}/cancel")
    wait_until(lambda: echo.asked("slow 2"))
    assert [job["version"] for job in platform.get("/jobs")] == [2, 2, 2, 1]
    platform.post("/agents/bot/stop", {"env": "prod"})
    echo.release()

    assert [stopped(platform, id)["status"] for id in (second, *rest)] == [
        *("passed", "cancelled", "cancelled")
    ]
    deliver(platform, {"text": "five"}, status=404)
    platform.deploy("bot", "prod", bundle="previous")
    replies = [each["reply"] for each in replied(platform) if each["job"]]
    assert replies == ["failed", "failed", "sent", "sent"]
    no_answer = f"The job {first} ended with no answer. Its status is cancelled."
    assert sorted(body["said"] for _, body in sent(shop)) == [no_answer, "slow 2"]


def test_a_conversation_is_one_job_and_each_delivery_is_answered_once(
    platform, model_server, echo, shop, monkeypatch
):
    monkeypatch.setattr(outbox, "PAUSES_S", (0.01,))
    refusals = [web.json_response({"ok": False, "error": "not_in_channel"}) for _ in range(2)]
    shop.routes["/b"] = lambda request: refusals.pop()
    platform.connect(model_server)
    platform.put("/secrets", {"name": "token", "value": "Bearer t"})
    reply = {"url": shop.url + "/{thread}", "headers": {"Authorization": "secret://token"}}
    reply["body"] = {"text": "{result}", "status": "{status}"}
    shipped(platform, webhook(conversation="{thread}", reply=reply), llm=MAIN)

    job = deliver(platform, {"thread": "a", "text": "one"})["job"]
    replied(platform)
    assert deliver(platform, {"thread": "a", "text": "two"}) == {"job": job}
    replied(platform)
    platform.post(f"/jobs/{job}/messages", {"message": "Between us"})
    assert deliver(platform, {"thread": "b", "text": "three"})["job"] != job

    refused, *arrived = replied(platform)
    assert echo.asked("two")[0].user_texts == ["one", "two"]
    told = [(path, body["text"]) for path, body in sent(shop)]
    assert told == [("/a", "one"), ("/a", "two"), ("/b", "three"), ("/b", "three")]
    assert {request.headers["Authorization"] for request in shop.requests} == {"Bearer t"}
    assert [each["reply"] for each in (refused, *arrived)] == ["failed", "sent", "sent"]
    assert refused["reply_error"] == "The receiver refused it: not_in_channel."


@on_sqlite
def test_an_answer_is_sent_though_the_next_delivery_came_as_it_was_written(
    platform, model_server, echo, shop
):
    platform.connect(model_server)
    reply = {"url": shop.url, "body": {"to": "{text}", "text": "{result}"}}
    shipped(platform, webhook(conversation="all", reply=reply), llm=MAIN)
    first = "slow<think>Hmm.</think>"
    deliver(platform, {"text": first})
    wait_until(lambda: echo.asked(first))
    deliver(platform, {"text": "next"})
    echo.release()

    replied(platform)
    assert {body["to"]: body["text"] for _, body in sent(shop)} == {first: "slow", "next": "next"}


@on_sqlite
def test_a_conversation_that_waits_for_a_slot_ends_with_a_stop(platform, model_server, echo):
    platform.connect(model_server)
    shipped(platform, webhook(conversation="{thread}", max_concurrent=1), llm=MAIN)
    job = stopped(platform, deliver(platform, {"thread": "a", "text": "one"})["job"])["id"]
    deliver(platform, {"thread": "b", "text": "slow"})
    deliver(platform, {"thread": "a", "text": "two"})

    platform.post("/agents/bot/stop", {"env": "prod"})

    echo.release()
    assert stopped(platform, job)["status"] == "cancelled"


@on_sqlite
def test_a_waiting_job_frees_its_slot_and_replies_at_its_end(platform, model_server, shop):
    platform.connect(model_server)
    trigger = webhook(max_concurrent=1, reply={"url": f"{shop.url}/reply"})
    shipped(platform, trigger, **refunder(shop))
    model_server.script(call("refund", amount=4), "Second.", "First.")
    first = stopped(platform, deliver(platform, {"text": "one"})["job"])
    assert stopped(platform, deliver(platform, {"text": "two"})["job"])["result"] == "Second."

    answer(platform, first["approvals"][0])

    replied(platform)
    whole = {"job": first["id"], "status": "passed", "result": "First.", "branch": ""}
    assert ("/reply", whole) in sent(shop)


@on_sqlite
def test_secrets_limits_and_who_may_see(platform, shop):
    user, elsewhere = platform.key("user"), {"url": shop.url}
    elsewhere["headers"] = {"Authorization": "secret://token"}
    platform.agent("early", triggers=[webhook(reply=elsewhere)])
    assert platform.deploy("early", status=422)["detail"].count("is not in the vault") == 2
    platform.put("/secrets", {"name": "token", "value": "t", "hosts": ["git.example.com"]})
    platform.put("/secrets", {"name": "hook", "value": "short"})
    user.agent("bot", triggers=[webhook()])
    assert "An admin must" in user.deploy("bot", status=403)["detail"]
    assert "16 characters" in platform.deploy("bot", status=422)["detail"]
    platform.put("/secrets", {"name": "hook", "value": SECRET})
    platform.deploy("bot")
    user.deploy("bot")
    platform.put("/secrets", {"name": "spare", "value": STAGE_SECRET})
    swapped = {
        "signature": "github",
        "secret": "secret://spare",
        "stage": {"secret": "secret://hook"},
    }
    for slug, spec, why in (
        ("other", {"triggers": [webhook()]}, "signs other webhooks"),
        ("bot", {"triggers": [webhook(webhook=swapped)]}, "signs other webhooks"),
        ("bot", {"notify": {"url": shop.url, "secret": "secret://hook"}}, "signs other webhooks"),
        ("bot", {"triggers": [webhook(reply=elsewhere)]}, "may not be sent to 127.0.0.1"),
    ):
        platform.put("/agents/bot/spec", spec) if slug == "bot" else platform.agent(slug, **spec)
        assert why in platform.deploy(slug, status=422)["detail"]

    platform.put("/agents/bot/spec", {"triggers": [webhook()]})
    platform.promote("bot")
    platform.delete("/secrets/hook", status=409)
    limit = {"scope_type": "agent", "scope": "bot", "window": "day", "requests": 1}
    platform.post("/rate-limits", limit)
    job = deliver(platform, {"text": "one"})["job"]
    assert deliver(platform, {"text": "one"}) == {"job": job}
    assert "rate limit" in deliver(platform, {"text": "two"}, status=429)["detail"]
    assert outcomes(platform) == ["taken", "repeat", "refused"]
    assert user.get(f"/jobs/{job}")["trigger"] == "hook"
    platform.key("invoke").get(f"/jobs/{job}", status=403)
    outsider = platform.key("user", agents=["other"])
    assert outsider.get("/triggers") == []
    outsider.post("/agents/bot/triggers/hook/fire", status=403)


@on_sqlite
def test_a_reply_reaches_no_private_address(start, shop):
    with start(allow_hosts=()) as closed:
        shipped(closed, webhook(reply={"url": shop.url}))
        deliver(closed, {"text": "Hello"})
        assert "--allow-host" in wait_until(lambda: listed(closed)["deliveries"][0]["reply_error"])
    assert shop.requests == []


@on_sqlite
def test_stage_has_its_own_secret_and_address_and_is_fired_by_hand(platform, shop, greenroom):
    platform.put("/secrets", {"name": "stage-hook", "value": STAGE_SECRET})
    reply = {"url": f"{shop.url}/prod"}
    both = webhook(when={"go": True}, reply=reply | {"stage": {"url": f"{shop.url}/stage"}})
    both["webhook"]["stage"] = {"secret": "secret://stage-hook"}
    nightly = {"name": "nightly", "task": "Sweep.", "cron": "@daily", "reply": reply}
    shipped(platform, both, nightly)
    deployed = greenroom("deploy", "bot", env=platform.env).stdout
    assert f"Trigger hook: github webhook, {platform.url}/hooks-stage/bot/hook" in deployed
    body, to = {"go": True, "text": "<i>Hello"}, {"path": "hooks-stage/bot/hook"}
    deliver(platform, body, **to, status=401)
    deliver(platform, body, secret=STAGE_SECRET, status=401)
    deliver(platform, body, **to, secret=STAGE_SECRET)

    def fire(*arguments, status=0):
        return greenroom("triggers", "fire", "bot", *arguments, env=platform.env, status=status)

    (file := greenroom.cwd / "body.json").write_text(json.dumps(body))
    assert "<i>Hello" in fire("hook", "--payload", file).stdout
    assert "Sweep." in fire("nightly").stdout
    assert "It started no job. Its go is not true." in fire("hook", status=1).stdout
    assert "It has hook, nightly." in fire("other", status=None).stderr
    console = Console(platform.url, platform.token)
    fired = console.post("/agents/bot/triggers/hook/fire", payload="{go: true, text: Hi}")
    assert "/jobs/job_" in fired.json()["go"]

    replied(platform, env="stage")
    assert [path for path, _ in sent(shop)] == ["/stage"] * 3
    for shown in (
        greenroom("triggers", "ls", env=platform.env).stdout,
        console.get("/agents/bot/triggers").text.lower(),
    ):
        for part in (f"{platform.url}/hooks-stage/bot/hook", "next at", "arrived", "is not true"):
            assert part in shown
