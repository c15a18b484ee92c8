"""The ASGI application: every front end over one platform."""

from dataclasses import replace
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from greenroom.platform.core.platform import Platform
from greenroom.server import hooks, probes
from greenroom.server.api import agents, people, public, resources, work
from greenroom.server.bodies import BodyLimit
from greenroom.server.console.app import add_console
from greenroom.server.errors import handle_errors
from greenroom.server.gateway.app import V1_ROUTES, Gateway
from greenroom.server.gateway.protocols import mcp_route
from greenroom.server.middleware import PublicRedirects

_ADMIN_MCP = replace(mcp_route("admin_mcp.route"), needs=("view", "use the admin MCP server"))
ROOT_ROUTES = {**V1_ROUTES, "mcp": _ADMIN_MCP}


def create_app(platform: Platform) -> FastAPI:
    """Builds the API and the console. The platform must stay open, on the same event loop."""
    app = FastAPI(
        title="Greenroom",
        version=version("greenroom"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load their scripts from another site
        redoc_url=None,
    )
    app.state.platform = platform
    app.add_middleware(PublicRedirects)
    handle_errors(app)
    for router in (public.router, agents.router, *resources.ROUTERS, *people.ROUTERS, work.router):
        app.include_router(router, prefix="/api")
    app.include_router(hooks.router)
    app.include_router(probes.router)
    add_console(app)
    return app


def create_worker_app(platform: Platform) -> FastAPI:
    """Builds the app of a worker, which answers only probes."""
    app = FastAPI(version=version("greenroom"), openapi_url=None)
    app.state.platform = platform
    handle_errors(app)
    app.include_router(public.router, prefix="/api")
    app.include_router(probes.router)
    return app


def with_gateway(app: FastAPI) -> ASGIApp:
    """Puts the gateway and the limit on bodies in front of the app."""
    return BodyLimit(Gateway(app.state.platform, ROOT_ROUTES, app))
