"""Every outbound client, against a real TLS server whose authority is private."""

import asyncio
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from greenroom import tls
from greenroom.agents.mcp_server import McpServer
from greenroom.cli.client import connect
from greenroom.cli.credentials import Login
from greenroom.models.cloud_credentials import machine_credentials
from greenroom.models.transport import HttpRequest, Transport
from greenroom.platform.telemetry.observer import tracer_provider
from greenroom.policy.addresses import AddressGuard
from greenroom.sandbox import node
from greenroom.tools.fetch import WebFetch
from greenroom.tools.mcp.connection import McpConnection
from greenroom.tools.own.credentials import Credentials
from greenroom.tools.own.outbound import Outbound
from greenroom.tools.own.outbound_mcp import McpOutbound
from tests.support.certificates import private_authority
from tests.support.providers import Provider
from tests.support.tool_calls import use


@pytest.fixture
def server(tmp_path):
    """It answers 404 to everything, and counts the requests that got through."""
    authority, context = private_authority(tmp_path)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.reached += 1
            self.send_error(404)

        do_POST = do_GET

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.authority = f"https://127.0.0.1:{server.server_port}", authority
        server.reached = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        tls._context_under.cache_clear()
        yield server
        tls._context_under.cache_clear()
        server.shutdown()


async def a_model(url, monkeypatch):
    """The harness proxy sends by the same transport."""
    transport = Transport(60)
    try:
        async with transport.open(HttpRequest(url, {}, b"{}", "the host", None)):
            pass
    finally:
        await transport.aclose()


async def a_tool_or_a_remote_agent(url, monkeypatch):
    outbound = Outbound(AddressGuard([url.removeprefix("https://")]))
    try:
        async with outbound.request("GET", url, {}, Credentials(None)):
            pass
    finally:
        await outbound.aclose()


async def web_fetch(url, monkeypatch):
    await use(WebFetch(), url=url)


async def mcp(url, monkeypatch, transport="http", outbound=None):
    server = McpServer(name="private", transport=transport, url=url)
    connection = McpConnection(server, outbound=outbound)
    await connection.connect()
    error = connection.error
    await connection.aclose()
    raise RuntimeError(error)


async def mcp_by_events(url, monkeypatch):
    await mcp(url, monkeypatch, "sse")


async def served_mcp(url, monkeypatch):
    server = McpServer(name="private", transport="http", url=url, from_catalog=True)
    outbound = McpOutbound.of(server, Credentials(None), None)
    async with outbound.client:
        await mcp(url, monkeypatch, outbound=outbound)


async def the_command_line(url, monkeypatch):
    async with connect(Login(url, "dummy")) as client:
        await client.get("agents")


async def a_download(url, monkeypatch):
    await node._download(url)


async def traces(url, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    provider = tracer_provider()
    provider.get_tracer("test").start_span("span").end()
    await asyncio.to_thread(provider.shutdown)


async def cloud_token(cloud, url, monkeypatch):
    with Provider() as provider:
        provider.url = url  # where the library asks for its token, and nowhere else
        for name, value in provider.machine(cloud, Path.home()).items():
            monkeypatch.setenv(name, value)
    credentials = machine_credentials.__wrapped__(cloud)
    await credentials.sign(HttpRequest(url, {}, b"{}", "the host", None), "")


async def googles_token(url, monkeypatch):
    await cloud_token("vertex", url, monkeypatch)


async def azures_token(url, monkeypatch):
    monkeypatch.setattr("azure.core.pipeline.transport.RequestsTransport.sleep", lambda *_: None)
    await cloud_token("azure", url, monkeypatch)


CLIENTS = [a_model, a_tool_or_a_remote_agent, web_fetch, mcp, mcp_by_events, served_mcp]
CLIENTS += [the_command_line, a_download, traces, googles_token, azures_token]


@pytest.mark.parametrize("client", CLIENTS)
async def test_it_trusts_the_system_and_the_named_file(client, server, monkeypatch, caplog):
    async def attempt():
        server.reached = 0
        tls._context_under.cache_clear()
        [error] = await asyncio.gather(client(server.url, monkeypatch), return_exceptions=True)
        return f"{error} {caplog.text}"

    said = await attempt()
    assert "certificate is not trusted" in said and "set SSL_CERT_FILE" in said
    assert not server.reached

    monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
    said = await attempt()
    assert server.reached, said

    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr(tls, "SYSTEM_BUNDLES", ("/missing", str(server.authority)))
    said = await attempt()
    assert server.reached, said


async def test_the_context_for_macos_takes_the_named_file_too(server, monkeypatch):
    import truststore  # before the platform is changed, so with this system's checks

    monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        assert isinstance(tls.shared_context(), truststore.SSLContext)
    await asyncio.gather(a_model(server.url, monkeypatch), return_exceptions=True)
    assert server.reached == 1


async def test_a_certificate_for_another_host_is_refused(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
    with pytest.raises(Exception, match="not valid for 'localhost'"):
        await a_model(server.url.replace("127.0.0.1", "localhost"), monkeypatch)


@pytest.mark.parametrize(("text", "cause"), [(None, "cannot be read"), ("a", "not a PEM file")])
async def test_a_named_file_that_is_no_use_is_pointed_out(server, monkeypatch, home, text, cause):
    if text:
        (home / "named").write_text(text)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "named"))
    with pytest.raises(Exception, match=f"SSL_CERT_FILE names .*named, which .*{cause}"):
        await a_model(server.url, monkeypatch)


def test_a_run_ends_with_the_fix_and_does_not_retry(server, greenroom):
    env = {"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": server.url}
    said = greenroom("code", "-m", "anthropic/m", "-p", "Hi", env=env, status=1).stderr
    assert "set SSL_CERT_FILE to its PEM file.\n" in said
    assert "attempts" not in said


def test_a_run_that_spares_aiohttp_its_store_still_trusts_the_named_file(server, greenroom):
    env = {"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": server.url}
    env |= {"SSL_CERT_FILE": str(server.authority)}
    greenroom("code", "-m", "anthropic/m", "-p", "Hi", env=env, status=1)
    assert server.reached


@pytest.mark.parametrize("given", [{}, {"SSL_CERT_FILE": ""}, {"SSL_CERT_FILE": "company.pem"}])
def test_importing_aiohttp_leaves_the_environment_as_it_was(given, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    tls.import_aiohttp()
    assert os.environ == given


async def test_plain_http_loads_no_certificates(model_server, monkeypatch):
    monkeypatch.setattr(tls, "shared_context", lambda: pytest.fail("it made a context"))
    assert "scripted" in (await use(WebFetch(), url=f"{model_server.url}/models")).text
    await a_model(f"{model_server.url}/models", monkeypatch)
