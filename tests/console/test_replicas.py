"""What only several replicas behind a proxy can get wrong."""

import re
from unittest.mock import patch

import pytest

from greenroom.platform.storage import cache
from tests.support.console import Console
from tests.support.people import ScriptedProvider, login_from


@pytest.fixture
def topology():
    return "replicas"


@pytest.fixture
def platform(start):
    """Its replicas never poll, so neither learns by itself what the other has done."""
    with patch.object(cache, "POLL_S", 3600), start() as server:
        yield server


def test_requests_alternate_and_the_cookie_and_addresses_are_for_tls(platform):
    platform.staged("faq")
    console = Console(platform.url)
    assert "Secure" in console.post("/sign-in", key=platform.token).headers["set-cookie"]
    pages = [console.get("/agents/faq/connect?env=stage") for _ in range(2)]
    assert {page.headers["x-replica"] for page in pages} == {"0", "1"}
    for page in pages:
        assert f"{platform.url}/gw-stage/faq" in page.text and "http://127" not in page.text
    assert console.get("/agents/faq/runs/").headers["location"].startswith(platform.url)


def test_each_replica_runs_and_shows_what_the_other_has_just_done(platform):
    platform.staged("faq")
    console = Console(platform.url, platform.token)
    token = {"X-CSRF-Token": console.token()}

    def chat():
        asked = {"env": "stage", "input": "Hi"}
        return console.http.post("/agents/faq/playground", data=asked, headers=token).text

    for version in (2, 3):
        assert all(f">v{version - 1}<" in chat() for _ in platform.replicas)  # which warms both
        console.post("/agents/faq/spec", text=f"instructions: V{version}", version=version - 1)
        console.post("/agents/faq/deploy", env="stage")
    for _ in platform.replicas:  # With three requests to a turn, each replica begins once.
        [run] = re.findall(r"/agents/faq/runs/(\w+)", chat())
        assert console.get(f"/agents/faq/runs/{run}").status_code == 200
        rating = {"run": run, "score": 1}
        rated = console.http.post("/agents/faq/feedback/stage", data=rating, headers=token)
        assert "Rated good" in rated.text


def test_a_sign_in_begins_on_one_replica_and_ends_on_both_with_its_person(start):
    with (
        ScriptedProvider() as provider,
        patch.object(cache, "POLL_S", 3600),
        start(identity_provider=provider.settings()) as platform,
    ):
        console = provider.sign_in(platform, "ana")
        assert provider.asked["redirect_uri"] == f"{platform.url}/sign-in/callback"
        assert login_from(console, platform).get("/me")["name"] == "ana"
        assert [console.get("/me").status_code for _ in platform.replicas] == [200, 200]
        platform.post("/people/ana/offboard", {})
        assert [console.get("/me").status_code for _ in platform.replicas] == [303, 303]
