"""Finds a request's key and asks the platform whose it is, and by which address it came."""

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.identity.keys import authenticate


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
    return await authenticate(platform, token_of(request.headers), origin_of(platform, request))
