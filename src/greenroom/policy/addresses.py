"""The rule on outbound addresses: one that comes from a spec must be public."""

import asyncio
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from greenroom.errors import GreenroomError

Address = IPv4Address | IPv6Address

# Spelled out, because `ipaddress.is_global` differs between Python's patch releases.
_NOT_PUBLIC = [
    ip_network(block)
    for block in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",
        "3fff::/20",
    )
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NAT64 = ip_network("64:ff9b::/96")


class AddressRefused(GreenroomError):
    pass


def literal_address(host: str) -> Address | None:
    """The address that a host spells, also as `0x7f.1`, `2130706433` or `[::1]`."""
    host = normal_host(host)
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def normal_host(host: str) -> str:
    """One spelling for a host: ASCII and lower case, with no brackets or final dot."""
    host = host.strip().removeprefix("[").removesuffix("]")
    if not host.isascii():
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host.lower().removesuffix(".")


def is_public(ip: str | Address) -> bool:
    """Whether it is a public address. An IPv6 one that carries an IPv4 one is judged by that."""
    address = literal_address(ip) if isinstance(ip, str) else ip
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if carried := address.ipv4_mapped or address.sixtofour:
            return is_public(carried)
        if address not in _GLOBAL_UNICAST:
            return False
    return address is not None and not any(address in block for block in _NOT_PUBLIC)


class AddressGuard:
    """Refuses private addresses. Connect to what `resolve` returns: a name may change.

    `allow_hosts` holds names or addresses, each with an optional `:port`.
    """

    def __init__(self, allow_hosts: Iterable[str] = ()) -> None:
        self._allowed = frozenset(map(_host_and_port, allow_hosts))

    async def resolve(self, host: str, port: int) -> list[str]:
        """Returns a host's addresses. Raises `AddressRefused`, or `OSError` if it has none."""
        literal = literal_address(host)
        addresses = [str(literal)] if literal else await _look_up(host, port)
        self.check(host, port, addresses)
        return addresses

    def check(self, host: str, port: int, addresses: Iterable[str]) -> None:
        """Refuses a host if any one of its addresses is neither public nor allowed."""
        if self._allows(host, port):
            return
        if not all(is_public(address) or self._allows(address, port) for address in addresses):
            raise AddressRefused(
                f"{host} is not a public address. To reach it, use --allow-host {host}"
            )

    def _allows(self, host: str, port: int) -> bool:
        return not self._allowed.isdisjoint({(_key(host), None), (_key(host), port)})


class HostList:
    """Hosts as `sandbox.network` lists them: `pypi.org`, `*.example.com` or `host:port`.

    An entry with no port stands for every port. Raises `ValueError` for a bad entry.
    """

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.places = list(map(_listed, entries))

    def holds(self, host: str, port: int) -> bool:
        key, is_name = _key(host), literal_address(host) is None
        return any(
            key == listed or (is_name and listed[0] == "*" and key.endswith(listed[1:]))
            for listed, on in self.places
            if on in (None, port)
        )


def _listed(entry: str) -> tuple[str, int | None]:
    host, port = _host_and_port(entry)
    name = host.removeprefix("*.")
    if not (literal_address(host) or (_HOST_NAME.fullmatch(name) and not literal_address(name))):
        raise ValueError(
            "must be a host with no scheme or path, as in pypi.org, *.example.com or "
            "git.example.com:3000."
        )
    if port is not None and not 0 < port < 65536:
        raise ValueError("must have a port from 1 to 65535.")
    return host, port


def _key(host: str) -> str:
    return str(literal_address(host) or normal_host(host))


def _host_and_port(entry: str) -> tuple[str, int | None]:
    host, _, port = entry.strip().rpartition(":")
    if host and port.isdecimal() and (":" not in host or host.endswith("]")):
        return _key(host), int(port)
    return _key(entry), None


async def _look_up(host: str, port: int) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except ValueError:
        raise AddressRefused(f"{host!r} is not a valid host name") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
