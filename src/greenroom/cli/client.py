"""The client of the admin API that all commands share. It is light until it connects."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from greenroom import tls
from greenroom.cli.credentials import Login, find_login
from greenroom.errors import ConfigError, GreenroomError

if TYPE_CHECKING:
    import aiohttp

_PAGE = 1000
_NAMED_WITH_SLASHES = ("keys", "catalog")
_PAUSES_S = (0.2, 1, 3)  # before a request that is safe to repeat is sent again


class NoAnswer(GreenroomError):
    """Says that a request has no answer, though the server may have carried it out."""


class ServerRefused(GreenroomError):
    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(body["detail"])
        self.status, self.body = status, body
        self.exit_status = 2 if status in (413, 422) else 1


class PromotionWaiting(ServerRefused):
    """Says that a promotion waits for a second person."""


def _refused(status: int, body: dict[str, Any]) -> ServerRefused:
    return (PromotionWaiting if "waiting" in body else ServerRefused)(status, body)


class Client:
    """Calls the admin API. A path is given in parts, so that a typed name stays one part."""

    def __init__(self, login: Login, http: "aiohttp.ClientSession") -> None:
        self.url = login.url
        self.http = http

    async def get(self, *path: str, **query: Any) -> Any:
        return await self.request("GET", *path, **query)

    async def get_all(self, *path: str, within: str | None = None, **query: Any) -> list[Any]:
        """Gets every page of a list, which is the answer itself or its field `within`."""
        found: list[Any] = []
        while True:
            answer = await self.get(*path, **query, limit=_PAGE, offset=len(found))
            page = answer[within] if within else answer
            found += page
            if len(page) < _PAGE:
                return found

    async def request(
        self,
        method: str,
        *path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        **query: Any,
    ) -> Any:
        async with self._open(method, path, body, query, headers) as response:
            return _answer(self.url, response.status, await response.read())

    async def post_once(self, *path: str, body: Any, key: str) -> Any:
        """Posts under an `Idempotency-Key`, and so can ask again when the answer is lost."""
        pauses, lost = list(_PAUSES_S), False
        while True:
            try:
                async with self._open("POST", path, body, {}, {"Idempotency-Key": key}) as response:
                    return _answer(self.url, response.status, await response.read())
            except ServerRefused:
                raise
            except GreenroomError as error:
                if not (lost := lost or isinstance(error, NoAnswer)):
                    raise
                if not pauses:
                    raise NoAnswer(str(error)) from None
            await asyncio.sleep(pauses.pop(0))

    async def events(
        self, method: str, *path: str, body: Any = None, **query: Any
    ) -> AsyncGenerator[dict[str, Any]]:
        """Streams server-sent events. It never ends by itself: its reader knows the last one."""
        import aiohttp

        from greenroom.models.encoding import EventParser

        parser = EventParser()
        async with self._open(method, path, body, query) as response:
            if response.content_type != "text/event-stream":
                _answer(self.url, response.status, await response.read())
            with suppress(aiohttp.ClientError, ValueError):
                async for chunk in response.content.iter_any():
                    for event in parser.feed(chunk):
                        if event["type"] == "refused":
                            del event["type"]
                            raise _refused(event.pop("status"), event)
                        yield event
        raise GreenroomError(f"Lost the connection to {self.url}. What was queued there goes on.")

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: tuple[str, ...],
        body: Any,
        query: dict[str, Any],
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        import aiohttp

        if any(part in ("", ".", "..") for part in path):
            raise ConfigError("A name cannot be empty, `.` or `..`.")
        # The server decodes a path before it routes it, so a slash would lead to another route.
        if path[0] not in _NAMED_WITH_SLASHES and (name := next((p for p in path if "/" in p), "")):
            raise ConfigError(f"No name or id here has a `/` in it. Check {name[:100]!r}.")
        url = "/".join([self.url, "api", *(quote(p, safe="", errors="replace") for p in path)])
        params = {name: value for name, value in query.items() if value is not None}
        try:
            # A redirect could carry the key to another host.
            async with self.http.request(
                method,
                url,
                json=body,
                params=params,
                headers=headers,
                allow_redirects=False,
                ssl=tls.context_for(url),
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            if distrust := tls.certificate_failure(error):
                raise GreenroomError(f"Cannot reach {self.url}: {distrust}") from None
            unsent = isinstance(
                error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            )
            raise (GreenroomError if unsent else NoAnswer)(
                f"Cannot reach {self.url}. Is `greenroom serve` running there? ({error})"
            ) from None


def _answer(url: str, status: int, data: bytes) -> Any:
    try:
        body = json.loads(data)
    except ValueError:
        body = None
    if status < 300 and body is not None:
        return body
    if isinstance(body, dict) and isinstance(body.get("detail"), str):
        raise _refused(status, body)
    kind = NoAnswer if status in (502, 503, 504) else GreenroomError  # as a proxy reports a loss
    raise kind(f"{url} did not answer as Greenroom does (HTTP {status}). Check the URL.")


@asynccontextmanager
async def connect(login: Login | None = None) -> AsyncIterator[Client]:
    import aiohttp

    if (login := login or find_login()) is None:
        raise ConfigError(
            "No server is set. Run `greenroom login URL`, or set GREENROOM_URL and GREENROOM_TOKEN."
        )
    async with aiohttp.ClientSession(
        headers={"X-API-Key": login.token, "Prefer": "return=minimal"},  # a run, not its results
        timeout=aiohttp.ClientTimeout(sock_connect=15),  # a chat or a test run may take long
        trust_env=True,
    ) as http:
        try:
            yield Client(login, http)
        except ServerRefused as refusal:
            if refusal.status == 401 and login.fix and "greenroom login" not in str(refusal):
                refusal.args = (f"{refusal} {login.fix}",)
            raise
