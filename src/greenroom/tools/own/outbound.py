"""The HTTP client for addresses that come from a spec."""

import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from greenroom import tls
from greenroom.agents.spec.fields import secret_name
from greenroom.errors import GreenroomError
from greenroom.policy.addresses import AddressGuard, literal_address
from greenroom.tools.own.credentials import Credentials
from greenroom.tools.responses import is_redirect, same_server

_REDIRECTS = 5


class Outbound:
    """Connects only to addresses that the guard has passed. It has no proxy or cookies."""

    def __init__(self, guard: AddressGuard) -> None:
        self.guard = guard
        self._session: aiohttp.ClientSession | None = None
        self._trusting: dict[str, Outbound] = {}

    def trusting(self, url: str) -> "Outbound":
        """Returns a client for an admin's address. Only that host and port may be private."""
        place = f"[{URL(url).raw_host}]:{URL(url).port}"
        return self._trusting.setdefault(place, Outbound(AddressGuard([place])))

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str | URL,
        headers: Mapping[str, str],
        credentials: Credentials,
        json: Any = None,
        *,
        exactly: bytes | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Takes `headers` as a spec writes them. The caller sets the deadline.

        A body given as `exactly` goes only to `url`, so a redirect is then the answer.
        Raises `GreenroomError`, also for a connection that fails while the body is read.
        """
        first = target = URL(url)
        try:
            for _ in range(_REDIRECTS + 1):
                self._check(target)
                if not same_server(first, target):
                    headers = {k: v for k, v in headers.items() if not secret_name(v)}
                sent = await credentials.headers(headers, str(target))
                async with self._open().request(
                    method,
                    target,
                    headers=sent,
                    json=json,
                    data=exactly,
                    allow_redirects=False,
                    ssl=tls.context_for(target),
                ) as response:
                    if exactly is not None or not is_redirect(response):
                        yield response
                        return
                target = target.join(URL(response.headers["Location"])).with_user(None)
                if response.status == 303 or (response.status < 303 and method == "POST"):
                    method, json = "GET", None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = (
                credentials.scrub(tls.certificate_failure(error) or str(error))
                or type(error).__name__
            )
            raise GreenroomError(f"The request to {first.host} failed: {cause}") from None
        raise GreenroomError(f"{first.host} redirected more than {_REDIRECTS} times.")

    async def aclose(self) -> None:
        for each in self._trusting.values():
            await each.aclose()
        if self._session:
            await self._session.close()

    def _check(self, url: URL) -> None:
        if url.scheme not in ("http", "https") or not url.raw_host or not url.port:
            raise GreenroomError("Only http:// and https:// addresses can be reached.")
        # aiohttp asks no resolver about a host that is already an address.
        literal = literal_address(url.raw_host)
        if literal or ":" in url.raw_host:
            self.guard.check(url.raw_host, url.port, [str(literal)])

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(resolver=GuardedResolver(self.guard), limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None),
                headers={"User-Agent": "Greenroom"},
            )
        return self._session


class GuardedResolver(AbstractResolver):
    """Gives aiohttp only addresses that the guard has passed."""

    def __init__(self, guard: AddressGuard) -> None:
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await self._guard.resolve(host, port)
        ]

    async def close(self) -> None:
        """Does nothing, as there is nothing to release."""
