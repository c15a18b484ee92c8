"""Sessions, one-time links, CSRF, headers and scopes."""

import json
import re
import subprocess
from datetime import timedelta

import pytest

from greenroom.platform.identity.sign_ins import first_link
from greenroom.platform.storage import tables
from greenroom.platform.storage.types import now
from tests.support.console import Console, routes
from tests.support.people import console_as
from tests.support.platform import PlatformServer
from tests.support.quick import starts

ADMINS_ONLY = ("/vault", "/people", "/keys", "/budgets", "/dlp", "/audit")


def at(path):
    return re.sub(r"\{.*?\}", "absent", path.replace("{kind}", "llm").replace("{slug}", "faq"))


def test_every_route_needs_a_session_and_every_post_its_token(platform):
    stranger, admin = Console(platform.url), Console(platform.url, platform.token)
    others = {"X-CSRF-Token": Console(platform.url, platform.token).token()}
    open_to_all = {"/sign-in", "/sign-in/start", "/sign-in/callback", "/sign-out"}
    assert {path for _, path, scope in routes(platform) if not scope} == open_to_all
    for method, path, scope in routes(platform):
        if method == "POST":
            assert admin.http.post(at(path)).status_code == 403, path
            assert admin.http.post(at(path), headers=others).status_code == 403, path
            assert not scope or stranger.post(at(path)).status_code == 401, path
        elif scope:
            assert stranger.get(at(path)).headers["location"].startswith("/sign-in"), path


def test_an_empty_form_or_an_unknown_name_never_crashes(platform):
    admin = Console(platform.url, platform.token)
    for method, path, scope in routes(platform):
        platform.post("/apply", {"agents": [{"name": "faq"}]})
        for address in {at(path), at(path).replace("faq", "%00")} if scope else ():
            response = admin.post(address) if method == "POST" else admin.get(f"{address}?page=x")
            assert response.status_code < 500, address


def test_pages_obey_the_keys_scope(platform):
    url = "https://models.internal.example/v1"
    platform.post("/catalog/llm", {"name": "main", "base_url": url, "model_name": "m"})
    platform.agent("faq", llm={"connection": "main"})
    platform.record_test_run("faq")
    user = Console(platform.url, platform.key("user").token)
    for method, path, _ in routes(platform):
        if path.startswith(ADMINS_ONLY):
            assert (user.post if method == "POST" else user.get)(at(path)).status_code == 403, path
    assert not any(f'href="{path}"' in user.get("/").text for path in ADMINS_ONLY)
    for address in ("/catalog", "/agents/faq/deploy"):
        assert "main" in user.get(address).text
        assert "models.internal" not in user.get(address).text
    assert "Promote to production" not in user.get("/agents/faq/deploy").text
    assert user.post("/agents/faq/deploy", env="prod").status_code == 403
    assert user.post("/catalog/llm/check", name="main").status_code == 403
    refused = Console(platform.url).post("/sign-in", key=platform.key("invoke").token)
    assert "view scope" in refused.json()["html"] and not refused.cookies


def test_a_persons_pages_say_no_more_than_their_roles_allow(platform):
    ana = console_as(platform, "ana")
    refused = ana.get("/catalog").text
    assert "Not allowed" in refused and "Back to your roles" in refused
    platform.post("/roles", {"role": "user", "team": "sales", "person": "ana"})
    ana.post("/keys", name="Script", scopes="invoke")
    assert ">Those of its owner<" in ana.get("/keys").text


def test_a_key_for_other_agents_sees_nothing_of_this_one(platform):
    platform.agent("faq")
    platform.agent("mine")
    narrowed = Console(platform.url, platform.key("release", agents=["mine"]).token)
    assert "/agents/faq" not in narrowed.get("/").text
    for method, path, _ in routes(platform):
        if method == "GET" and "{slug}" in path and "{id}" not in path:
            assert narrowed.get(at(path)).status_code == 403, path
    test, run = platform.post("/agents/faq/test", {})["id"], platform.chat("faq", "Hi")["run"]
    for address in (f"/agents/mine/tests/{test}", f"/agents/mine/runs/{run}"):
        assert narrowed.get(address).status_code == 403


def test_the_cookie_is_for_http_only_and_is_no_key(platform):
    console = Console(platform.url)
    cookie = console.post("/sign-in", key=f" {platform.token}\n").headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and platform.token not in cookie
    assert console.get("/api/agents").status_code == 401
    over_tls = {"X-CSRF-Token": console.token(), "Origin": "https://greenroom.example"}
    again = console.http.post("/sign-in", data={"key": platform.token}, headers=over_tls)
    assert "Secure" in again.headers["set-cookie"]


@pytest.mark.parametrize("path", ["/", "/sign-in", "/agents/absent", "/absent", "/static/main.js"])
def test_the_content_security_policy_allows_only_this_server(platform, path):
    policy = Console(platform.url, platform.token).get(path).headers["content-security-policy"]
    sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'") and sources == {"'none'", "'self'"}


def test_a_link_works_once_and_its_session_holds_on_every_replica(platform):
    link = platform.run(first_link(platform.core))
    with platform.replica() as replica:
        console = Console(replica.url)
        console.http.cookies["greenroom_session"] = link
        assert console.get("/").status_code == 303  # a link is not a session
        console.http.cookies.clear()
        assert console.post("/sign-in", link=link).json()["go"] == "/"
        assert "already used" in Console(platform.url).post("/sign-in", link=link).json()["html"]
        session = dict(console.http.cookies)
        assert console.get(f"{platform.url}/keys").status_code == 200
        console.post(f"{platform.url}/sign-out")
        console.http.cookies.update(session)
        assert console.get("/keys").status_code == 303


def test_a_session_ends_with_its_key_or_its_time(platform):
    key = platform.post("/keys", {"name": "brief", "scopes": ["user"]})
    user, admin = Console(platform.url, key["key"]), Console(platform.url, platform.token)
    platform.delete(f"/keys/{key['id']}")
    assert (user.get("/").status_code, admin.get("/").status_code) == (303, 200)
    platform.sql(tables.sign_ins.update().values(expires_at=now() - timedelta(seconds=1)))
    assert admin.get("/audit?page=2").headers["location"] == "/sign-in?next=%2Faudit%3Fpage%3D2"


def test_signing_in_leads_only_to_this_server(platform):
    for wanted, reached in [
        ("/audit", "/audit"),
        *(
            (other, "/")
            for other in ("//example.com", "/%5Cexample.com", "/%09/example.com", "x:y")
        ),
    ]:
        answer = Console(platform.url).post(f"/sign-in?next={wanted}", key=platform.token)
        assert answer.json()["go"] == reached


def test_the_first_start_prints_a_link_that_signs_in(tmp_path):
    starts("a server")
    with subprocess.Popen(
        ["greenroom", "serve", "--port", "0", "--data-dir", tmp_path / "first", "--json"],
        stdout=subprocess.PIPE,
    ) as server:
        try:
            started = json.loads(server.stdout.readline())
            address, _, link = started["sign_in_link"].partition("#link=")
            assert Console(started["url"]).post(address, link=link).json()["go"] == "/"
        finally:
            server.terminate()


def test_with_an_admin_token_only_the_first_start_gives_a_link(tmp_path):
    with PlatformServer(tmp_path, admin_token="a-token-from-the-environment") as first:
        link = first.run(first_link(first.core))
        console = Console(first.url)
        assert console.post("/sign-in", link=link).json()["go"] == "/"
        assert console.get("/keys").status_code == 200
        first.with_token(link).get("/me", status=401)
    with PlatformServer(tmp_path, admin_token=first.token) as second:
        assert second.run(first_link(second.core)) is None
