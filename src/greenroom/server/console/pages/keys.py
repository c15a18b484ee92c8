"""API keys: all of them for an admin, and their own for anyone else."""

from fastapi import Request, Response

from greenroom.platform.core.callers import Scope, included
from greenroom.platform.core.shapes import Page
from greenroom.platform.identity import key_management
from greenroom.platform.storage.types import now
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done, shown
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("person", "/keys")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    rows = pager.of(await key_management.list_keys(who, Page(**pager.window)))
    return page(request, "keys.html", rows=rows, now=now(), highest=_highest)


@router.post("")
async def create(request: Request, who: Who, form: Form) -> Response:
    if form.pop("approve", ""):
        form["scopes"] = f"{form.get('scopes', '')} approve"
    key = await key_management.create_key(
        who, form.read(key_management.NewKey, lists=["scopes", "agents"])
    )
    return shown(request, "parts/new_key.html", key=key)


@router.post("/delete")
async def revoke(who: Who, form: Form) -> Response:
    key = await key_management.get_key(who, form.get("id", ""))
    if key.id == who.caller.key_id:
        then = "You are signed in with it, and will be signed out."
    else:
        then = "Whatever uses it stops working at once."
    revoked = await key_management.delete_key(who.asking(f"Revoke {key.name}? {then}"), key.id)
    return done("/keys", "The key is revoked.", revoked.warnings)


def _highest(scopes: list[Scope]) -> list[Scope]:
    """Leaves out each scope that another of them includes."""
    return [each for each in scopes if each not in included(*set(scopes) - {each})]
