"""A person's own roles, and their consent to a login at the command line."""

import re
from urllib.parse import urlencode

from fastapi import Request, Response

from greenroom.platform.errors import Invalid
from greenroom.platform.identity import people, sign_ins
from greenroom.server.api.routing import Who
from greenroom.server.console.forms import Form, done
from greenroom.server.console.rendering import page
from greenroom.server.console.routing import console_router

router = console_router("any")


@router.get("/me")
async def show(request: Request, who: Who) -> Response:
    person, admins = await people.own_standing(who)
    return page(request, "me.html", person=person, admins=admins)


@router.get("/sign-in/cli")
async def ask(request: Request, challenge: str = "", port: str = "") -> Response:
    login = {"challenge": challenge, "port": port} if _is_login(challenge, port) else None
    again = urlencode({"next": f"/sign-in/cli?{request.url.query}"})
    return page(request, "cli_login.html", login=login, again=again)


@router.post("/sign-in/cli")
async def allow(who: Who, form: Form) -> Response:
    challenge, port = form.get("challenge", ""), form.get("port", "")
    if not _is_login(challenge, port):
        raise Invalid("This address is not whole. Copy all of it from the command line.")
    # Only to this browser's own machine, so whoever sent a link here does not get the code.
    code = await sign_ins.allow_login(who, challenge)
    return done(f"http://127.0.0.1:{port}/?{urlencode({'code': code})}")


def _is_login(challenge: str, port: str) -> bool:
    is_port = re.fullmatch("[0-9]{4,5}", port) and int(port) < 2**16
    return bool(is_port and re.fullmatch("[0-9a-f]{64}", challenge))
