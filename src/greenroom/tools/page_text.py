"""Turns a web page into Markdown, in a process of its own.

Some pages cost every HTML library time or memory far beyond their size, and only a process can
be stopped in the middle of that.
"""

import asyncio
import os
import resource
import sys
from contextlib import suppress
from functools import lru_cache

_MOST_MEMORY_BYTES = 2**30
_MOST_CPU_S = 60  # in case nobody is left to stop it
_MOST_CHARACTERS = 8_000_000
_AT_ONCE = 2


async def page_text(html: bytes, charset: str | None) -> str:
    """Converts a page in a child process.

    Raises `ValueError` for a page that needs too much memory. Cancelling ends the work.
    """
    async with _turns(asyncio.get_running_loop()):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", __file__, charset or ""),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            text, _ = await process.communicate(html)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode:
        raise ValueError("its HTML is too tangled to read")
    return text.decode()


@lru_cache(maxsize=1)
def _turns(loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(_AT_ONCE)


def _markdown(html: bytes, charset: str | None) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=charset)
    for unreadable in page.select("script, style, svg, template, noscript, img[src^='data:']"):
        unreadable.extract()
    try:
        converter = MarkdownConverter(heading_style="ATX", escape_underscores=False)
        return str(converter.convert_soup(page)).strip()
    except RecursionError:  # thousands of tags that were never closed
        return page.get_text("\n", strip=True)


if __name__ == "__main__":
    os.nice(10)
    for kind, most in (resource.RLIMIT_AS, _MOST_MEMORY_BYTES), (resource.RLIMIT_CPU, _MOST_CPU_S):
        with suppress(ValueError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(kind, (most, most))
    markdown = _markdown(sys.stdin.buffer.read(), sys.argv[1] or None)
    sys.stdout.buffer.write(markdown[:_MOST_CHARACTERS].encode(errors="replace"))
