import os
import sys
from typing import Any

import click

from greenroom.cli.answers import Answer, answering
from greenroom.cli.client import Client, ServerRefused, connect
from greenroom.cli.credentials import Login, save_login, server_url
from greenroom.cli.stdin import read_hidden
from greenroom.errors import ConfigError


@click.command()
@click.argument("url")
@click.option("--token", help="The key. Other users of this machine can see an argument.")
@click.option(
    "--sso/--key",
    default=None,
    help="Sign in through the server's identity provider, or give a key.  "
    "[default: --sso in a terminal, if the server has one and no key is given]",
)
@click.option("--no-browser", is_flag=True, help="With --sso, only show the address to open.")
@answering
async def command(url: str, token: str | None, sso: bool | None, no_browser: bool) -> Answer:
    """Sign in to a server, and use it for later commands.

    It takes the key from GREENROOM_TOKEN. If that is not set, it asks for the key, or reads it from
    standard input.
    """
    url, ambient = server_url(url), os.environ.get("GREENROOM_TOKEN", "").strip()
    if sso and token:
        raise click.UsageError("--sso and --token contradict each other.")
    token = token or (None if sso else ambient)
    if sso or (sso is None and not token and sys.stdin.isatty()):
        token = await _by_browser(url, required=bool(sso), may_open=not no_browser)
    login = Login(url, (token or read_hidden("Key")).strip())
    async with connect(login) as client:
        me = await client.get("me")
    save_login(login)
    warnings = []
    if os.environ.get("GREENROOM_URL", "").strip().rstrip("/") not in ("", url):
        warnings.append("GREENROOM_URL names another server, and comes first while it is set.")
    elif ambient not in ("", login.token):
        warnings.append("GREENROOM_TOKEN holds another key, and comes first while it is set.")
    text = f"Signed in to {url} as {me['name']}, {_rights(me, url)}"
    return Answer({"url": url, **me, "warnings": warnings}, text)


async def _by_browser(url: str, *, required: bool, may_open: bool) -> str | None:
    from greenroom.cli.signing_in import login_by_browser

    async with connect(Login(url, "")) as client:
        if await _has_provider(client):
            return await login_by_browser(client, may_open)
    if required:
        raise ConfigError(f"{url} has no identity provider. Leave out --sso, and give a key.")
    return None


async def _has_provider(client: Client) -> bool:
    try:
        return bool((await client.get("login"))["identity_provider"])
    except ServerRefused as refusal:
        if refusal.status != 404:  # which 0.1.0 answers
            raise
        return False


def _rights(me: dict[str, Any], url: str) -> str:
    if not me["scope"]:
        return f"with no role yet. {url}/me says whom to ask."
    if me.get("teams") and me["scope"] != "admin":
        return f"with roles in {', '.join(me['teams'])}."
    approves = me.get("may_approve") and me["scope"] not in ("admin", "approve")
    return f"with the {me['scope']} scope." + " It may also approve." * bool(approves)
