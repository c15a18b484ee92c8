"""Finds a request's key and asks the platform whose it is."""

from starlette.requests import HTTPConnection

from greenroom.platform.keys import authenticate
from greenroom.platform.operations import Actor


async def actor_of(request: HTTPConnection) -> Actor:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    token = bearer if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
    origin = str(request.base_url).rstrip("/")
    return await authenticate(request.app.state.platform, token.strip(), origin)
