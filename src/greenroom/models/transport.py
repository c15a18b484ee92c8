"""HTTP to providers: one pool of connections, and failures in one shape."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from greenroom import tls
from greenroom.models.failures import AttemptFailed, http_failure

if TYPE_CHECKING:
    import aiohttp

_CONNECT_S = 20
_LINGER_S = 0.25
_BAD_CERTIFICATE = 495  # nginx's status for it: never retried, and not blamed on the address
_MOST_ERROR_BYTES = 2**16


class HttpRequest(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes | None  # None makes it a GET
    host: str  # as errors name it
    proxy: str | None


class Chunks(Protocol):
    async def readany(self) -> bytes:
        """Returns the next bytes of an answer, and none at its end."""


class SmallChunks(NamedTuple):
    """Lets other tasks run between an answer's bytes.

    One read of a socket can unpack to hundreds of megabytes, in which aiohttp never pauses.
    """

    content: aiohttp.StreamReader

    async def readany(self) -> bytes:
        await asyncio.sleep(0)
        return await self.content.read(2**16)


class _Watched:
    """Fails a read that waits too long. aiohttp's `sock_read` would set a timer for each token."""

    def __init__(self, response: aiohttp.ClientResponse, stall_s: float) -> None:
        self._response, self._stall_s = response, stall_s
        packed = "Content-Encoding" in response.headers
        self._chunks: Chunks = SmallChunks(response.content) if packed else response.content
        self._loop = asyncio.get_running_loop()
        self._waits_since = math.inf
        self._timer = self._loop.call_later(stall_s, self._look)

    async def readany(self) -> bytes:
        self._waits_since = time.monotonic()
        chunk = await self._chunks.readany()
        self._waits_since = math.inf
        return chunk

    def close(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        left_s = self._stall_s - max(0, time.monotonic() - self._waits_since)
        if left_s > 0:
            self._timer = self._loop.call_later(left_s, self._look)
        else:
            self._response.content.set_exception(TimeoutError())


class Transport:
    def __init__(self, stall_s: float) -> None:
        self._stall_s = stall_s
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def open(self, request: HttpRequest) -> AsyncIterator[Chunks]:
        """Sends the request. Raises AttemptFailed, also while the answer is read."""
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),  # one pool serves many accounts
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_S),
            )
        try:
            sending = self._session.request(
                "GET" if request.body is None else "POST",
                request.url,
                data=request.body,
                headers=request.headers,
                proxy=request.proxy,
                ssl=tls.context_for(request.url, request.proxy),
                allow_redirects=False,  # aiohttp would take `x-api-key` along to another host
            )
            async with asyncio.timeout(self._stall_s):
                response = await sending
            async with response:
                with closing(_Watched(response, self._stall_s)) as content:
                    if response.status != 200:
                        raise await _refusal(response, content)
                    yield content
                    if not response.content.is_eof():  # the pool keeps only a drained connection
                        with suppress(TimeoutError, aiohttp.ClientError):
                            async with asyncio.timeout(_LINGER_S):
                                while await content.readany():
                                    pass
        except aiohttp.ClientHttpProxyError as error:
            raise AttemptFailed(f"the proxy answered HTTP {error.status}", error.status) from None
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
            distrust = tls.certificate_failure(error)
            cause = f"cannot connect to {request.host}: {distrust or error}"
            raise AttemptFailed(cause, _BAD_CERTIFICATE if distrust else 421) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            route = f"{request.host} through the proxy" if request.proxy else request.host
            cause = getattr(error, "strerror", None) or "no answer"
            raise AttemptFailed(f"cannot connect to {route} ({cause})") from None
        except TimeoutError:
            raise AttemptFailed(f"nothing came for {self._stall_s:g} s") from None
        except (aiohttp.ClientError, OSError):
            raise AttemptFailed("the connection dropped before the answer ended") from None

    async def aclose(self) -> None:
        if self._session:
            session, self._session = self._session, None
            await session.close()


async def _refusal(response: aiohttp.ClientResponse, content: Chunks) -> AttemptFailed:
    if 300 <= response.status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        return AttemptFailed(f"HTTP {response.status}: a redirect to {target}", response.status)
    body = b""
    while len(body) < _MOST_ERROR_BYTES and (chunk := await content.readany()):
        body += chunk
    return http_failure(response.status, response.headers, body)
