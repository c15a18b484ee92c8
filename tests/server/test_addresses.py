"""The address that a server advertises, and the queries that its API refuses."""

import json
import re

from tests.support.console import Console
from tests.support.databases import copy_migrated
from tests.support.platform import PlatformServer

PUBLIC = "https://agents.example.com"


def advertised(platform, headers):
    headers = platform.headers | headers
    card = f"{platform.gateway('faq')}/.well-known/agent-card.json"
    interfaces = platform.http.get(card, headers=headers).json()["supportedInterfaces"]
    endpoints = platform.get("/agents/faq", headers=headers)["endpoints"]["stage"]
    return [*(each["url"] for each in interfaces), *endpoints.values()]


def redirected(platform, headers):
    return platform.request("GET", "/agents/?q=a", headers=headers).headers["location"]


def test_the_public_address_is_the_only_one_advertised(tmp_path):
    with PlatformServer(copy_migrated(tmp_path), public_url=PUBLIC, works=False) as platform:
        platform.staged("faq")
        found = advertised(platform, {"host": "replica-1:8090"})
        assert redirected(platform, {"host": "replica-1:8090"}) == f"{PUBLIC}/api/agents?q=a"
        signed_in = Console(platform.url).post("/sign-in", key=platform.token)
        cookie = signed_in.headers["set-cookie"]
        page = platform.http.get(
            f"{platform.url}/agents/faq/connect", headers={"cookie": cookie.partition(";")[0]}
        ).text
    assert all(url.startswith(f"{PUBLIC}/gw-stage/faq") for url in found)
    assert "Secure" in cookie
    assert f"greenroom login {PUBLIC}" in page
    assert "http://" not in page


def test_with_none_a_proxys_headers_are_followed(platform):
    platform.staged("faq")
    # With a list, the header is left to us, as one from a proxy on another machine is.
    proxied = {"host": "agents.example.com", "x-forwarded-proto": "https, http"}
    assert all(url.startswith(f"{PUBLIC}/gw-stage/faq") for url in advertised(platform, proxied))
    assert redirected(platform, proxied) == f"{PUBLIC}/api/agents?q=a"


def test_serve_links_to_the_public_address_and_refuses_a_bad_one(greenroom):
    refused = greenroom("serve", "--public-url", f"{PUBLIC}/agents", status=2)
    assert "with no path" in refused.stderr
    env = {"GREENROOM_PUBLIC_URL": f"{PUBLIC}/"}
    with greenroom.start("serve", "--port", 0, "--json", "--no-worker", env=env) as process:
        try:
            started = json.loads(process.stdout.readline())
        finally:
            process.kill()
    assert started["sign_in_link"].startswith(f"{PUBLIC}/sign-in#link=")


def test_every_route_refuses_a_query_that_it_would_ignore(platform):
    paths = platform.get("/openapi.json")["paths"]
    keyed = [(m, p) for p, ways in paths.items() for m, way in ways.items() if "x-scope" in way]
    assert len(keyed) > 50
    for method, path in keyed:
        path = re.sub(r"\{.*?\}", "1", path).removeprefix("/api")
        refusal = platform.call(method, f"{path}?nonsense=1", status=422)
        assert refusal["errors"][0]["path"] == "nonsense", path
    assert "Did you mean 'agent'?" in platform.get("/runs?agents=a", status=422)["detail"]
    assert "one value" in platform.get("/runs?agent=a&agent=b", status=422)["detail"]
    platform.staged("a"), platform.staged("b")
    assert len(platform.get("/export?agent=a&agent=b")["agents"]) == 2
