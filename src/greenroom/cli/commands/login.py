import os

import click

from greenroom.cli.answers import Answer, answering
from greenroom.cli.client import connect
from greenroom.cli.credentials import Login, save_login, server_url
from greenroom.cli.stdin import read_hidden


@click.command()
@click.argument("url")
@click.option("--token", help="The key. Other users of this machine can see an argument.")
@answering
async def command(url: str, token: str | None) -> Answer:
    """Remember a server and a key. The key comes from GREENROOM_TOKEN, a prompt or stdin."""
    url = server_url(url)
    login = Login(url, (token or os.environ.get("GREENROOM_TOKEN") or read_hidden("Key")).strip())
    async with connect(login) as client:
        me = await client.get("me")
    save_login(login)
    warnings = []
    if os.environ.get("GREENROOM_URL", "").strip().rstrip("/") not in ("", url):
        warnings.append("GREENROOM_URL names another server, and comes first while it is set.")
    text = f"Signed in to {url} as {me['name']}, with the {me['scope']} scope."
    if me.get("may_approve") and me["scope"] not in ("admin", "approve"):
        text += " It may also approve."
    return Answer({"url": url, **me, "warnings": warnings}, text)
