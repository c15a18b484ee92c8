import asyncio
import signal
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from greenroom.policy.actions import Fetch
from greenroom.tools import fetch
from greenroom.tools.fetch import WebFetch
from greenroom.tools.tool import ToolError
from tests.support.command import until
from tests.support.tool_calls import use


@pytest.fixture
async def serve():
    """Starts a loopback server that answers every path alike, and keeps its `requests`."""
    async with AsyncExitStack() as stack:

        async def start(body=b"", kind="text/plain", status=200, handler=None, **headers):
            async def answer(request):
                server.requests.append(request)
                sent = {"Content-Type": kind, **headers}
                special = handler and await handler(request)
                return special or web.Response(body=body, status=status, headers=sent)

            server = await stack.enter_async_context(RawTestServer(answer))
            server.requests, server.url = [], str(server.make_url("/"))
            return server

        yield start


async def get(url, **arguments):
    return (await use(WebFetch(), url=url, **arguments)).text


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (b"<h1>A</h1><script>x</script><a href='/b'>b_c</a>", "text/html", "# A\n\n[b_c](/b)"),
        (b"<meta charset='latin-1'><p>caf\xe9", "text/html", "café"),
        (b"<div>" * 3000 + b"deep", "text/html", "deep"),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b'\xef\xbb\xbf{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        (b"", "text/plain", "There is no text here."),
    ],
    ids=["html", "meta", "unclosed", "charset", "json", "empty"],
)
async def test_a_page_comes_back_as_text(serve, body, kind, text):
    assert await get((await serve(body, kind)).url) == text


async def test_a_long_page_comes_in_parts_up_to_a_limit(serve):
    server = await serve(b"x" * (3 << 20))
    assert (await get(server.url)).endswith("x\n[Cut here. Continue with offset=28000.]")
    assert await get(server.url, offset=(2 << 20) - 1) == "x\n[Only the first 2 MiB were fetched.]"


async def test_a_redirect_is_followed_only_on_the_approved_server(serve):
    async def moved(request):
        return request.path == "/" and web.Response(status=301, headers={"Location": "/new"})

    target = await serve(b"arrived", handler=moved)
    source = await serve(status=302, Location=target.url)
    assert f"redirects to another host: {target.url}" in await get(source.url)
    assert not target.requests
    assert await get(target.url) == "arrived"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 404, "body": b"No such page"}, "(?s)404 Not Found.*No such page"),
        ({"status": 302, "Location": "/"}, "in a loop"),
        ({"body": b"\x89PNG\0", "kind": "image/png"}, "image/png, not text"),
        ({"body": b"a", "kind": "text/plain; charset=made-up"}, "made-up"),
        ({"body": b"not gzip", "Content-Encoding": "gzip"}, "cannot fetch"),
    ],
)
async def test_a_failure_says_why(serve, answer, cause):
    with pytest.raises(ToolError, match=cause):
        await get((await serve(**answer)).url)


async def test_a_server_that_never_answers(serve, monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT_S", 0.05)

    server = await serve(handler=lambda request: asyncio.Event().wait())
    with pytest.raises(ToolError, match="took over"):
        await get(server.url)


async def test_the_proxy_is_used_and_netrc_is_not(serve, home, monkeypatch):
    page, proxy = await serve(b"direct"), await serve(b"proxied")
    (home / ".netrc").write_text("default login me password dummy\n")
    monkeypatch.setenv("http_proxy", proxy.url)
    assert await get(page.url) == "proxied"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert await get(page.url) == "direct"
    assert not any("Authorization" in sent.headers for sent in page.requests + proxy.requests)


@pytest.mark.parametrize("url", ["file:///notes", "example.com", "http://", "http://a:b"])
def test_only_web_addresses_are_taken(url):
    with pytest.raises(ToolError, match="bad arguments"):
        WebFetch().parse({"url": url})


def test_permissions_judge_the_address_that_is_sent():
    tool = WebFetch()
    args = tool.parse({"url": " HTTP://Example.COM/a/../b "})
    assert tool.action(args) == Fetch("http://example.com/b")


async def test_a_page_that_is_slow_to_convert_ends_at_the_time_limit(serve, monkeypatch):
    started, start = [], asyncio.create_subprocess_exec

    async def noting(*args, **options):
        started.append(await start(*args, **options))
        return started[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noting)
    server = await serve(b"<script></script>" * 120_000, "text/html")
    fetching = asyncio.create_task(get(server.url))
    await until(lambda: started)
    fetching.cancel()
    await asyncio.wait([fetching])
    assert started[0].returncode == -signal.SIGKILL


async def test_a_character_set_that_is_slow_to_decode_is_not_used(serve):
    with pytest.raises(ToolError, match="unknown encoding: punycode"):
        await get((await serve(b"a" * 1000, "text/plain; charset=punycode")).url)
