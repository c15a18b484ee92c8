"""The installed command, against a server."""

import json
import signal
import stat
from contextlib import contextmanager

import httpx2

from greenroom.cli.credentials import login_file
from tests.support.gateway import ask
from tests.support.model_server import Turn
from tests.support.platform import Api

SPEC = "llm: {connection: main}\ninstructions: Be brief.\n"


@contextmanager
def serving(greenroom, *flags):
    """A client with the key that the server showed, if it showed one."""
    process = greenroom.start("serve", "--port", 0, "--data-dir", "data", "--json", *flags)
    try:
        started = json.loads(process.stdout.readline())
        with httpx2.Client() as http:
            yield Api(started["url"], started["admin_key"], http)
        process.send_signal(signal.SIGTERM)
        assert (process.communicate()[1], process.returncode) == ("", 0)
    finally:
        process.kill()


def test_serve_shows_its_key_once_and_keeps_the_last_run_when_stopped(greenroom):
    with serving(greenroom) as first:
        first.staged("faq")
        assert first.chat("faq", "Hi")["reply"] == "[mock:faq] Hi"
    with serving(greenroom) as second:
        assert second.token is None
        assert len(second.with_token(first.token).get("/runs")) == 1
    assert stat.S_IMODE((greenroom.cwd / "data" / "vault.key").stat().st_mode) == 0o600


def test_serve_takes_its_limits_from_flags(greenroom, model_server):
    with serving(greenroom, "--concurrency", 1, "--queue", 0) as api:
        api.connect(model_server)
        api.staged("faq", llm={"connection": "main"})
        model_server.script(Turn("One two", then="stall"))
        with ask(api.openai("faq"), stream=True):
            asked = {"message": "Hi", "env": "stage"}
            assert api.request("POST", "/agents/faq/chat", asked).headers["Retry-After"]


def test_a_spec_goes_from_a_file_to_a_chat_and_back(platform, greenroom, model_server):
    greenroom("ls", status=2)
    greenroom("login", platform.url, input="gr_wrong", status=1)
    greenroom("login", platform.url, input=f"{platform.token}\n")
    assert stat.S_IMODE(login_file().stat().st_mode) == 0o600
    connection = ["main", "--base-url", model_server.url, "--model", "scripted"]
    greenroom("connections", "set", *connection, input="the-key")
    file = greenroom.cwd / "faq.yaml"
    file.write_text(SPEC)
    assert "created" in greenroom("apply", "-f", file).stdout
    assert "/gw-stage/faq/v1" in greenroom("deploy", "faq").stdout
    model_server.script("Hello.\x1b[2J")
    assert greenroom("chat", "faq", "Hi").stdout == "Hello.\\x1b[2J\n"
    assert model_server.requests[0].headers["Authorization"] == "Bearer the-key"
    assert "no test run" in greenroom("deploy", "faq", "--prod", status=1).stderr
    platform.patch("/agents/faq", {"instructions": "Be kind."})
    assert "+instructions: Be kind." in greenroom("diff", "faq").stdout
    greenroom("rollback", "faq", "v1")
    assert greenroom("ls").stdout.splitlines()[1].split()[:4] == ["faq", "chat", "v3", "v1"]
    applied = greenroom("apply", "-f", "-", "--json", input=greenroom("export").stdout).json
    assert [agent["action"] for agent in applied["agents"]] == ["unchanged"]


def test_an_invalid_file_changes_nothing_and_names_its_line(platform, greenroom):
    (greenroom.cwd / "good.yaml").write_text("instructions: Hi\n")
    (greenroom.cwd / "bad.yaml").write_text("llm: {}\ninstrutions: Hi\n")
    said = greenroom("apply", "-f", ".", env=platform.env, status=2).stderr
    assert "bad.yaml:2" in said and "instructions" in said
    assert platform.get("/agents") == []


def test_rollback_restores_production(platform, greenroom):
    platform.staged("faq")
    platform.promote("faq")
    platform.patch("/agents/faq", {"instructions": "Worse."})
    platform.promote("faq")
    assert "v1 is in production" in greenroom("rollback", "faq", "--prod", env=platform.env).stdout


def test_keys_and_secrets_are_made_listed_and_removed(platform, greenroom):
    greenroom.env = platform.env
    key = greenroom("keys", "create", "ci", "--scope", "release", "--agent", "faq").stdout.strip()
    me = platform.with_token(key).get("/me")
    assert (me["scope"], me["agents"]) == ("release", ["faq"])
    greenroom("keys", "rm", me["key_id"])
    platform.with_token(key).get("/me", status=401)
    greenroom("secrets", "set", "crm", "--host", "api.example.com", input="s3cret")
    listed = greenroom("secrets", "ls").stdout
    assert "api.example.com" in listed and "s3cret" not in listed
    assert "crn" in greenroom("secrets", "rm", "crn", "--json", status=1).json["detail"]
