"""Signing in through the identity provider, with a key or with a one-time link, and out again."""

import hmac
import logging
import re
import secrets
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from greenroom.platform.config import IdentityProvider
from greenroom.platform.errors import Forbidden, Invalid, NotFound, Refusal, Unauthenticated
from greenroom.platform.identity import sign_ins
from greenroom.platform.identity.guesses import attempt
from greenroom.server.auth import address_of, checked, origin_of
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import COOKIE, console_router, home_of, session_of
from greenroom.text import one_line

router = console_router(None)

# A path on this server. Browsers read `//host` and `/\host` as another site.
_LOCAL = re.compile(r"/(?![/\\])[!-~]{0,1000}")
_CALLBACK = "/sign-in/callback"
_AT_THE_PROVIDER_S = 900

log = logging.getLogger(__name__)


@router.get("/sign-in")
async def show(request: Request, next: str = "/") -> Response:
    return _page(request, next)


@router.post("/sign-in")
async def sign_in(request: Request, form: Form, next: str = "/") -> Response:
    platform = request.app.state.platform
    secret = form.get("link") or form.get("key", "").strip()
    start = sign_ins.sign_in_by_link if "link" in form else sign_ins.sign_in
    try:
        session = await checked(request, secret, partial(start, platform, secret))
    except Forbidden as refusal:
        raise Invalid(str(refusal)) from None  # another key will do
    return _with_session(request, done(await _arrival(request, session, next)), session)


@router.get("/sign-in/start")
async def start(request: Request, next: str = "/") -> Response:
    return await _or_sign_in_page(request, _to_provider(request, next), next)


@router.get(_CALLBACK)
async def callback(request: Request, state: str = "") -> Response:
    secret, _, next = unquote(request.cookies.get(_cookie_for(state), "")).partition(" ")
    response = await _or_sign_in_page(request, _from_provider(request, state, secret, next), next)
    if secret:
        response.delete_cookie(_cookie_for(state), _CALLBACK)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    with suppress(Unauthenticated):  # A stranger must not be able to make the database write.
        await session_of(request)
        await sign_ins.sign_out(request.app.state.platform, request.cookies[COOKIE])
    response = done("/sign-in")
    response.delete_cookie(COOKIE)
    return response


async def _to_provider(request: Request, next: str) -> Response:
    from greenroom.platform.identity import oidc  # Authlib, which most starts do not need

    secret, back = secrets.token_urlsafe(32), _origin(request) + _CALLBACK
    response = RedirectResponse(await oidc.authorization_url(_provider(request), secret, back), 303)
    name, value = _cookie_for(oidc.state_of(secret)), quote(f"{secret} {_local(next)}", safe="")
    _set_cookie(request, response, name, value, _AT_THE_PROVIDER_S, _CALLBACK)
    return response


async def _from_provider(request: Request, state: str, secret: str, next: str) -> Response:
    from greenroom.platform.identity import oidc

    provider, sent = _provider(request), request.query_params
    if not (secret and hmac.compare_digest(oidc.state_of(secret).encode(), state.encode())):
        raise Unauthenticated("This sign-in did not begin in this browser, or took too long.")
    if "error" in sent or not sent.get("code"):
        why = one_line(sent.get("error_description") or sent.get("error") or "no code", 200)
        raise Unauthenticated(f"The identity provider did not sign you in: {why.rstrip('.')}.")
    platform = request.app.state.platform
    redeem = partial(oidc.redeem, provider, secret, _origin(request) + _CALLBACK, sent["code"])
    account = await attempt(platform, address_of(request), secret, redeem, stored_as=None)
    session = await sign_ins.sign_in_by_account(platform, account)
    response = RedirectResponse(await _arrival(request, session, next), 303)
    return _with_session(request, response, session)


async def _or_sign_in_page(request: Request, step: Awaitable[Response], next: str) -> Response:
    try:
        return await step
    except Refusal as refusal:
        log.warning("A sign-in failed: %s", refusal)
        return _page(request, next, refusal)


def _page(request: Request, next: str, refusal: Refusal | None = None) -> Response:
    provider = request.app.state.platform.config.identity_provider
    query = urlencode({"next": _local(next)})
    # At the public address, since the provider sends the browser back there, to find its cookie.
    start = provider and f"{_origin(request)}/sign-in/start?{query}"
    response = page(
        request, "sign_in.html", provider=provider, start=start, query=query, refusal=refusal
    )
    response.status_code = refusal.status if refusal else 200
    return response


async def _arrival(request: Request, session: str, next: str) -> str:
    caller = (await sign_ins.signed_in(request.app.state.platform, session, "")).caller
    may_go_on = caller.has("view") or next.startswith("/sign-in/cli?")
    return _local(next) if may_go_on else home_of(caller)


def _with_session(request: Request, response: Response, session: str) -> Response:
    lifetime = int(sign_ins.LIFETIMES["session"].total_seconds())
    _set_cookie(request, response, COOKIE, session, lifetime, "/")
    return response


def _set_cookie(
    request: Request, response: Response, name: str, value: str, lifetime_s: int, path: str
) -> None:
    # The browser knows best: it drops a secure cookie that comes by a tunnel over plain HTTP.
    https = (request.headers.get("origin") or _origin(request)).startswith("https:")
    response.set_cookie(
        name, value, lifetime_s, path=path, httponly=True, secure=https, samesite="lax"
    )


def _cookie_for(state: str) -> str:
    """Names one sign-in's own cookie, so that two tabs can be at the provider at once."""
    return f"greenroom_sign_in_{state[:16]}"


def _provider(request: Request) -> IdentityProvider:
    provider: IdentityProvider | None = request.app.state.platform.config.identity_provider
    if provider is None:
        raise NotFound("This server has no identity provider. Sign in with a key.")
    return provider


def _origin(request: Request) -> str:
    return origin_of(request.app.state.platform, request)


def _local(next: str) -> str:
    return next if _LOCAL.fullmatch(next) else "/"
