"""Secrets and connection keys go in, reach their hosts, and never come back out."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from greenroom.platform.registry.secret_hosts import read_host, refused_place
from greenroom.platform.storage.tables import metadata
from tests.support.mcp_servers.oauth import OAuthServer
from tests.support.model_server import KEY, ModelServer, Turn, call

VALUE = "Bearer s3cret-value"


@pytest.fixture
def echo():
    """An API that answers with the credential that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.got.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"You sent {server.got[-1]}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def crm(platform, model_server, echo):
    platform.connect(model_server)
    tool = {"name": "look", "description": "Looks", "url": echo.url, "method": "GET"}
    tool["headers"] = {"Authorization": "secret://crm"}
    platform.agent("crm", llm={"connection": "main"}, tools=[tool])
    model_server.respond(lambda seen: Turn(seen.last) if seen.results else call("look"))


def put(platform, value=VALUE, *hosts):
    return platform.put("/secrets", {"name": "crm", "value": value, "hosts": hosts})


def test_no_table_route_or_staged_tool_gives_a_value_back(platform, echo):
    answers = [put(platform), platform.deploy("crm"), chat := platform.chat("crm", "Go")]
    assert (echo.got, chat["reply"]) == ([VALUE], "You sent [secret]")
    for path in ("secrets", "catalog", "export", "audit", "agents/crm", f"runs/{chat['run']}"):
        answers.append(platform.get(f"/{path}"))
    answers.append(platform.put("/secrets", {"name": "?", "value": f"{VALUE}\né"}, status=422))
    rows = [platform.sql(table.select()) for table in metadata.sorted_tables]
    everything = json.dumps(answers) + str([list(map(tuple, each)) for each in rows])
    assert "s3cret" not in everything and KEY not in everything


def test_an_admins_first_deploy_binds_a_secret_to_its_host(platform):
    assert "not in the vault" in platform.deploy("crm", status=422)["detail"]
    put(platform)
    user = platform.key("user")
    user.deploy("crm", status=403)
    assert "bound to 127.0.0.1" in platform.deploy("crm")["warnings"][0]
    user.deploy("crm")
    platform.delete("/secrets/crm", status=409)


def test_a_new_value_and_new_hosts_hold_from_the_next_request(platform, echo):
    put(platform, VALUE, "127.0.0.1")
    platform.deploy("crm")
    platform.chat("crm", "Go")
    put(platform, "Bearer second")
    platform.chat("crm", "Go")
    put(platform, "Bearer third", "api.example.com")
    assert "may not be sent to 127.0.0.1" in platform.chat("crm", "Go")["reply"]
    assert echo.got == [VALUE, "Bearer second"]
    platform.deploy("crm", status=422)


def test_a_path_prefix_holds_at_a_deploy_and_at_each_request(platform, model_server, echo):
    tool = {"name": "look", "description": "Looks", "url": f"{echo.url}v1/{{team}}/x"}
    tool |= {"method": "GET", "headers": {"Authorization": "secret://crm"}}
    tool["parameters"] = {"type": "object", "properties": {"team": {"type": "string"}}}
    platform.agent("teams", llm={"connection": "main"}, tools=[tool])
    model_server.respond(lambda s: Turn(s.last) if s.results else call("look", team=s.last))
    put(platform, VALUE, "127.0.0.1/v2")
    assert "may not be sent to 127.0.0.1/v1/" in platform.deploy("teams", status=422)["detail"]

    assert put(platform, VALUE, "http://127.0.0.1:80/v1/%61cme/")["hosts"] == ["127.0.0.1/v1/acme"]
    platform.deploy("teams")

    assert "may not be sent to 127.0.0.1/v1/acme2/x" in platform.chat("teams", "acme2")["reply"]
    assert platform.chat("teams", "acme")["reply"] == "You sent [secret]"
    assert echo.got == [VALUE]


def test_a_prefix_is_matched_by_whole_segments_after_normalising():
    hosts = [read_host("Git.Example.com/acme/app"), read_host("::1")]
    inside = ["acme/app", "acme/app.git/info", "x/../acme/./%61pp/", "acme/app/a%2Fb?c=/../.."]
    outside = ["", "acme", "acme/app2", "acme%2Fapp", "Acme/app", "acme/app/../b", "acme/*"]
    outside += [f"acme/app/{up}/b" for up in ("%2e%2e", "%252e.", "..;", "..%2f..", "..%5c")]
    covered = [
        p for p in inside + outside if not refused_place(hosts, f"https://git.example.com/{p}")
    ]
    assert covered == inside and not refused_place(hosts, "http://[::1]:80/any")
    with pytest.raises(ValueError, match="no wildcard"):
        read_host("git.example.com/acme/*")


def test_a_catalog_servers_client_secret_is_bound_and_its_hosts_hold(platform, model_server):
    model_server.respond(lambda s: Turn(s.last) if s.results else call("mcp__erp__add", a=2, b=3))
    with OAuthServer() as server:
        server.machines["agent"] = "s3cret-value"
        client = {"client_id": "agent", "client_secret": "secret://crm", "scopes": ["read"]}
        client["issuer"] = server.issuer
        platform.post(
            "/catalog/mcps", {"name": "erp", "url": server.url, "client_credentials": client}
        )
        platform.agent("books", llm={"connection": "main"}, mcps=["erp"])
        assert "not in the vault" in platform.deploy("books", status=422)["detail"]
        put(platform, "s3cret-value")
        assert "bound to 127.0.0.1" in platform.deploy("books")["warnings"][0]
        assert platform.chat("books", "Go")["reply"] == "5"
        server.expire()
        assert platform.chat("books", "Go")["reply"] == "5"
        put(platform, "s3cret-value", "api.example.com")
        assert "may not be sent to 127.0.0.1" in platform.chat("books", "Go")["reply"]
    assert server.grants == ["client_credentials"] * 2


def test_a_connections_key_is_replaced_at_once_and_stays_with_its_address(platform, model_server):
    def key_sent():
        platform.chat("crm", "Go")
        return model_server.requests[-1].headers["Authorization"]

    put(platform)
    platform.deploy("crm")
    assert key_sent() == f"Bearer {KEY}"
    platform.connect(model_server, api_key="second")
    assert key_sent() == "Bearer second"
    with ModelServer() as moved:
        platform.post("/catalog/llm", {"name": "main", "base_url": moved.url}, status=422)
        assert platform.connect(moved, api_key="third")["warnings"]
        assert key_sent() == "Bearer second" and not moved.requests
    platform.delete("/catalog/llm/main", status=409)


def test_a_key_in_a_connections_address_is_refused_and_not_repeated(platform):
    for url in (f"https://llm.example/v1?key={KEY}", f"https://me:{KEY}@llm.example/v1"):
        refusal = platform.post("/catalog/llm", {"name": "a", "base_url": url}, status=422)
        assert "api_key" in refusal["detail"] and KEY not in str(refusal)
    platform.post("/catalog/llm", {"name": "a", "base_url": "https://llm.example/?api-version=1"})
