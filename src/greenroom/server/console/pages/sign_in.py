"""Signing in with a key or a one-time link, and out again."""

import re

from fastapi import Request, Response

from greenroom.platform.errors import Forbidden, Invalid
from greenroom.platform.identity import sign_ins
from greenroom.server.auth import origin_of
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import COOKIE, console_router, home_of

router = console_router(None)

# A path on this server. Browsers read `//host` and `/\host` as another site.
_LOCAL = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
async def show(request: Request) -> Response:
    return page(request, "sign_in.html")


@router.post("/sign-in")
async def sign_in(request: Request, form: Form, next: str = "/") -> Response:
    platform = request.app.state.platform
    try:
        if "link" in form:
            session = await sign_ins.sign_in_by_link(platform, form["link"])
        else:
            session = await sign_ins.sign_in(platform, form.get("key", ""))
    except Forbidden as refusal:
        raise Invalid(str(refusal)) from None  # another key will do
    caller = (await sign_ins.signed_in(platform, session, "")).caller
    response = done(next if _LOCAL.fullmatch(next) and caller.has("view") else home_of(caller))
    lifetime = int(sign_ins.LIFETIMES["session"].total_seconds())
    # The browser knows best: it drops a secure cookie that comes by a tunnel over plain HTTP.
    https = (request.headers.get("origin") or origin_of(platform, request)).startswith("https:")
    response.set_cookie(COOKIE, session, lifetime, httponly=True, secure=https, samesite="lax")
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    await sign_ins.sign_out(request.app.state.platform, request.cookies.get(COOKIE, ""))
    response = done("/sign-in")
    response.delete_cookie(COOKIE)
    return response
