"""A sandbox's only way out: an HTTP proxy outside it, which reaches the hosts in `network`."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from yarl import URL

from greenroom import tls
from greenroom.policy.addresses import AddressGuard, AddressRefused, HostList
from greenroom.sandbox.plan import Bridge
from greenroom.text import printable

PROXY_PORT = 48081
_CERTIFICATES = "/tmp/.certificates.pem"
_NAMING_CERTIFICATES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_OWN_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox")
_REQUEST_LINE = re.compile(rb"([A-Z]+) ([!-~]+) (HTTP/1\.[01])")
_NOT_PASSED_ON = (b"host:", b"connection:", b"keep-alive:", b"proxy-")
_CONNECT_S, _LINGER_S = 30, 300
_CHUNK_BYTES = 1 << 18

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Network(AddressGuard):
    """Passes a host only if it is listed, and the rule on outbound addresses passes it too."""

    def __init__(
        self, listed: Sequence[str], outbound: AddressGuard, on_refusal: Callable[[str], None]
    ) -> None:
        self.listed = listed
        self._hosts, self._outbound, self._on_refusal = HostList(listed), outbound, on_refusal

    async def resolve(self, host: str, port: int) -> list[str]:
        self._require_listed(host, port)  # Even a look-up would carry a name out.
        return await super().resolve(host, port)

    def check(self, host: str, port: int, addresses: Iterable[str]) -> None:
        self._require_listed(host, port)
        try:
            self._outbound.check(host, port, addresses)
        except AddressRefused as error:
            raise self._refusal(host, port, str(error)) from None

    def bridges(self, others: Sequence[Bridge] = ()) -> list[Bridge]:
        """Returns the proxy's port, `others`, and a port for each listed one of the loopback."""
        own = {bridge.port: bridge.target for bridge in others if isinstance(bridge.target, Path)}
        direct = {port: host for host, port in self._direct() if port not in own}
        return [
            *others,
            Bridge(partial(self._serve, own), PROXY_PORT),
            *(Bridge(partial(self._forward, host, port), port) for port, host in direct.items()),
        ]

    def variables(self) -> dict[str, str]:
        """Points programs at the proxy, but for the sandbox's own loopback."""
        through = [host for host, _ in set(self._hosts.places) - set(self._direct())]
        own = [n for n in _OWN_NAMES if not any(f".{host}".endswith(f".{n}") for host in through)]
        proxy = f"http://127.0.0.1:{PROXY_PORT}"
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(own)}
        variables |= {name.upper(): value for name, value in variables.items()}
        return variables | dict.fromkeys(_NAMING_CERTIFICATES if self.files else (), _CERTIFICATES)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """What programs need in order to check a host's certificate."""
        trusted = tls.trusted_certificates() if self.listed else b""
        return {_CERTIFICATES: trusted} if trusted else {}

    def _direct(self) -> list[tuple[str, int]]:
        """Lists the places on the host's loopback whose port the sandbox can open on its own.

        Programs skip a proxy by the name of a host, so only this lets them reach both loopbacks.
        """
        return [
            (host, port)
            for host, port in self._hosts.places
            if host in ("localhost", "127.0.0.1") and port and 1024 <= port != PROXY_PORT
        ]

    def _require_listed(self, host: str, port: int) -> None:
        if not self._hosts.holds(host, port):
            why = "`sandbox.network` does not list it" if self.listed else "it has no network"
            raise self._refusal(host, port, why)

    def _refusal(self, host: str, port: int, why: str) -> AddressRefused:
        place = f"[{host}]" if ":" in host else host
        place += "" if port in (80, 443) else f":{port}"
        text = printable(f"The sandbox may not reach {place[:260]}: {why[:600]}.")
        self._on_refusal(text)
        return AddressRefused(text)

    async def _serve(
        self, own: dict[int, Path], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Answers one CONNECT or one plain request. All that follows goes to the same address."""
        try:
            host, port, head = _read_request(await reader.readuntil(b"\r\n\r\n"))
        except (ValueError, EOFError, OSError, asyncio.LimitOverrunError):
            await _refuse((reader, writer), 400, "This is an HTTP proxy.")
            return
        socket = own.get(port) if host == "127.0.0.1" else None
        await self._forward(host, port, reader, writer, head=head, socket=socket)

    async def _forward(
        self,
        host: str,
        port: int,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        *,
        head: bytes | None = b"",
        socket: Path | None = None,
    ) -> None:
        """Joins a connection to a host. A `head` of None stands for a CONNECT."""
        try:
            far = await (asyncio.open_unix_connection(socket) if socket else self._dial(host, port))
        except AddressRefused as error:
            await _refuse((reader, writer), 403, str(error))
            return
        except OSError as error:
            cause = error.strerror or "no answer"
            await _refuse((reader, writer), 502, f"Cannot connect to {host}:{port}: {cause}.")
            return
        if head is None:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            far[1].write(head)
        await _join((reader, writer), far)

    async def _dial(self, host: str, port: int) -> Stream:
        *others, last = await self.resolve(host, port)
        for address in others:
            with suppress(OSError):
                async with asyncio.timeout(5):
                    return await asyncio.open_connection(address, port)
        async with asyncio.timeout(_CONNECT_S):
            return await asyncio.open_connection(last, port)


def _read_request(head: bytes) -> tuple[str, int, bytes | None]:
    """Returns the host, the port, and the head as the host is to get it. Raises `ValueError`."""
    first, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    if not (line := _REQUEST_LINE.fullmatch(first)):
        raise ValueError
    method, target, version = (part.decode() for part in line.groups())
    url = URL(f"https://{target}" if method == "CONNECT" else target, encoded=True)
    if not (url.raw_host and url.port and (method == "CONNECT" or url.scheme == "http")):
        raise ValueError
    if method == "CONNECT":
        return url.raw_host, url.port, None
    lines = [
        f"{method} {url.raw_path_qs} {version}".encode(),
        f"Host: {url.host_port_subcomponent}".encode(),
        b"Connection: close",  # or the client would send another host's request here
        *(header for header in headers if not header.lower().startswith(_NOT_PASSED_ON)),
    ]
    return url.raw_host, url.port, b"\r\n".join([*lines, b"", b""])


async def _refuse(client: Stream, status: int, text: str) -> None:
    """The text is the status line's too, which is all that a client shows of a failed CONNECT."""
    body = text.encode("ascii", "replace")
    head = b"HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    with suppress(OSError):
        client[1].write(head % (status, body, len(body) + 1) + body + b"\n")
        client[1].write_eof()
        while await client[0].read(_CHUNK_BYTES):  # To close with unread data would lose the reply.
            pass


async def _join(client: Stream, far: Stream) -> None:
    inwards = asyncio.create_task(_copy(far[0], client[1]))
    try:
        await _copy(client[0], far[1])
        await asyncio.wait([inwards], timeout=_LINGER_S)
    finally:
        inwards.cancel()
        far[1].close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the latter once a socket is closed
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
    with suppress(OSError, RuntimeError):
        writer.write_eof()
