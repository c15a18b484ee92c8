"""Sends a person to a page that ends at an address on this machine, also over SSH."""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import suppress

import click

from greenroom.text import printable

_ELSEWHERE = (
    "A browser on another machine ends at a page that does not load. "
    "Paste that page's address here."
)


async def visit(url: str, hand_in: Callable[[str], Awaitable[bool]], may_open: bool) -> None:
    """Shows the address, and hands in each line that is pasted until one is accepted."""
    click.echo(f"Open this address to sign in:\n\n{printable(url)}\n\n{_ELSEWHERE}", err=True)
    if may_open and _has_a_browser():  # in a thread, since some stay until they are closed
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    loop, typed = asyncio.get_running_loop(), asyncio.StreamReader()

    def read() -> None:
        if data := os.read(0, 4096):
            typed.feed_data(data)
        else:
            loop.remove_reader(0)
            typed.feed_eof()

    with suppress(OSError):  # Nothing can be pasted into a file or a closed input.
        loop.add_reader(0, read)
        try:
            async for line in typed:
                if not line.strip():
                    continue
                if await hand_in(line.decode(errors="replace")):
                    return
                click.echo("That is not the address of this sign-in. Copy all of it.", err=True)
        finally:
            loop.remove_reader(0)


def _has_a_browser() -> bool:
    """Says whether a page can be opened in a window.

    With no screen, `webbrowser` would start a text browser in this terminal.
    """
    on_a_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return on_a_mac or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
