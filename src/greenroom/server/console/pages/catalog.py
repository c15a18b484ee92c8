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
from greenroom.platform.registry.entries import NOUNS, Kind
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Fields, Form, done, shown
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router
from greenroom.server.disconnects import for_client
from greenroom.threads import in_thread

E = TypeVar("E", NewConnection, InlineSkill, CatalogMcp, Plugin)

_PROVIDERS = {"": "By protocol and URL"} | {name: row.title for name, row in PROVIDERS.items()}

router = console_router(prefix="/catalog")


@router.get("")
async def show(request: Request, who: Who, pager: Paged, kind: Kind = "llm") -> Response:
    rows = pager.of(getattr(await catalog.list_catalog(who, Page(**pager.window)), kind))
    return page(request, "catalog.html", kind=kind, rows=rows, providers=_PROVIDERS)


@router.post("/llm")
async def save_connection(who: Who, form: Form) -> Response:
    editing = await _opened(who, "llm", form)
    form["headers"], form["teams"] = form.headers("headers"), form.lines("teams")
    connection = form.read(NewConnection)
    return await _save(who, form, "llm", put_connection, connection, editing)


@router.post("/llm/check")
async def check(request: Request, who: Who, form: Form) -> Response:
    checked = await for_client(request, check_connection(who, form.get("name", "")))
    return shown(request, "parts/checked.html", checked=checked)


@router.post("/skills")
async def save_skill(who: Who, form: Form) -> Response:
    editing = await _opened(who, "skills", form)
    return await _save(who, form, "skills", catalog.put_skill, form.read(InlineSkill), editing)


@router.post("/mcps")
async def save_mcp(who: Who, form: Form) -> Response:
    server = await in_thread(lambda: validate(CatalogMcp, form.document("entry")))
    return await _save(who, form, "mcps", catalog.put_mcp, server, form.get("editing"))


@router.post("/plugins")
async def save_plugin(who: Who, form: Form) -> Response:
    plugin = await in_thread(lambda: validate(Plugin, form.document("entry")))
    return await _save(who, form, "plugins", catalog.put_plugin, plugin, form.get("editing"))


@router.post("/{kind}/delete")
async def delete(who: Who, kind: Kind, form: Form) -> Response:
    name = form.get("name", "")
    asked = who.asking(f"Delete the {NOUNS[kind]} {name}?")
    gone = await catalog.delete_entry(form.showing(asked, kind, name), kind, name)
    return done(f"/catalog?kind={kind}", f"Deleted {gone.deleted}.")


async def _opened(who: Who, kind: Kind, form: Fields) -> str | None:
    """Returns the name of the entry that a form edits, and fills in what the form does not show."""
    editing: str | None = form.pop("editing", None)
    if editing and (stored := await catalog.find_entry(who, kind, editing)):
        form.over({field: value for field, value in stored.items() if field != "has_key"})
    return editing


async def _save(
    who: Who,
    form: Fields,
    kind: Kind,
    put: Operation[[E], Saved],
    entry: E,
    editing: str | None,
) -> Response:
    """Saves a catalog entry. Only the entry whose form was opened is ever replaced."""
    if entry.name == editing:
        saved = await put(form.showing(who, kind, editing), entry)
    elif editing and isinstance(entry, CatalogMcp | Plugin):
        saved = await catalog.rename_entry(form.showing(who, kind, editing), kind, editing, entry)
    else:
        saved = await put(who.provided(catalog.require_free, kind, entry.name), entry)
    return done(f"/catalog?kind={kind}", f"Saved {saved.name}.", saved.warnings)
