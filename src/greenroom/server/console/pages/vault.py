"""Secrets. A value goes in, and never comes out."""

from fastapi import Request, Response

from greenroom.platform.core.shapes import Page
from greenroom.platform.registry import vault
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import Paged, console_router

router = console_router("admin", "/vault")


@router.get("")
async def show(request: Request, who: Who, pager: Paged) -> Response:
    rows = pager.of(await vault.list_secrets(who, Page(**pager.window)))
    return page(request, "vault.html", rows=rows)


@router.post("")
async def save(who: Who, form: Form) -> Response:
    form["teams"] = form.lines("teams")
    form["no_hosts"] = True  # The form shows them all, so none means none.
    editing, new = form.pop("editing", None), form.read(vault.NewSecret, lists=["hosts"])
    if new.name == editing:
        who = form.showing(who, "secret", new.name)
    else:
        who = who.provided(vault.require_free, new.name)
    secret = await vault.put_secret(who, new)
    return done("/vault", f"Saved {secret.name}.", secret.warnings)


@router.post("/delete")
async def delete(who: Who, form: Form) -> Response:
    name = form.get("name", "")
    asked = who.asking(f"Delete the secret {name}? Its value cannot be recovered.")
    gone = await vault.delete_secret(form.showing(asked, "secret", name), name)
    return done("/vault", f"Deleted {gone.deleted}.")
