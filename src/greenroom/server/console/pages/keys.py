"""API keys."""

from fastapi import Request, Response

from greenroom.platform.core.shapes import Page
from greenroom.platform.identity import keys
from greenroom.platform.storage.types import now
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin", "/keys")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    rows = pager.of(await keys.list_keys(who, Page(**pager.window)))
    return page(request, "keys.html", rows=rows, now=now())


@router.post("")
async def create(request: Request, who: Who, form: Form) -> Response:
    if form.pop("approve", ""):
        form["scopes"] = f"{form.get('scopes', '')} approve"
    key = await keys.create_key(who, form.read(keys.NewKey, lists=["scopes", "agents"]))
    return shown(request, "parts/new_key.html", key=key)


@router.post("/delete")
async def revoke(who: Who, form: Form) -> Response:
    await keys.delete_key(who, form.get("id", ""))
    return done("/keys", "The key is revoked.")
