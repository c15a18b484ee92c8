"""What every tool that speaks HTTP does with a response: read it, or follow it."""

import asyncio
import codecs
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from yarl import URL


async def read_at_most(response: "ClientResponse", size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def decoded(body: bytes, response: "ClientResponse") -> str:
    """Decodes a body. Raises `LookupError` if the response names an unknown character set."""
    charset = codecs.lookup(response.charset or "utf-8-sig").name
    if charset in ("punycode", "idna"):  # Python's, for host names, and quadratic
        raise LookupError(f"unknown encoding: {charset}")
    return body.decode(charset, "replace")


def is_redirect(response: "ClientResponse") -> bool:
    return response.status // 100 == 3 and "Location" in response.headers


def same_server(url: "URL", target: "URL") -> bool:
    """Whether a redirect stays on the server that a permission or secret is for, as to HTTPS."""
    here, there = (url.scheme, url.port), (target.scheme, target.port)
    upgrade = (here, there) == (("http", 80), ("https", 443))
    return url.host == target.host and (here == there or upgrade)
