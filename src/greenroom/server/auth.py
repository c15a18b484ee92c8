"""Finds a request's key and asks the platform whose it is, and by which address it came."""

import ipaddress
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from greenroom.agents.problems import Problem
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Malformed
from greenroom.platform.identity.guesses import attempt
from greenroom.platform.identity.keys import authenticate, digest_of
from greenroom.platform.identity.sign_ins import LOGIN_PREFIX, authenticate_login
from greenroom.platform.identity.user_tokens import PREFIX, authenticate_token, minter_id

USER_HEADER = "X-Greenroom-User"

T = TypeVar("T")


def token_of(headers: Headers) -> str:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return (bearer if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()


def origin_of(platform: Platform, request: HTTPConnection) -> str:
    """Returns the address that answers advertise: the public one, or else the one that was asked.

    Any peer's word that it came by TLS is taken, as that changes only its own answer.
    """
    if platform.config.public_url:
        return platform.config.public_url
    url = request.base_url
    if request.headers.get("x-forwarded-proto", "").lower().startswith("https"):
        url = url.replace(scheme="https")
    return str(url).rstrip("/")


def address_of(request: HTTPConnection) -> str:
    """Returns whom wrong secrets count against. Uvicorn has read a trusted proxy's word on that."""
    host: str = (request.scope["client"] or [""])[0][:50]
    return _network_of(host) if ":" in host else host


@lru_cache(maxsize=1024)
def _network_of(host: str) -> str:
    """Returns the /64 of an IPv6 address, all of which one client may have."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


async def checked(request: HTTPConnection, secret: str, check: Callable[[], Awaitable[T]]) -> T:
    """Runs the check of a secret that is stored as its digest, and counts a wrong one."""
    return await attempt(request.app.state.platform, address_of(request), secret, check)


async def actor_of(request: HTTPConnection) -> Actor:
    platform = request.app.state.platform
    return await identify(platform, request, origin_of(platform, request))


async def identify(platform: Platform, request: HTTPConnection, origin: str = "") -> Actor:
    """Returns whose key, login or user token a request has, with the end user that it names."""
    token = token_of(headers := request.headers)
    stored_as = minter_id if token.startswith(PREFIX) else digest_of
    check = partial(bearer_of, platform, token, origin)
    actor = await attempt(platform, address_of(request), token, check, stored_as)
    if token.startswith(PREFIX):
        return actor
    named = headers.getlist(USER_HEADER)
    return actor.naming(_name_in(named), USER_HEADER) if named else actor


def bearer_of(platform: Platform, token: str, origin: str = "") -> Awaitable[Actor]:
    """Checks a token of any kind. It counts no wrong one, so it must be `checked`."""
    if token.startswith(PREFIX):
        return authenticate_token(platform, token, origin)
    check = authenticate_login if token.startswith(LOGIN_PREFIX) else authenticate
    return check(platform, token, origin)


def _name_in(values: list[str]) -> str:
    """Reads UTF-8, which may be percent-encoded, since a browser sends only Latin-1."""
    if len(values) > 1:  # as when a proxy adds its own, and passes on its client's
        raise Malformed.of(Problem(USER_HEADER, "was sent more than once. Send one."))
    try:
        return unquote_to_bytes(values[0].encode("latin-1")).decode()
    except UnicodeError:
        raise Malformed.of(Problem(USER_HEADER, "must be UTF-8. Percent-encode it.")) from None
