"""Connections, skills, MCP servers and plugins."""

from fastapi import Request, Response

from greenroom.agents.spec.entries import CatalogMcp
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.agents.spec.validate import validate
from greenroom.platform import catalog
from greenroom.platform.connection_check import check_connection
from greenroom.platform.connections import NewConnection, put_connection
from greenroom.platform.shapes import Page, Saved
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.paging import Paged
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import console_router
from greenroom.server.presence import for_client

router = console_router(prefix="/catalog")


@router.get("")
async def show(request: Request, who: Who, pager: Paged, kind: catalog.Kind = "llm") -> Response:
    rows = pager.of(getattr(await catalog.list_catalog(who, Page(**pager.window)), kind))
    return page(request, "catalog.html", kind=kind, rows=rows)


@router.post("/llm")
async def save_connection(who: Who, form: Form) -> Response:
    return _saved("llm", await put_connection(who, form.read(NewConnection)))


@router.post("/llm/check")
async def check(request: Request, who: Who, form: Form) -> Response:
    checked = await for_client(request, check_connection(who, form.get("name", "")))
    return shown(request, "parts/checked.html", checked=checked)


@router.post("/skills")
async def save_skill(who: Who, form: Form) -> Response:
    return _saved("skills", await catalog.put_skill(who, form.read(InlineSkill)))


@router.post("/mcps")
async def save_mcp(who: Who, form: Form) -> Response:
    return _saved("mcps", await catalog.put_mcp(who, validate(CatalogMcp, form.document("entry"))))


@router.post("/plugins")
async def save_plugin(who: Who, form: Form) -> Response:
    plugin = validate(Plugin, form.document("entry"))
    return _saved("plugins", await catalog.put_plugin(who, plugin))


@router.post("/{kind}/delete")
async def delete(who: Who, kind: catalog.Kind, form: Form) -> Response:
    gone = await catalog.delete_entry(who, kind, form.get("name", ""))
    return done(f"/catalog?kind={kind}", f"Deleted {gone.deleted}.")


def _saved(kind: catalog.Kind, saved: Saved) -> Response:
    return done(f"/catalog?kind={kind}", f"Saved {saved.name}.", saved.warnings)
