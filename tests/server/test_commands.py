"""The installed command, against a server."""

import json
import signal
import stat
import threading
from contextlib import contextmanager

import httpx2
import pytest

from greenroom.folders import login_file
from tests.support.gateway import ask
from tests.support.model_server import Turn, call
from tests.support.platform import Api
from tests.support.replicas import replica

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


def test_serve_takes_its_deadline_from_a_flag(greenroom, model_server):
    with replica(greenroom, "--run-timeout", 1) as server:
        server.connect(model_server)
        server.staged("faq", llm={"connection": "main"})
        model_server.script(Turn("Never.", hold=threading.Event()))
        assert "time limit" in server.chat("faq", "Hi", status=502)["detail"]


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


def test_deploy_and_rollback_take_a_bundle_and_an_environment(platform, greenroom):
    greenroom.env = platform.env
    platform.staged("faq")
    bundles = []
    for text in ("One.", "Two.", "Three."):
        platform.patch("/agents/faq", {"instructions": text})
        platform.promote("faq")
        bundles.append(platform.get("/agents/faq")["prod"]["bundle"])
    greenroom("rollback", "faq", "--prod", "--bundle", bundles[0])
    greenroom("deploy", "faq", "--bundle", bundles[1])
    agent = platform.get("/agents/faq")
    assert [agent["prod"]["bundle"], agent["stage"]["bundle"]] == bundles[:2]
    greenroom("deploy", "faq", "--env", "prod", "--stop")
    assert platform.get("/agents/faq")["prod"] is None
    greenroom("chat", "faq", "Hi", "--env", "prod", status=1)
    assert greenroom("chat", "faq", "Hi", "--env", "stage").stdout == "[mock:faq] Hi\n"


def test_a_dry_run_saves_nothing(platform, greenroom):
    (greenroom.cwd / "faq.yaml").write_text("instructions: Hi\n")
    planned = greenroom("apply", "-f", "faq.yaml", "--dry-run", "--json", env=platform.env).json
    assert [agent["action"] for agent in planned["agents"]] == ["created"]
    assert platform.get("/agents") == []


def test_a_connections_flags_reach_the_call_and_its_cost(platform, greenroom, model_server):
    greenroom.env = {**platform.env, "PROVIDER_KEY": "the-key"}
    platform.agent("faq", llm={"connection": "main"})
    model_server.respond(lambda seen: Turn("Hello."))

    def after_setting(*flags):
        greenroom("connections", "set", "main", *flags)
        platform.deploy("faq")
        return platform.chat("faq", "Hi")["usage"], model_server.requests[-1]

    address = ("--base-url", model_server.url, "--model", "scripted")
    _, seen = after_setting(*address, "--wire", "responses", "--key-from-env", "PROVIDER_KEY")
    assert (seen.wire, seen.headers["Authorization"]) == ("responses", "Bearer the-key")
    prices = ("--price-in", 100_000, "--price-out", 400_000)
    usage, seen = after_setting(*prices, "--context-window", 9000, "--keep-key")
    assert (usage["cost_usd"], seen.headers["Authorization"]) == (3, "Bearer the-key")
    assert platform.get("/catalog")["llm_connections"][0]["context_window"] == 9000
    _, seen = after_setting("--no-key")
    assert "Authorization" not in seen.headers


def test_a_key_can_expire(platform, greenroom):
    greenroom("keys", "create", "ci", "--expires", "2999-01-02", env=platform.env)
    [key] = [key for key in platform.get("/keys") if key["name"] == "ci"]
    assert key["expires_at"].startswith("2999-01-02T00:00:00")


def test_a_secret_from_a_variable_reaches_its_tool(greenroom, model_server):
    with serving(greenroom, "--allow-host", "127.0.0.1") as api:
        greenroom.env = api.env
        given = {"OWN_KEY": f"Bearer {api.key('user').token}"}
        greenroom("secrets", "set", "own", "--from-env", "OWN_KEY", env=given)
        tool = {"name": "me", "description": "d", "url": f"{api.url}/api/me", "method": "GET"}
        api.connect(model_server)
        headers = {"Authorization": "secret://own"}
        api.staged("faq", llm={"connection": "main"}, tools=[{**tool, "headers": headers}])
        model_server.script(call("me"), "Done.")
        api.chat("faq", "Hi")
    assert json.loads(model_server.requests[1].results[0])["scope"] == "user"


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


def test_a_secret_warns_that_its_hosts_have_no_ports(platform, greenroom):
    greenroom.env = platform.env
    with_port = ["a.example:3000", "https://b.example:8443/acme", "[2001:db8::1]:80"]
    hosts = [*with_port, "c.example", "d.example/v:1", "2001:db8::2"]
    saved = greenroom("secrets", "set", "crm", *(f"--host={h}" for h in hosts), input="s3cret")
    assert [h for h in hosts if f"The port in {h} is ignored." in saved.stderr] == with_port


@pytest.mark.parametrize(
    ("command", "variable", "flag"),
    [
        ("serve", "GREENROOM_DRAIN", "--drain"),
        ("serve", "GREENROOM_GRACE", "--grace"),
        ("worker", "GREENROOM_WORK_AT_ONCE", "--work-at-once"),
        ("worker", "GREENROOM_LOG_FORMAT", "--log-format"),
    ],
)
def test_a_variable_is_read_as_its_flag_is(greenroom, command, variable, flag):
    refused = greenroom(command, env={variable: "soon"}, status=2)
    assert f"Invalid value for '{flag}'" in refused.stderr


def test_apply_gives_a_specs_warning_once(greenroom, platform):
    (greenroom.cwd / "faq.yaml").write_text("permissions: {ask: [Bsah]}\n")
    for flags in (["--dry-run"], [], []):
        done = greenroom("apply", "faq.yaml", *flags, env=platform.env)
        assert (done.stdout + done.stderr).count("Did you mean Bash?") == 1
