"""Sends a connection's requests: to its route, with its credentials, and through its proxy."""

import ipaddress
import re
import time
from base64 import b64decode
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import from_json

from greenroom.errors import ConfigError
from greenroom.masking import Scrubber
from greenroom.models.cloud_credentials import machine_credentials, missing_extra
from greenroom.models.connection import Connection
from greenroom.models.encoding import MOST_EVENT_BYTES, encode
from greenroom.models.failures import AttemptFailed, too_large
from greenroom.models.providers import PROVIDERS
from greenroom.models.routes import PATH_NAME, route_of
from greenroom.models.transport import Chunks, HttpRequest, Transport

_SHORTEST_SECRET = 4  # hiding a placeholder key such as "x" would shred the message
_MOST_MESSAGE_CHARACTERS = 600
_TOKENS_REMEMBERED = 8
# Any other exception is the service's own failure, which is worth another attempt.
_STATUSES = {"throttlingException": 429, "validationException": 400}


class Endpoint:
    def __init__(self, connection: Connection, model: str = "") -> None:
        self._connection, self._model = connection, model or connection.model
        self._check()
        self.wire = connection.wire_for(self._model)
        self.headers = self._headers()
        cloud = connection.provider if connection.uses_machine_credentials else None
        self._credentials = machine_credentials(cloud) if cloud else None
        self._tokens: deque[str] = deque(maxlen=_TOKENS_REMEMBERED)
        self._aim()

    @property
    def url(self) -> str:
        return self._route.url

    @property
    def sign_in_advice(self) -> str:
        """Says what to do about a call that is not let in."""
        return self._credentials.advice if self._credentials else "Check the connection's API key."

    @property
    def secrets(self) -> list[str]:
        """Returns what must never be shown, the cloud's latest tokens included."""
        connection, address = self._connection, urlsplit(self._connection.url)
        headers = [value for _, value in connection.secret_headers] + list(self._tokens)
        found = [connection.api_key.strip(), address.query, address.password or "", *headers]
        found += [value.partition(" ")[2] for value in headers]  # without "Bearer"
        return found + re.findall(r"//[^:/]*:(.*)@", self.proxy or "")

    @asynccontextmanager
    async def post(self, transport: Transport, body: Mapping[str, object]) -> AsyncIterator[Chunks]:
        """Makes one attempt at a model call, and gives its answer as the wire's own bytes."""
        await self._locate()
        route = self._route
        frames = EventStream() if route.framed else None
        request = HttpRequest(
            route.url, self.headers, encode(route.body(body)), self.host, self.proxy
        )
        async with self._open(transport, request) as content:
            yield frames.over(content) if frames else content

    async def get(self, transport: Transport, url: str, headers: Mapping[str, str]) -> bytes:
        """Fetches an address of the same provider, with these headers in the place of its own."""
        request, body = HttpRequest(url, headers, None, self.host, self.proxy), bytearray()
        async with self._open(transport, request) as content:
            while chunk := await content.readany():
                body += chunk
                if len(body) > MOST_EVENT_BYTES:
                    raise too_large(f"{MOST_EVENT_BYTES >> 20} MiB")
        return bytes(body)

    async def list_request(self) -> tuple[str, dict[str, str]]:
        """Returns the address and the headers with which the provider's models are listed."""
        await self._locate()
        connection, url = self._connection, self._route.models_url
        if connection.provider == "vertex":  # a person's own credentials must say who pays
            return url, self.headers | {"x-goog-user-project": connection.project}
        if connection.provider_name == "gemini" and url.endswith("/openai/models"):
            # Only Gemini's own API lists windows, and it takes a bearer for an OAuth token.
            key = connection.api_key.strip()
            headers = {k: v for k, v in self.headers.items() if v != f"Bearer {key}"}
            return url.replace("/openai/models", "/models"), headers | {"x-goog-api-key": key}
        return url, self.headers

    def redact(self, text: str) -> str:
        """Makes one short, printable line of a text, without this endpoint's secrets."""
        text = Scrubber(self.secrets, "[redacted]", shortest=_SHORTEST_SECRET).scrub(text)
        line = " ".join(text.split())[:_MOST_MESSAGE_CHARACTERS]
        return "".join(filter(str.isprintable, line))

    def _open(
        self, transport: Transport, request: HttpRequest
    ) -> AbstractAsyncContextManager[Chunks]:
        return self._signed(transport, request) if self._credentials else transport.open(request)

    @asynccontextmanager
    async def _signed(self, transport: Transport, request: HttpRequest) -> AsyncIterator[Chunks]:
        """Sends the request, and sends it once more if the cloud's token has to be renewed."""
        credentials = self._credentials
        assert credentials is not None

        async def signed() -> HttpRequest:
            proof = await credentials.sign(request, self._connection.region)
            for name in ("Authorization", "X-Amz-Security-Token"):
                if name in proof and proof[name] not in self._tokens:
                    self._tokens.append(proof[name])
            return request._replace(headers={**request.headers, **proof})

        first, signed_at = await signed(), time.monotonic()
        async with AsyncExitStack() as stack:
            try:
                content = await stack.enter_async_context(transport.open(first))
            except AttemptFailed as failure:
                if not credentials.has_expired(failure):
                    raise
                await credentials.renew(signed_at)
                content = await stack.enter_async_context(transport.open(await signed()))
            yield content

    async def _locate(self) -> None:
        """Takes a region or a project that the connection lacks from the machine's credentials."""
        connection = self._connection
        if not (connection.provider and (key := connection.missing_place)):
            return
        if key == "region" and connection.base_url and not self._credentials:
            return  # only the host name and a signature hold it
        place = await self._credentials.place() if self._credentials else ""
        found = replace(connection, **{key: place})  # type: ignore[arg-type]
        if not place or any(found.faults()):
            variable = getattr(PROVIDERS[connection.provider], f"{key}_variables")[0]
            raise AttemptFailed(f"it has no {key}. Set {variable}, or the connection's {key}", 501)
        self._connection = found
        self._aim()

    def _aim(self) -> None:
        self._route = route_of(self._connection, self._model, self.wire)
        address = urlsplit(self._route.url)
        self.host = address.netloc.rpartition("@")[2]
        self.proxy = _proxy_for(address.scheme, address.hostname or "", self.host)

    def _headers(self) -> dict[str, str]:
        """The connection's own headers replace ours of the same name, in any case of letters."""
        connection, key = self._connection, self._connection.api_key.strip()
        headers = {"Content-Type": "application/json", "User-Agent": "greenroom"}
        key_header = PROVIDERS[connection.provider].key_header if connection.provider else ""
        if self.wire == "messages" and not key_header:  # a cloud takes the version in the body
            headers["anthropic-version"] = "2023-06-01"
            key_header = "x-api-key"
        if key:
            key_header = key_header or "Authorization"
            headers[key_header] = f"Bearer {key}" if key_header == "Authorization" else key
        # A bundle's connection still names its secrets, until its host fills them in.
        plain = [pair for pair in connection.headers if not pair[1].startswith("secret://")]
        named = {
            pair[0].lower(): pair for pair in (*headers.items(), *plain, *connection.secret_headers)
        }
        signs = "authorization" in named or connection.uses_machine_credentials
        if signs and urlsplit(connection.url).username:
            raise self._bad("give it an API key or a user in its base URL, not both")
        return dict(named.values())

    def _check(self) -> None:
        connection = self._connection
        for key, fault in connection.faults():
            raise self._bad(f"its {key} {fault}")
        try:
            address = urlsplit(connection.url)
            usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise self._bad("its base URL must look like https://host/v1")
        headers = {f"header {k}": v for k, v in connection.headers + connection.secret_headers}
        for what, value in {"API key": connection.api_key.strip(), **headers}.items():
            if not (value.isascii() and value.isprintable()):
                raise self._bad(f"its {what} has a character that no key has; copy it again")
        is_cloud = connection.provider and PROVIDERS[connection.provider].is_cloud
        if is_cloud and self._model and not PATH_NAME.fullmatch(self._model):
            raise self._bad(f"{self._model[:80]!r} is not the name of a model")

    def _bad(self, cause: str) -> ConfigError:
        return ConfigError(f"The connection {self._connection.name!r} cannot be used: {cause}.")


def _proxy_for(scheme: str, hostname: str, host: str) -> str | None:
    """Finds the proxy that the environment names for a host.

    aiohttp's `trust_env` would cost two thread hops a request, and read ~/.netrc.
    """
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or _is_loopback(hostname) or proxy_bypass(host):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ConfigError(
            f"Only HTTP proxies are supported: set {scheme.upper()}_PROXY to one, "
            f"or add {hostname} to NO_PROXY."
        )
    return proxy


def _is_loopback(hostname: str) -> bool:
    try:
        address = ipaddress.ip_address(hostname)
    except ValueError:
        return hostname == "localhost"
    return address.is_loopback or address.is_unspecified


class EventStream:
    """Turns Bedrock's binary event stream into the server-sent events that it carries.

    Make it before the request is sent, so that a missing library costs no call.
    """

    def __init__(self) -> None:
        try:
            from botocore.eventstream import EventStreamBuffer, ParserError
        except ImportError:
            raise missing_extra("bedrock") from None
        self._frames = EventStreamBuffer()
        self._damage = (ParserError, ValueError, LookupError, TypeError)

    def over(self, content: Chunks) -> Chunks:
        self._content = content
        return self

    async def readany(self) -> bytes:
        if not (chunk := await self._content.readany()):
            return b""
        try:
            self._frames.add_data(chunk)
            # A keep-alive stands for frames with no event, so that the reader's limits see them.
            return b"".join(map(_event, self._frames)) or b":\n"
        except self._damage as error:
            raise AttemptFailed(f"the stream is malformed ({type(error).__name__})") from None


def _event(frame: Any) -> bytes:
    headers = frame.headers
    if headers[":message-type"] == "event":
        if headers[":event-type"] != "chunk":
            return b""
        return (
            b"data: " + b64decode(from_json(frame.payload)["bytes"]).replace(b"\n", b" ") + b"\n\n"
        )
    kind = headers.get(":exception-type") or headers.get(":error-code")
    said = headers.get(":error-message") or from_json(frame.payload).get("message") or kind
    error = {"code": _STATUSES.get(kind, 500), "type": kind, "message": said}
    return b"data: " + encode({"type": "error", "error": error}) + b"\n\n"
