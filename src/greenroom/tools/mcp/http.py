"""The two HTTP transports: Streamable HTTP, and the older server-sent events."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from greenroom import tls
from greenroom.agents.mcp_server import McpServer
from greenroom.bounded_http import bound
from greenroom.masking import Scrubber
from greenroom.tools.mcp.oauth import auth_for

if TYPE_CHECKING:
    from greenroom.tools.own.outbound_mcp import McpOutbound

_MASKED_TOKENS = 4  # A connection may live through thousands, and the older have expired.
# A call has its own deadline, and an event stream may be silent for days.
_TIMEOUT = httpx2.Timeout(30, read=None)


class HttpTransport:
    def __init__(self, server: McpServer, outbound: "McpOutbound | None") -> None:
        self._server = server
        self._outbound = outbound
        self._tokens: deque[str] = deque(maxlen=_MASKED_TOKENS)
        self._scrubber = Scrubber()
        self.status = 200  # of the latest response, which the SDK's errors leave out

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        if self._server.transport == "sse":
            async with sse_client(
                self._server.url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: self._client(),
                max_sse_event_size=None,  # `bound` limits them
            ) as streams:
                yield streams
            return
        async with (
            self._client() as client,
            streamable_http_client(
                self._server.url,
                http_client=client,
                max_sse_event_size=None,
                keep_open_on_network_error=True,  # one lost request must not fail its neighbours
            ) as streams,
        ):
            yield streams

    def evidence(self) -> str:
        if self.status in (401, 403):
            return f"HTTP {self.status}: check the server's `headers`"
        if self.status in (404, 405):
            return f"HTTP {self.status}: check the server's `url` and `type`"
        return f"HTTP {self.status}" if self.status >= 400 else ""

    def scrub(self, text: str) -> str:
        """Masks the OAuth tokens that the server was lately sent."""
        return self._scrubber.scrub(text)

    def _client(self) -> httpx2.AsyncClient:
        auth = auth_for(self._server, self._outbound)

        async def note_token(request: httpx2.Request) -> None:
            token = request.headers.get("Authorization")
            if auth and token and token not in self._tokens:
                self._tokens.append(token)
                self._scrubber = Scrubber(self._tokens)

        async def note_status(response: httpx2.Response) -> None:
            # Streamable HTTP servers may refuse the optional GET and DELETE.
            if response.request.method == "POST" or self._server.transport == "sse":
                self.status = response.status_code

        return httpx2.AsyncClient(
            headers=self._server.headers,
            auth=auth,
            timeout=_TIMEOUT,
            verify=tls.shared_context(),
            transport=_Through(self._outbound.client) if self._outbound else None,
            event_hooks={"request": [note_token], "response": [note_status, bound]},
        )


class _Through(httpx2.AsyncBaseTransport):
    """Sends by the caller's client, whose guards apply. It is neither changed nor closed."""

    def __init__(self, sender: httpx2.AsyncClient) -> None:
        self._sender = sender

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._sender.send(request, stream=True, follow_redirects=False)
