"""The gateway's front door: routing, CORS, the key and errors, once for every protocol.

It is plain ASGI and stands before the admin API's framework, so a token crosses no middleware.
"""

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.agents.spec.kinds import Env
from greenroom.platform.core import Platform
from greenroom.platform.errors import NotFound, WrongMethod
from greenroom.platform.keys import authenticate
from greenroom.server.auth import token_of
from greenroom.server.errors import as_refusal, headers_of
from greenroom.server.gateway.cors import allow_origin, answer_preflight
from greenroom.server.gateway.exchange import Exchange, Response, Route
from greenroom.server.gateway.openai import routes as openai

PREFIXES: dict[str, Env] = {"gw": "prod", "gw-stage": "stage"}

# By path under `/gw/SLUG/` and `/gw-stage/SLUG/`. Those under `v1/` are at the root too.
ROUTES: dict[str, Route] = {**openai.ROUTES}


class Gateway:
    def __init__(self, platform: Platform, others: ASGIApp) -> None:
        self._platform = platform
        self._others = others

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].strip("/") if scope["type"] == "http" else ""
        prefix, _, rest = path.partition("/")
        if prefix in PREFIXES:
            slug, _, path = rest.partition("/")
        elif prefix == "v1":
            slug = ""
        else:
            await self._others(scope, receive, send)
            return
        route, response = ROUTES.get(path), Response(send)
        if not (slug or prefix == "v1"):
            route = None
        try:
            env = PREFIXES.get(prefix, "prod")
            await self._serve(route, slug, env, Request(scope, receive), response)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = as_refusal(error)
            body = (route.error_body if route else openai.error_body)(refusal)
            await response.fail(body, refusal.status, headers_of(refusal))

    async def _serve(
        self, route: Route | None, slug: str, env: Env, request: Request, response: Response
    ) -> None:
        # Before the key: a page can read a 401 only if that has the header too.
        allowed = await allow_origin(self._platform, slug, env, request, response)
        if route is None:
            paths = ", ".join(ROUTES)
            raise NotFound(f"There is no such path. Under /gw/SLUG/ there are {paths}.")
        if request.method == "OPTIONS":
            await answer_preflight(request, response, route.methods, allowed=allowed)
            return
        actor = await authenticate(self._platform, token_of(request.headers))
        if slug:
            actor.caller.require_agents([slug])
        if request.method not in route.methods:
            response.add_headers({"allow": ", ".join(route.methods)})
            raise WrongMethod(f"This path takes {' or '.join(route.methods)}.")
        await route.handle(Exchange(actor, slug, env, request, response))
