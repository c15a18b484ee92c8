"""Finds a request's key and asks the platform whose it is, and by which address it came."""

from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from greenroom.agents.problems import Problem
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Malformed
from greenroom.platform.identity.keys import authenticate
from greenroom.platform.identity.sign_ins import LOGIN_PREFIX, authenticate_login
from greenroom.platform.identity.user_tokens import PREFIX, authenticate_token

USER_HEADER = "X-Greenroom-User"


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


async def actor_of(request: HTTPConnection) -> Actor:
    platform = request.app.state.platform
    return await identify(platform, request.headers, origin_of(platform, request))


async def identify(platform: Platform, headers: Headers, origin: str = "") -> Actor:
    """Returns whose key, login or user token a request has, with the end user that it names."""
    token = token_of(headers)
    if token.startswith(PREFIX):
        return await authenticate_token(platform, token, origin)
    check = authenticate_login if token.startswith(LOGIN_PREFIX) else authenticate
    actor = await check(platform, token, origin)
    named = headers.getlist(USER_HEADER)
    return actor.naming(_name_in(named), USER_HEADER) if named else actor


def _name_in(values: list[str]) -> str:
    """Reads UTF-8, which may be percent-encoded, since a browser sends only Latin-1."""
    if len(values) > 1:  # as when a proxy adds its own, and passes on its client's
        raise Malformed.of(Problem(USER_HEADER, "was sent more than once. Send one."))
    try:
        return unquote_to_bytes(values[0].encode("latin-1")).decode()
    except UnicodeError:
        raise Malformed.of(Problem(USER_HEADER, "must be UTF-8. Percent-encode it.")) from None
