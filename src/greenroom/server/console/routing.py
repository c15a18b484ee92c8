"""What the console's routes share: the session, the scope, CSRF, headers, errors and paging."""

import hmac
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from greenroom.platform.core.callers import Caller, Need
from greenroom.platform.core.confirming import Unconfirmed
from greenroom.platform.core.operations import Actor
from greenroom.platform.errors import Forbidden, Refusal, Unauthenticated
from greenroom.platform.identity.keys import digest_of
from greenroom.platform.identity.sign_ins import signed_in
from greenroom.platform.identity.staleness import newest_change
from greenroom.server.api.routing import CONFIRM
from greenroom.server.auth import checked, origin_of
from greenroom.server.console.rendering import fragment, page
from greenroom.server.errors import as_refusal

COOKIE = "greenroom_session"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

T = TypeVar("T")
SIZE = 50
PageNumber = Annotated[int, Query(ge=1, le=10**6)]


class ConsoleRoute(APIRoute):
    scope: Need | None  # None needs no session

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                await self._admit(request)
                response = await handle(request)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = self._refused(request, as_refusal(error))
            response.headers.update(HEADERS)
            return response

        return guarded

    async def _admit(self, request: Request) -> None:
        session = request.cookies.get(COOKIE, "")
        # With no session it is no secret, but another site still cannot set a header.
        request.state.csrf = token = digest_of(f"csrf {session}")
        if self.scope:
            actor, seen = await session_of(request)
            request.state.actor = actor
            if request.method == "POST":
                actor = actor.confirming(request.headers.get(CONFIRM, ""))
            posts_to_a_page = request.method == "POST" and self.scope == "view"
            scope = "user" if posts_to_a_page else self.scope
            request.state.actor = actor = actor.needing(scope, "use this page")
            request.state.seen = seen
            if slug := request.path_params.get("slug"):
                actor.caller.require_agents([slug])
        sent = request.headers.get("x-csrf-token", "")
        if request.method == "POST" and not hmac.compare_digest(sent.encode(), token.encode()):
            raise Forbidden("This page is out of date. Reload it, and try again.")

    def _refused(self, request: Request, refusal: Refusal) -> Response:
        if isinstance(refusal, Unconfirmed):
            asked = {"question": refusal.question, "warnings": refusal.warnings}
            return JSONResponse({"confirm": refusal.digest, **asked})
        signed_out = self.scope is not None and isinstance(refusal, Unauthenticated)
        if request.method == "POST":
            # A form that needs another try is an answer to show, not a failed request.
            failed = signed_out or refusal.status in (403, 500)
            html = fragment(request, "parts/refusal.html", refusal=refusal, signed_out=signed_out)
            return JSONResponse({"html": html, "refused": True}, refusal.status if failed else 200)
        if signed_out:
            here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
            return RedirectResponse(
                "/sign-in" + f"?{urlencode({'next': here})}" * (here != "/"), 303
            )
        if request.url.path == "/" and isinstance(refusal, Forbidden):
            return RedirectResponse(home_of(request.state.actor.caller), 303)
        return error_page(request, refusal)


async def session_of(request: Request) -> tuple[Actor, int]:
    """Returns who is signed in, and the newest change from before all that their page reads."""
    platform, session = request.app.state.platform, request.cookies.get(COOKIE, "")
    if not session:
        raise Unauthenticated("Your session has ended.")

    async def check() -> tuple[Actor, int]:
        seen = await newest_change(platform)
        return await signed_in(platform, session, origin_of(platform, request)), seen

    return await checked(request, session, check)


def home_of(caller: Caller) -> str:
    return "/" if caller.has("view") else "/approvals" if caller.scope else "/me"


def console_router(scope: Need | None = "view", prefix: str = "") -> APIRouter:
    """Returns a router that refuses a caller without the scope early. The platform checks again.

    Where a page takes `view`, its forms take `user`.
    """
    route = type("ConsoleRoute", (ConsoleRoute,), {"scope": scope})
    return APIRouter(route_class=route, prefix=prefix, include_in_schema=False)


def error_page(request: Request, refusal: Refusal) -> Response:
    response = page(request, "error.html", refusal=refusal)
    response.status_code = refusal.status
    response.headers.update(HEADERS)
    return response


@dataclass(frozen=True)
class Rows(Generic[T]):
    shown: list[T]
    previous: str | None
    next: str | None


class Pager:
    """Shows a long list a page at a time, with no count of the whole."""

    parameter = "page"

    def __init__(self, request: Request, page: PageNumber = 1) -> None:
        self._url, self.page = request.url.remove_query_params("open"), page
        # One row more than is shown tells whether there is a next page.
        self.window: dict[str, Any] = {"limit": SIZE + 1, "offset": (page - 1) * SIZE}

    def of(self, found: list[T]) -> Rows[T]:
        previous = self._link(self.page - 1) if self.page > 1 else None
        return Rows(found[:SIZE], previous, self._link(self.page + 1) if found[SIZE:] else None)

    def _link(self, page: int) -> str:
        return f"?{self._url.include_query_params(**{self.parameter: page}).query}"


Paged = Annotated[Pager, Depends()]
