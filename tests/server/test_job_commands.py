"""Following a job, answering its approvals and following it up, through the installed command."""

import signal

import pytest
from aiohttp import web

from tests.support.command import wait_until
from tests.support.jobs import answer, posted, refunder, stopped
from tests.support.model_server import Call, Turn, call
from tests.support.pty_screen import PtyScreen

HIDDEN = "a\x1b[2K\u202e\u200b\x7f\nb"
SPELT = r'"a\u001b[2K\u202e\u200b\u007f\nb"'


@pytest.fixture
def clerk(platform, greenroom, model_server, shop):
    platform.connect(model_server)
    greenroom.env |= platform.env

    def stage(*turns, **spec):
        spec = refunder(shop, **spec)
        spec["tools"][0]["parameters"]["properties"]["note"] = {"type": "string"}
        platform.staged("clerk", **spec)
        model_server.script(*turns)

    return stage


def test_with_no_terminal_it_says_what_waits_and_exits_with_3(platform, greenroom, clerk, shop):
    note = HIDDEN + "x" * 5000
    clerk(call("refund", amount=5, note=note), call("refund", amount=6), "Done.", "Welcome.")
    greenroom.env |= platform.key("release").env
    ran = greenroom("jobs", "run", "clerk", "Go.", "--timeout", "2h", status=3)
    [approval] = platform.get("/approvals")
    id, job = approval["id"], approval["job"]
    assert SPELT[:-1] + "x" * 5000 in ran.stdout and "> refund(" in ran.stderr
    assert f"approve scope answers with `greenroom approvals allow {id}`" in ran.stdout
    assert job in greenroom("jobs", "ls", "--status", "waiting").stdout
    assert "approve scope" in greenroom("approvals", "allow", id, status=1).stderr

    made = greenroom("keys", "create", "ana", "--scope", "approve", env=platform.env)
    ana = {"GREENROOM_TOKEN": made.stdout.strip()}
    me = greenroom("login", platform.url, "--json", env=ana).json
    assert (me["scope"], me["may_approve"]) == ("approve", True)
    assert id in greenroom("approvals", "ls", env=ana).stdout
    assert SPELT[:-1] in greenroom("approvals", "show", id, env=ana).stdout
    with greenroom.start("jobs", "follow", job, "--wait") as following:
        assert any(f"approvals allow {id}" in line for line in following.stderr)
        assert "Allowed refund" in greenroom("approvals", "allow", id, env=ana).stdout
        [second] = stopped(platform, job)["approvals"]
        greenroom("approvals", "deny", second["id"], "--reason", "Enough.", env=ana)
        assert following.communicate()[0].startswith("Done.") and following.returncode == 0
    assert posted(shop) == [("refund", 5)]
    assert "allowed by ana" in greenroom("approvals", "deny", id, env=ana, status=1).stderr
    assert "not a pending" in greenroom("approvals", "show", id, env=ana, status=1).stderr

    sent = greenroom("jobs", "send", job, input="Thanks.")
    assert sent.stdout.startswith("Welcome.") and "refund" not in sent.stderr
    for flags in (["--timeout", "25h"], ["--timeout", "soon"], ["--ref", ""], ["--ref", "main"]):
        greenroom("jobs", "run", "clerk", "Go.", *flags, status=2)


def test_a_terminal_shows_the_answer_once(platform, greenroom, clerk):
    clerk("All refunded.")
    with PtyScreen(greenroom.cwd, "jobs", "run", "clerk", "Go.", env=platform.env) as screen:
        assert screen.exit_status() == 0
        screen.sees(": passed")
        assert screen.text.count("All refunded.") == 1


def test_a_wrong_id_or_a_stale_key_names_the_fix(platform, greenroom):
    key = platform.key("user")
    greenroom("login", platform.url, input=key.token)
    for noun in ("jobs", "runs"):
        assert f"`greenroom {noun} ls`" in greenroom(noun, "show", "x", status=1).stderr
    platform.delete(f"/keys/{key.get('/me')['key_id']}")
    assert f"Run `greenroom login {platform.url}`" in greenroom("ls", status=1).stderr
    assert "Set GREENROOM_TOKEN" in greenroom("ls", env=key.env, status=1).stderr


def test_a_person_at_the_terminal_answers(platform, greenroom, clerk, shop, model_server):
    calls = [Call("refund", {"amount": n, "note": HIDDEN}) for n in (1, 2, 3, 4)]
    clerk(Turn(calls=calls), "Done.")
    arguments = ("jobs", "run", "clerk", "Go.")
    with PtyScreen(greenroom.cwd, *arguments, size=(200, 200), env=platform.env) as screen:

        def is_asked(number):
            wait_until(lambda: screen.text.count("[a]llow") == number)

        screen.send("a\n")  # before anything was shown
        is_asked(1)
        screen.sees('"amount": 1', SPELT)
        [job] = platform.get("/jobs")
        first, *_ = pending = stopped(platform, job["id"])["approvals"]
        assert len(pending) == 4
        answer(platform, first, "deny")
        screen.sees("no longer waits for your answer")
        is_asked(2)
        screen.send("a\n")
        is_asked(3)
        screen.send("d\n")
        screen.sees("Reason")
        screen.send("Too much.\n")
        is_asked(4)
        stopped(platform, job["id"])
        screen.send("\x03")
        assert screen.exit_status() == 130 and "is still waiting" in screen.text

    [last] = stopped(platform, job["id"])["approvals"]
    answer(platform, last, "deny")
    assert stopped(platform, job["id"])["result"] == "Done."
    assert posted(shop) == [("refund", 2)] and "Too much" in model_server.requests[-1].results[2]


def test_ctrl_c_cancels_only_a_running_job_of_its_own(platform, greenroom, clerk):
    clerk(Turn("Wait.", then="stall"))
    with greenroom.start("jobs", "run", "clerk", "Go.") as own:
        id = own.stderr.readline().split()[1].rstrip(".")
        with greenroom.start("jobs", "follow", id) as other:
            assert "clerk started" in other.stderr.readline()
            other.send_signal(signal.SIGINT)
            assert "is still running" in other.stderr.read() and other.wait() == 130
        assert platform.get(f"/jobs/{id}")["status"] == "running"
        own.send_signal(signal.SIGINT)
        assert f"Cancelled {id}" in own.stderr.read() and own.wait() == 130
    assert platform.get(f"/jobs/{id}")["status"] == "cancelled"


def test_a_key_with_only_invoke_follows_its_own_job_up(platform, greenroom, clerk):
    clerk(call("refund", amount=5), "Done.", "Again.")
    made = greenroom("keys", "create", "both", "--scope", "approve", "--scope", "user", "--json")
    assert made.json["scopes"] == ["user", "approve"]
    caller = platform.key("invoke")
    assert caller.get("/me")["may_approve"] is False
    reply = caller.openai("clerk").chat.completions.create(
        model="clerk", messages=[{"role": "user", "content": "Go."}]
    )
    greenroom.env |= caller.env
    id = reply.greenroom["job"]
    assert f"approvals ls --job {id}" in greenroom("jobs", "follow", id, status=3).stdout
    answer(platform, platform.get("/approvals")[0])
    stopped(platform, id)

    assert greenroom("jobs", "send", id, "More.").stdout == f"Again.\n{id}: passed\n"
    assert "user scope" in greenroom("jobs", "diff", id, status=1).stderr


def test_a_request_whose_answer_is_lost_makes_one_job(platform, greenroom, shop):
    def proxy(request):
        key = {"Idempotency-Key": request.headers["Idempotency-Key"]}
        headers = key | {"Content-Type": "application/json"}
        job = platform.post("/agents/echo/job", content=shop.bodies[-1], headers=headers)
        return web.json_response(job) if shop.requests[1:] else web.Response(status=502)

    platform.staged("echo")
    shop.routes["/api/agents/echo/job"] = proxy
    greenroom.env |= platform.env
    ran = greenroom("jobs", "run", "echo", "Go.", "--detach", env={"GREENROOM_URL": shop.url})
    key = shop.requests[1].headers["Idempotency-Key"]
    again = greenroom("jobs", "run", "echo", "Go.", "--detach", "--idempotency-key", key)
    assert ran.stdout.split() == again.stdout.split() == [j["id"] for j in platform.get("/jobs")]
