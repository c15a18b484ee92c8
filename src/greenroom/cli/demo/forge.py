"""Serves one git repository on loopback, with git's own HTTP back end."""

import asyncio
import os
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from greenroom.cli.demo.model import listening

NAME = "shop.git"


@asynccontextmanager
async def forge(folder: Path, files: Mapping[str, str]) -> AsyncIterator[str]:
    """Makes a repository of these files in the folder, and yields its address."""
    folder.mkdir()
    commit = "commit refs/heads/main\ncommitter Demo <demo@example.com> now\ndata 5\nStart\n"
    for name, text in files.items():
        commit += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
    await _git(folder, "init", "--bare", "--quiet", "--initial-branch=main", NAME)
    load = ("fast-import", "--quiet", "--date-format=now")
    await _git(folder, f"--git-dir={NAME}", *load, stdin=commit.encode())
    app = web.Application()
    app.router.add_route("*", f"/{NAME}/{{rest:.*}}", partial(_answer, folder))
    async with listening(app) as url:
        yield f"{url}/{NAME}"


async def _answer(folder: Path, request: web.Request) -> web.Response:
    cgi = {
        "GIT_PROJECT_ROOT": str(folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "REMOTE_USER": "demo",  # Only a known user may push.
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path,
        "QUERY_STRING": request.query_string,
        "CONTENT_TYPE": request.content_type,
    }
    output = await _git(folder, "http-backend", stdin=await request.read(), **cgi)
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=body)


async def _git(folder: Path, *arguments: str, stdin: bytes = b"", **env: str) -> bytes:
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    process = await asyncio.create_subprocess_exec(
        "git", *arguments, cwd=folder, env=env, stdin=PIPE, stdout=PIPE
    )
    return (await process.communicate(stdin))[0]
