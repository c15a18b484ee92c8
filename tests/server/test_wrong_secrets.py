"""An address that sends wrong secrets is slowed down at every door, and locks nobody out."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from greenroom.platform.identity import guesses
from greenroom.platform.metering import throttle
from greenroom.platform.metering.throttle import Pace, Throttle
from greenroom.server.auth import address_of
from greenroom.server.console.routing import COOKIE
from tests.support.console import Console
from tests.support.databases import copy_migrated
from tests.support.platform import PlatformServer
from tests.support.triggers import SECRET, deliver, shipped, webhook

LONG = "x" * 43


@pytest.fixture(autouse=True)
def two_tries(monkeypatch):
    monkeypatch.setattr(guesses, "WRONG", Pace(burst=2, every_s=3600))
    monkeypatch.setattr(guesses, "PAUSE_S", 0)


def at(address):
    """As a proxy on loopback says it."""
    return {"X-Forwarded-For": address}


def test_a_short_token_gets_so_many_guesses_however_they_come(tmp_path):
    with PlatformServer(copy_migrated(tmp_path), admin_token="hunter2") as server:

        def guess(token, address="192.0.2.1"):
            return server.with_token(token).request("GET", "/me", headers=at(address))

        assert {guess("hunter2").status_code for _ in range(5)} == {200}
        assert {guess(LONG).status_code for _ in range(5)} == {401}
        with ThreadPoolExecutor(10) as pool:
            statuses = sorted(each.status_code for each in pool.map(guess, "abcdefghij"))
        assert statuses == [401] * 2 + [429] * 8
        right, wrong = guess("hunter2"), guess("hunter3")
        assert (right.status_code, right.text) == (429, wrong.text)
        assert int(right.headers["Retry-After"]) > 0
        assert guess("hunter2", "192.0.2.1, 192.0.2.2").status_code == 200
        assert guess("hunter2", "192.0.2.2, 192.0.2.1").status_code == 429


def test_at_every_door_wrong_secrets_are_counted_and_good_ones_still_get_in(platform, monkeypatch):
    shipped(platform, webhook())
    console, slowed = Console(platform.url), []
    csrf, http, url = {"X-CSRF-Token": console.token()}, platform.http, platform.url
    minted = platform.post("/agents/bot/tokens", {"user": "ana"})["token"]

    def bearing(token, method, path):
        auth = {"Authorization": f"Bearer {token}"}
        return lambda by: http.request(method, url + path, headers=auth | by)

    doors = [
        bearing(LONG, "GET", "/api/me"),
        bearing(LONG, "GET", "/metrics"),
        bearing(LONG, "POST", "/mcp"),
        bearing(f"grl_{LONG}", "GET", "/api/me"),
        bearing(minted[:-4], "POST", "/gw/bot/v1/messages"),
        lambda by: http.post(f"{url}/api/login", json={"code": "a", "verifier": "b"}, headers=by),
        lambda by: http.post(f"{url}/sign-in", data={"key": LONG}, headers=csrf | by),
        lambda by: http.post(f"{url}/sign-in", data={"link": LONG}, headers=csrf | by),
        lambda by: http.get(f"{url}/keys", headers={"Cookie": f"{COOKIE}={LONG}"} | by),
        lambda by: http.post(f"{url}/hooks/bot/hook", content="{}", headers=by),
    ]

    async def pause(seconds):
        slowed.extend([seconds] if seconds == 0 else [])

    monkeypatch.setattr(
        guesses, "asyncio", SimpleNamespace(**vars(guesses.asyncio) | {"sleep": pause})
    )
    for number, knock in enumerate(doors):
        for _ in range(4):
            assert knock(at(f"192.0.2.{number}")).status_code != 429
        assert len(slowed) == 2 * (number + 1), number

    for knock in doors * 2:
        knock({})
    slowed.clear()
    assert platform.key("view").get("/me")["scope"] == "view"  # made after the last reading
    assert platform.with_token(minted).openai("bot", "prod").models.list().data
    assert Console(url, platform.token).get("/keys").status_code == 200
    assert deliver(platform, {"text": "Hi"}, secret=SECRET)["job"]
    assert not slowed


def test_wrong_keys_that_come_together_share_one_query(platform, monkeypatch):
    database, reads, read = platform.core.database, [], platform.core.database.read
    platform.with_token(LONG).get("/me", status=401)
    platform.with_token(LONG).get("/me", status=401)

    async def counted(work):
        reads.append(work.__qualname__)
        return await read(work)

    async def never():
        raise AssertionError("It was looked up.")

    async def flood():
        tries = (
            guesses.attempt(platform.core, "127.0.0.1", f"{LONG}{n}", never) for n in range(500)
        )
        return await guesses.asyncio.gather(*tries, return_exceptions=True)

    monkeypatch.setattr(database, "read", counted)
    assert {refusal.status for refusal in platform.run(flood())} == {401}
    assert sum("_Issued" in name for name in reads) == 1

    for slug in "abc":  # nor does a made-up agent cost a query
        platform.http.post(f"{platform.url}/hooks/{slug}/hook")
        platform.http.options(f"{platform.gateway(slug, 'prod')}/agui", headers={"Origin": "null"})
    assert sum("_deploy_times" in name for name in reads) == 1


@pytest.mark.parametrize(
    ("host", "counted_as"),
    [("2001:db8::1:2", "2001:db8::/64"), ("::ffff:192.0.2.1", "192.0.2.1"), ("a:b", "a:b")],
)
def test_the_addresses_of_one_client_count_as_one(host, counted_as):
    assert address_of(SimpleNamespace(scope={"client": (host, 0)})) == counted_as


def test_a_flood_of_callers_takes_no_more_memory_and_frees_nobody(monkeypatch):
    monkeypatch.setattr(throttle, "MOST_CALLERS", 3)
    paced, pace = Throttle(), Pace(burst=1, every_s=100)
    assert [paced.take(who, pace) > 0 for who in "abcdefa"] == [False] * 4 + [True] * 3
    later = time.monotonic() + 100
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: later))
    assert [paced.take(who, pace) > 0 for who in "xyzx"] == [False] * 3 + [True]
