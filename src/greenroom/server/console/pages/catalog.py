"""Connections, skills, MCP servers and plugins."""

from typing import TypeVar

from fastapi import Request, Response

from greenroom.agents.spec.entries import CatalogMcp
from greenroom.agents.spec.tools import InlineSkill, Plugin
from greenroom.agents.spec.validate import validate
from greenroom.models.providers import PROVIDERS
from greenroom.platform.core.operations import Operation
from greenroom.platform.core.shapes import Page, Saved
from greenroom.platform.registry import catalog
from greenroom.platform.registry.connections import NewConnection, check_connection, put_connection
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router
from greenroom.server.disconnects import for_client

E = TypeVar("E", NewConnection, InlineSkill, CatalogMcp, Plugin)

_PROVIDERS = {"": "By protocol and URL"} | {name: row.title for name, row in PROVIDERS.items()}

router = console_router(prefix="/catalog")


@router.get("")
async def show(request: Request, who: Who, pager: Paged, kind: catalog.Kind = "llm") -> Response:
    rows = pager.of(getattr(await catalog.list_catalog(who, Page(**pager.window)), kind))
    return page(request, "catalog.html", kind=kind, rows=rows, providers=_PROVIDERS)


@router.post("/llm")
async def save_connection(who: Who, form: Form) -> Response:
    editing = form.pop("editing", None)
    form["headers"], form["teams"] = form.headers("headers"), form.lines("teams")
    connection = form.read(NewConnection)
    return await _save(who, "llm", put_connection, connection, editing)


@router.post("/llm/check")
async def check(request: Request, who: Who, form: Form) -> Response:
    checked = await for_client(request, check_connection(who, form.get("name", "")))
    return shown(request, "parts/checked.html", checked=checked)


@router.post("/skills")
async def save_skill(who: Who, form: Form) -> Response:
    editing = form.pop("editing", None)
    return await _save(who, "skills", catalog.put_skill, form.read(InlineSkill), editing)


@router.post("/mcps")
async def save_mcp(who: Who, form: Form) -> Response:
    server = validate(CatalogMcp, form.document("entry"))
    return await _save(who, "mcps", catalog.put_mcp, server, form.get("editing"))


@router.post("/plugins")
async def save_plugin(who: Who, form: Form) -> Response:
    plugin = validate(Plugin, form.document("entry"))
    return await _save(who, "plugins", catalog.put_plugin, plugin, form.get("editing"))


@router.post("/{kind}/delete")
async def delete(who: Who, kind: catalog.Kind, form: Form) -> Response:
    gone = await catalog.delete_entry(who, kind, form.get("name", ""))
    return done(f"/catalog?kind={kind}", f"Deleted {gone.deleted}.")


async def _save(
    who: Who, kind: catalog.Kind, put: Operation[[E], Saved], entry: E, editing: str | None
) -> Response:
    """Only the entry whose form was opened is ever replaced."""
    who.caller.require(put.scope)
    if entry.name != editing:
        await catalog.require_free(who, kind, entry.name)
    saved = await put(who, entry)
    return done(f"/catalog?kind={kind}", f"Saved {saved.name}.", saved.warnings)
