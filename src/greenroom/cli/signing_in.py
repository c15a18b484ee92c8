"""Gets a person's login through their browser, which may be on another machine.

The console sends a one-time code to this machine's loopback, or the person pastes the address that
it ended at. The code is worth nothing without the verifier, which never leaves this process before.
"""

import asyncio
import hashlib
import secrets
from typing import Any
from urllib.parse import parse_qs, urlencode

from aiohttp import web

from greenroom.cli.browser import visit
from greenroom.cli.client import Client, ServerRefused
from greenroom.errors import GreenroomError

_WAIT_S = 600


async def login_by_browser(client: Client, may_open: bool) -> str:
    """Returns the token of a new login."""
    verifier = secrets.token_urlsafe(32)
    token: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def hand_in(address: str) -> bool:
        code = parse_qs(address.strip().partition("?")[2]).get("code", [""])[0]
        try:
            made = await client.request("POST", "login", body={"code": code, "verifier": verifier})
        except ServerRefused:
            return False
        if not token.done():
            token.set_result(made["token"])
        return True

    async def arrived(request: web.BaseRequest) -> web.Response:
        if "code" in request.query and await hand_in(request.path_qs):
            return _page(200, "The command line is signed in. You can close this page.")
        return _page(400, "This is not the sign-in that this command began.")

    runner = web.ServerRunner(web.Server(arrived, access_log=None), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    challenge = hashlib.sha256(verifier.encode()).hexdigest()
    query = urlencode({"challenge": challenge, "port": runner.addresses[0][1]})
    visiting = asyncio.create_task(visit(f"{client.url}/sign-in/cli?{query}", hand_in, may_open))
    try:
        async with asyncio.timeout(_WAIT_S):
            either: list[asyncio.Future[Any]] = [token, visiting]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if visiting.done():  # as when nothing can be pasted
                visiting.result()
            return await token
    except TimeoutError:
        raise GreenroomError("Nobody signed in within 10 minutes. Run this again.") from None
    finally:
        visiting.cancel()
        await runner.cleanup()


def _page(status: int, text: str) -> web.Response:
    html = f'<!doctype html><title>Greenroom</title><link rel="icon" href="data:,"><p>{text}'
    return web.Response(status=status, text=html, content_type="text/html")
