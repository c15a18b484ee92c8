"""The gateway's front door: routing, CORS, the key and errors, once for every protocol.

It is plain ASGI and stands before the admin API's framework, so a token crosses no middleware.
"""

import asyncio
from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.agents.spec.kinds import Env
from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Forbidden, NotFound, Refusal, WrongMethod
from greenroom.platform.runs.live import deployed_for_stranger
from greenroom.server.auth import identify
from greenroom.server.errors import as_refusal, stopped
from greenroom.server.gateway import feedback, model_list, protocols
from greenroom.server.gateway.anthropic import routes as messages
from greenroom.server.gateway.exchange import NAMEABLE, Exchange, Response, Route, is_anthropics
from greenroom.server.gateway.openai import errors
from greenroom.server.gateway.openai import routes as completions
from greenroom.server.gateway.openai.responses import routes as responses

PREFIXES: dict[str, Env] = {"gw": "prod", "gw-stage": "stage"}

# Those that the server's own `/v1` has too.
V1_ROUTES = {**completions.ROUTES, **responses.ROUTES, **messages.ROUTES, **model_list.ROUTES}
# By path under `/gw/SLUG/` and `/gw-stage/SLUG/`.
ROUTES: dict[str, Route] = {**V1_ROUTES, **protocols.ROUTES, **feedback.ROUTES}


class Gateway:
    def __init__(self, platform: Platform, root_routes: dict[str, Route], others: ASGIApp) -> None:
        self._root_routes = root_routes
        self._platform = platform
        self._others = others

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].strip("/") if scope["type"] == "http" else ""
        prefix, _, rest = path.partition("/")
        if prefix in PREFIXES:
            slug, _, path = rest.partition("/")
            route, id = _find(ROUTES, path) if slug else (None, "")
        elif prefix in ("v1", "mcp"):
            slug, (route, id) = "", _find(self._root_routes, path)
        else:
            await self._others(scope, receive, send)
            return
        request, response = Request(scope, receive), Response(send)
        try:
            env = PREFIXES.get(prefix, "prod")
            await self._serve(route, slug, env, id, request, response)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:
            refusal = as_refusal(error) if isinstance(error, Exception) else stopped()
            usual = messages.error_body if is_anthropics(request) else errors.error_body
            await response.fail(refusal, ((route and route.error_body) or usual)(refusal))

    async def _serve(
        self,
        route: Route | None,
        slug: str,
        env: Env,
        id: str,
        request: Request,
        response: Response,
    ) -> None:
        # Before the key: a page can read a 401 only if that has the header too.
        allowed = await allow_origin(self._platform, slug, env, request, response)
        if route is None:
            paths = ", ".join(ROUTES)
            raise NotFound(f"There is no such path. Under /gw/SLUG/ there are {paths}.")
        if request.method == "OPTIONS":
            await answer_preflight(request, response, route.methods, allowed=allowed)
            return
        actor = await identify(self._platform, request)
        request.scope["state"]["actor"] = actor = actor.needing(*route.needs)
        if slug:
            actor.caller.require_agents([slug])
        if request.method not in route.methods:
            response.add_headers({"allow": ", ".join(route.methods)})
            raise WrongMethod(f"This path takes {' or '.join(route.methods)}.")
        if request.scope["query_string"]:
            unread = request.query_params.keys() - route.query
            names = (name.removesuffix("[]") for name in unread)
            response.ignore(f"?{name}" for name in names if NAMEABLE.fullmatch(name))
        await route.handle(Exchange(actor, slug, env, request, response, id))


def _find(routes: dict[str, Route], path: str) -> tuple[Route | None, str]:
    """Returns a path's route, and its third part if the route has `ID` there."""
    parts = path.split("/")
    if len(parts) > 2 and (path not in routes or parts[2] == "ID"):
        return routes.get("/".join([*parts[:2], "ID", *parts[3:]])), parts[2]
    return routes.get(path), ""


async def allow_origin(
    platform: Platform, slug: str, env: Env, request: Request, response: Response
) -> bool:
    """Adds the CORS headers if the agent's `cors.origins` has the caller's, and says so."""
    origin = request.headers.get("origin")
    if not (origin and slug):
        return False
    response.add_headers({"vary": "Origin"})
    try:
        live = await deployed_for_stranger(platform, slug, env)
    except Refusal:
        return False
    if allowed := origin in live.bundle.spec.cors.origins:
        response.add_headers(
            {"access-control-allow-origin": origin, "access-control-expose-headers": "*"}
        )
    return allowed


async def answer_preflight(
    request: Request, response: Response, methods: Sequence[str], *, allowed: bool
) -> None:
    """Answers a preflight. It has no key, so a refusal does not say if the agent exists."""
    if not allowed:
        raise Forbidden("A browser may call /gw/SLUG/ only from that agent's `cors.origins`.")
    asked = request.headers.get("access-control-request-headers", "")
    response.add_headers(
        {
            "access-control-allow-methods": ", ".join(methods),
            "access-control-allow-headers": asked or "authorization, content-type",
            "access-control-max-age": "600",
        }
    )
    await response.empty()
