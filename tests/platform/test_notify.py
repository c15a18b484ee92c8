"""`notify`: signed messages about jobs, checked with the Standard Webhooks library."""

import json
import threading

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from greenroom.platform.backup.restore import restore
from greenroom.platform.backup.save import back_up
from greenroom.platform.config import Config
from greenroom.platform.runs import outbox
from greenroom.platform.storage import tables
from greenroom.platform.storage.database import open_engine
from greenroom.platform.storage.types import now
from tests.support.command import wait_until
from tests.support.databases import POLL_S
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.platform import PlatformServer

on_sqlite = pytest.mark.parametrize("start", ["sqlite"], indirect=True)
SECRET, STAGE_SECRET = "whsec_" + "A" * 32, "B" * 43 + "="


def notifying(platform, url, stage_url=None):
    platform.put("/secrets", {"name": "hook", "value": SECRET})
    stage = {"stage": {"url": stage_url}} if stage_url else {}
    return {"url": url, "secret": "secret://hook", **stage}


def received(shop, path, secret=SECRET):
    """Each message as its id and its verified body."""
    return [
        (request.headers["webhook-id"], Webhook(secret).verify(body, dict(request.headers)))
        for request, body in zip(shop.requests, shop.bodies, strict=False)
        if request.path == path
    ]


def settled(api, id):
    """The job, once none of its messages is pending."""
    wait_until(lambda: all(e["status"] != "pending" for e in api.get(f"/jobs/{id}")["outbox"]))
    return api.get(f"/jobs/{id}")


def test_each_approval_and_each_end_is_told_once(platform, shop, model_server):
    platform.connect(model_server)
    notify = notifying(platform, f"{shop.url}/prod")
    platform.put("/secrets", {"name": "stage-hook", "value": STAGE_SECRET})
    notify["stage"] = {"url": f"{shop.url}/stage", "secret": "secret://stage-hook"}
    platform.staged("clerk", **refunder(shop, notify=notify))
    model_server.script(Turn(calls=[Call("refund", {"amount": n}) for n in (1, 2)]), "Prêt.")
    job = platform.post("/agents/clerk/job", {"task": "Go."})
    for approval in job["approvals"]:
        answer(platform, approval)
        stopped(platform, job["id"])

    entries = settled(platform, job["id"])["outbox"]

    told = dict(received(shop, "/stage", STAGE_SECRET))
    one, two, end = (told[entry["id"]] for entry in entries)
    assert (len(shop.requests), received(shop, "/prod")) == (3 + 2, [])
    assert [each["type"] for each in (one, two, end)] == ["job.waiting"] * 2 + ["job.ended"]
    asked = [each["data"]["approval"] for each in (one, two)]
    assert [(a["id"], a["arguments"]) for a in asked] == [
        (a["id"], a["arguments"]) for a in job["approvals"]
    ]
    about = {"job": job["id"], "agent": "clerk", "env": "stage", "branch": None}
    assert end["data"] == about | {"status": "passed", "result": "Prêt.", "error": ""}
    with pytest.raises(WebhookVerificationError):
        received(shop, "/stage", SECRET)


@on_sqlite
def test_a_background_subagents_approval_is_told_while_the_job_runs(platform, shop, model_server):
    told = threading.Event()
    shop.routes["/hook"] = lambda request: told.set() or "ok"

    def respond(seen):
        if seen.user_texts[0] == "Refund 4.":
            return call("refund", amount=4)
        return Turn("Wait.", then="stall") if seen.results else call("Task", prompt="Refund 4.")

    model_server.respond(respond)
    platform.connect(model_server)
    notify = notifying(platform, f"{shop.url}/prod", f"{shop.url}/hook")
    platform.staged("clerk", **refunder(shop, sandbox=True, notify=notify))
    id = platform.post("/agents/clerk/job", {"task": "Go.", "wait": False})["id"]
    wait_until(told.is_set)
    assert platform.get(f"/jobs/{id}")["status"] == "running"

    platform.post(f"/jobs/{id}/cancel")

    settled(platform, id)
    waiting, ended = (body["data"] for _, body in received(shop, "/hook"))
    assert (waiting["approval"]["asked_by"], ended["status"]) == ("default", "cancelled")


@on_sqlite
def test_only_production_tells_its_address_and_it_stores_no_text(platform, shop, model_server):
    platform.connect(model_server)
    notify, tests = notifying(platform, f"{shop.url}/prod"), [{"input": "Go.", "expect_regex": "."}]
    staged = platform.staged("clerk", **refunder(shop, notify=notify, tests=tests))
    assert "notify nobody" in str(staged["warnings"])
    model_server.script("Tested.", "Staged.", call("refund", amount=31337))
    tested = platform.post("/agents/clerk/test")
    assert "Tests never send `notify`" in str(tested["warnings"])
    assert "would send job.ended (passed) to 127.0.0.1" in str(tested["results"])
    platform.post("/agents/clerk/job", {"task": "Go."})
    assert platform.sql(tables.outbox.select()) == []
    platform.deploy("clerk", "prod")

    id = platform.chat("clerk", "Refund it.", "prod")["job"]

    settled(platform, id)
    [(_, body)] = received(shop, "/prod")
    assert (body["data"]["job"], body["data"]["approval"]["arguments"]) == (id, {"amount": 31337})
    rows = (row for table in tables.metadata.sorted_tables for row in platform.sql(table.select()))
    stored = str([*map(tuple, rows)])  # A row's own text is cut short.
    assert ":31337" not in stored and ": 31337" not in stored


@on_sqlite
def test_a_message_is_tried_again_and_a_failure_shows_on_its_job(start, shop, monkeypatch):
    monkeypatch.setattr(outbox, "PAUSES_S", (0.01,))
    statuses = iter([503, 200])
    shop.routes["/flaky"] = lambda request: web.Response(status=next(statuses))
    shop.routes["/gone"] = lambda request: web.Response(status=410)
    shop.redirect("/moved", f"{shop.url}/elsewhere", 307)
    places = {name: f"{shop.url}/{name}" for name in ("flaky", "gone", "moved")}
    with start(allow_hosts=[shop.host]) as platform:
        places["closed"], ids = f"{platform.url}/hook", {}
        for name, url in places.items():
            platform.put("/secrets", {"name": name, "value": SECRET})
            notify = {"url": url, "secret": f"secret://{name}", "stage": {"url": url}}
            platform.staged(name, notify=notify)
            ids[name] = platform.post(f"/agents/{name}/job", {"task": "Go."})["id"]
        jobs = {name: settled(platform, id) for name, id in ids.items()}

    ends = {
        name: (j["outbox"][0]["status"], j["outbox"][0]["attempts"]) for name, j in jobs.items()
    }
    failed = {"gone": ("failed", 1), "moved": ("failed", 2), "closed": ("failed", 2)}
    assert ends == {"flaky": ("sent", 2), **failed}
    first, second = received(shop, "/flaky")
    assert first == second and received(shop, "/elsewhere") == jobs["flaky"]["warnings"] == []
    assert "was not delivered. The receiver answered with HTTP 307" in jobs["moved"]["warnings"][0]
    assert "--allow-host" in jobs["closed"]["warnings"][0]


@on_sqlite
def test_a_message_outlives_its_server_in_a_backup(start, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "PAUSES_S", (3600,))
    shop.routes["/hook"] = lambda request: web.Response(status=500)
    with start() as first:
        first.staged("echo", notify=notifying(first, f"{shop.url}/prod", f"{shop.url}/hook"))
        id = first.post("/agents/echo/job", {"task": "Go."})["id"]
        [warning] = wait_until(lambda: first.get(f"/jobs/{id}")["warnings"])
        assert "will be sent again" in warning
        back_up(first.config, first.core.database.engine, tmp_path / "backup", with_key=True)
    shop.routes.clear()
    config = Config(data_dir=tmp_path / "restored")
    restore(config, engine := open_engine(config.database), tmp_path / "backup")
    engine.dispose()

    with PlatformServer(config.data_dir, token=first.token, poll_s=POLL_S) as second:
        second.sql(tables.outbox.update().values(due_at=now()))
        assert settled(second, id)["outbox"][0]["status"] == "sent"

    refused, taken = received(shop, "/hook")
    assert refused == taken


@on_sqlite
def test_a_secret_signs_for_one_agent_and_is_never_sent(platform, shop):
    def refusal(slug, status=422, api=platform, **spec):
        platform.agent(slug, **spec)
        return json.dumps(api.deploy(slug, status=status))

    def by(name):
        return {"url": f"{shop.url}/hook", "secret": f"secret://{name}"}

    plain = {"name": "plain", "spec": {"notify": by("hook") | {"secret": SECRET}}}
    refused = str(platform.post("/agents", plain, status=422))
    assert "takes only secret://name" in refused and SECRET not in refused
    assert "not in the vault" in refusal("absent", notify=by("hook"))
    platform.put("/secrets", {"name": "word", "value": "hunter2"})
    assert "base64" in refusal("weak", notify=by("word"))
    platform.put("/secrets", {"name": "token", "value": SECRET, "hosts": ["127.0.0.1"]})
    assert "has hosts" in refusal("header", notify=by("token"))
    user, notify = platform.key("user"), notifying(platform, f"{shop.url}/hook", shop.url)
    assert "An admin must" in refusal("owner", 403, user, notify=notify)

    assert "now signs only" in str(platform.deploy("owner")["warnings"])

    user.deploy("owner")
    assert "signs other webhooks" in refusal("thief", notify=by("hook"))
    tool = {"name": "t", "url": shop.url, "headers": {"X-Key": "secret://hook"}}
    assert "never sent" in refusal("sender", tools=[tool])
    platform.put("/secrets", {"name": "hook", "value": SECRET, "hosts": ["127.0.0.1"]}, status=422)
    platform.put("/secrets", {"name": "hook", "value": "hunter2"}, status=422)
    platform.delete("/secrets/hook", status=409)
    assert platform.put("/secrets", {"name": "hook", "value": STAGE_SECRET})["signs_for"] == "owner"
    assert [each["signs_for"] for each in platform.get("/secrets")] == ["owner", None, None]
