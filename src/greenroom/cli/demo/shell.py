"""Runs the demo's commands in a temporary folder and home, and narrates them."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
import textwrap
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from greenroom.cli.demo.model import NAME
from greenroom.errors import GreenroomError

_WIDTH = 96
_WORDS_PER_S = 6

# Nothing else is passed on: no key, server, database, proxy or collector of the user's.
_PASSED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|TERM|COLORTERM|NO_COLOR|COLUMNS|PYTHON\w+|LD_LIBRARY_PATH|TMPDIR"
)
# The server reads no settings or login. Docker and Podman find their images by these.
_FOR_THE_SANDBOX = re.compile(
    r"HOME|XDG_(CONFIG_HOME|DATA_HOME|RUNTIME_DIR)|(GREENROOM_SANDBOX|DOCKER_|CONTAINER|DBUS_)\w*"
)
_GREETING = re.compile(r"(?P<url>http://\S+).*?(?P<key>gr_\S+).*?(?P<link>\S+#link=\S+)", re.DOTALL)
_STOP_S = 10


class Narrator:
    def __init__(self, *, paced: bool) -> None:
        self.paced = paced
        self._chapters = 0

    async def chapter(self, title: str, text: str) -> None:
        self._chapters += 1
        click.secho(f"\n{self._chapters}. {title}", fg="green", bold=True)
        await self.say(text, gap=False)

    async def say(self, text: str, *, color: str = "green", gap: bool = True) -> None:
        """Prints text as a shell's comment, so that it is never taken for a command's output."""
        width = min(shutil.get_terminal_size().columns, _WIDTH)
        lines = []
        for line in text.splitlines():  # an indented one is a command, to be copied whole
            wrapped = textwrap.wrap(line, max(width - 2, 20), break_on_hyphens=False)
            lines += [line] if line.startswith(" ") else wrapped
        click.secho("\n" * gap + "\n".join(f"# {line}" for line in lines), fg=color)
        await self.pause(len(text.split()) / _WORDS_PER_S)

    def command(self, line: str) -> None:
        click.echo(f"\n{click.style('$', dim=True)} {click.style(line, bold=True)}")

    async def pause(self, seconds: float) -> None:
        if self.paced:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await enter_pressed()


async def enter_pressed() -> None:
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, pressed.set)
    try:
        await pressed.wait()
        os.read(0, 4096)
    finally:
        loop.remove_reader(0)


@dataclass(frozen=True)
class Server:
    url: str
    key: str
    link: str  # signs in to the console, once


class Shell:
    def __init__(self, folder: Path, model_url: str, repo: str | None, narrator: Narrator) -> None:
        self.model_url = model_url
        self.repo = repo
        self._project = folder / "shop"
        self._narrator = narrator
        home = folder / "home"
        self._env = _inherited(_PASSED) | {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        connection = {"protocol": "openai", "base_url": model_url, "wire": "chat", "model": NAME}
        free = {"price_in_per_mtok": 0, "price_out_per_mtok": 0}
        settings = {"connections": {"scripted": connection | free}}
        _write(home / ".config/agents/settings.json", json.dumps(settings))

    def write(self, name: str, text: str) -> None:
        _write(self._project / name, text)

    async def run(self, *command: str, status: int = 0, read_s: float = 2) -> None:
        """Shows and runs a command, and stops the demo unless it ends with `status`."""
        async with self._started(command, self._env, stdout=1) as process:
            ended = await process.wait()
        if ended != status:
            raise GreenroomError(
                f"The demo stops here: that command exited with {ended}, where {status} was "
                "expected. `greenroom doctor` checks this machine."
            )
        if ended:
            click.secho(f"(exit status {ended})", dim=True)
        await self._narrator.pause(read_s)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Server]:
        command: tuple[str, ...] = ("greenroom", "serve", "--port", "0", "--data-dir", "../data")
        if self.repo:
            command += ("--allow-host", urlsplit(self.repo).netloc)
        env = self._env | _inherited(_FOR_THE_SANDBOX)
        async with self._started(command, env, stdout=PIPE, suffix=" &") as process:
            assert process.stdout
            said = ""
            while not (greeting := _GREETING.search(said)):
                if not (line := (await process.stdout.readline()).decode(errors="replace")):
                    raise GreenroomError("The demo stops here: its server did not start.")
                click.echo(line, nl=False)
                said += line
            relay = asyncio.create_task(_relay(process.stdout))
            try:
                yield Server(**greeting.groupdict())
            finally:
                relay.cancel()

    @asynccontextmanager
    async def _started(
        self, command: tuple[str, ...], env: dict[str, str], stdout: Any, suffix: str = ""
    ) -> AsyncIterator[Process]:
        self._narrator.command(shlex.join(command) + suffix)
        if command[0] == "greenroom":  # this installation, whatever PATH has
            command = (sys.executable, "-P", "-m", *command)
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self._project,
            env=env,
            stdin=DEVNULL,
            stdout=stdout,
            stderr=STDOUT,
            # The demo stops it. Ctrl-C would give a traceback while Python is still starting.
            start_new_session=True,
        )
        try:
            yield process
        finally:
            await _stop(process)


async def _stop(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    try:
        async with asyncio.timeout(_STOP_S):
            await process.wait()
    except TimeoutError:
        process.kill()
        await process.wait()


async def _relay(output: asyncio.StreamReader) -> None:
    while data := await output.read(65_536):
        click.echo(data, nl=False)


def _inherited(names: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if names.fullmatch(name)}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
