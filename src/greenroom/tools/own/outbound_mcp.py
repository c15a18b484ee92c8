"""The same rules as `outbound`, for the MCP SDK, which has an HTTP library of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import httpx2

from greenroom import tls
from greenroom.agents.mcp_server import McpServer
from greenroom.errors import GreenroomError
from greenroom.policy.addresses import AddressGuard
from greenroom.tools.own.credentials import Credentials


@dataclass(frozen=True)
class McpOutbound:
    """How a served agent reaches one MCP server."""

    client: httpx2.AsyncClient  # with the server's headers. No redirect leaves its origin.
    oauth_client: Callable[[], httpx2.AsyncClient]  # for discovery and tokens, without them
    credentials: Credentials

    @classmethod
    def of(cls, server: McpServer, credentials: Credentials, guard: AddressGuard) -> "McpOutbound":
        """The addresses that an admin gave may be private, and none that a server names."""

        def client(
            headers: Mapping[str, str], guard_for: Callable[[httpx2.URL], AddressGuard | None]
        ) -> httpx2.AsyncClient:
            transport = _Guarded(headers, credentials, guard_for)
            return httpx2.AsyncClient(transport=transport, trust_env=False)

        given = [server.url, *([server.grant.issuer] if server.grant else [])]
        admins = {httpx2.URL(url).netloc for url in given if server.from_catalog}
        return cls(
            client(server.headers, lambda url: None if server.from_catalog else guard),
            lambda: client({}, lambda url: None if url.netloc in admins else guard),
            credentials,
        )


class _Guarded(httpx2.AsyncHTTPTransport):
    def __init__(
        self,
        headers: Mapping[str, str],
        credentials: Credentials,
        guard_for: Callable[[httpx2.URL], AddressGuard | None],
    ) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        super().__init__(verify=tls.shared_context(), limits=limits)
        self._headers = headers
        self._credentials = credentials
        self._guard_for = guard_for

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, headers = request.url, request.headers.copy()
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        try:
            guard = self._guard_for(url)
            addresses = await guard.resolve(host, port) if guard else [host]
            headers.update(await self._credentials.headers(self._headers, str(url)))
        except (GreenroomError, OSError) as error:
            raise httpx2.ConnectError(str(error)) from None
        for address in addresses:
            # To the address that was checked. The Host header and the certificate keep the name.
            pinned = httpx2.Request(
                request.method,
                url.copy_with(host=address),
                headers=headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host},
            )
            try:
                return await super().handle_async_request(pinned)
            except httpx2.ConnectError:
                if address == addresses[-1]:
                    raise
        raise httpx2.ConnectError(f"{host} has no address")
