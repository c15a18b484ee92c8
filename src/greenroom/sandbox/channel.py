"""The host's end of the line to a sandbox's supervisor."""

import asyncio
import errno
import marshal
import os
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Self

from greenroom.sandbox.errors import SandboxEnded
from greenroom.sandbox.guest import wire
from greenroom.sandbox.process import start_process

Listener = Callable[[int, list[bytes]], None]
CleanUp = Callable[[bool], Awaitable[None]]  # told whether the sandbox ended by itself

_PACKAGE = "greenroom.sandbox.guest"
_MODULES = ("wire", "disk", "files", "processes", "supervisor")
_LARGEST_MESSAGE = 256 << 20
_MOST_FIELDS = 1_000_000
_GRACE_S = 20
# Arguments for a Python that then reads the supervisor from stdin, so no file has to be mounted.
_BOOT = f"""\
import marshal, posix, sys
size, data = int(sys.argv[1]), b""
while len(data) < size:
    data += posix.read(0, size - len(data)) or sys.exit()
package = sys.modules["{_PACKAGE}"] = type(sys)("{_PACKAGE}")
for name, code in marshal.loads(data):
    setattr(package, name, module := type(sys)(name))
    exec(code, vars(module))
package.supervisor.main()
"""


@cache
def _program(same_python: bool, bridged: bool) -> bytes:
    modules = []
    for name in _MODULES + ("bridge",) * bridged:
        source = files(_PACKAGE).joinpath(f"{name}.py").read_text(encoding="utf-8")
        modules.append((name, compile(source, name, "exec") if same_python else source))
    # Code needs its own Python's format. Source goes in the one that every Python 3 reads.
    return marshal.dumps(modules, marshal.version if same_python else 2)


class Channel:
    def __init__(self, process: asyncio.subprocess.Process, clean_up: CleanUp) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._clean_up = clean_up
        # A command's number is also its mark inside, so it must be unlike an ordinary limit.
        self._numbers = count(1 << 30)
        self._replies: dict[int, asyncio.Future[list[bytes]]] = {}
        self._listeners: dict[int, Listener] = {}
        self._last_words = "it was closed or killed"
        self._deadline: asyncio.TimerHandle | None = None
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def open(
        cls,
        python: Sequence[str],
        *,
        same_python: bool,
        env: Mapping[str, str],
        clean_up: CleanUp,
        ports: Sequence[int],
        become: tuple[int, int] | None = None,
        owned: Sequence[str] = (),
        pass_fds: Sequence[int] = (),
    ) -> Self:
        """Starts a supervisor. `python` is a command that runs Python as a sandbox's process 1."""
        program = _program(same_python, bool(ports))
        try:
            process = await start_process(
                *(*python, "-IS", "-Xutf8", "-c", _BOOT, str(len(program))),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                cwd="/",  # Podman leaves a file named oom where it was started
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C is for us to handle
                limit=1 << 20,
            )
        except BaseException:
            await clean_up(False)
            raise
        channel = cls(process, clean_up)
        try:
            channel._input.write(program)
            await channel.ask(wire.SETUP, *(become or ("", "")), " ".join(map(str, ports)), *owned)
        except BaseException:
            await channel.aclose()
            raise
        return channel

    @property
    def closed(self) -> bool:
        return self._input.is_closing()

    def send(
        self, kind: int, *fields: object, listener: Listener | None = None
    ) -> tuple[int, asyncio.Future[list[bytes]]]:
        """Sends at once, with no point at which a cancellation could cut in."""
        try:
            encoded = [
                each if isinstance(each, bytes) else os.fsencode(str(each)) for each in fields
            ]
        except UnicodeEncodeError as error:
            raise OSError(errno.EINVAL, str(error)) from None
        if self._reader.done():
            raise SandboxEnded(self._last_words)
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        if listener:
            self._listeners[number] = listener
        if not self.closed:
            self._input.write(wire.message(kind, number, encoded))
        return number, reply

    async def ask(self, kind: int, *fields: object) -> list[bytes]:
        return await self.send(kind, *fields)[1]

    async def aclose(self, reason: str | None = None) -> None:
        """The supervisor exits at the end of its input, which also covers our own death."""
        if not self._deadline and not self._reader.done():
            self._last_words = reason or self._last_words
            self._input.close()
            self._deadline = asyncio.get_running_loop().call_later(_GRACE_S, self._kill)
        await asyncio.shield(self._reader)

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def _read(self) -> None:
        assert self._process.stderr
        try:
            with suppress(asyncio.IncompleteReadError):
                try:
                    while True:
                        await self._receive()
                except (ValueError, IndexError):
                    self._last_words = "it sent a message that is too large, or garbled"
            self._input.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_S):
                    complaint = b""
                    while more := await self._process.stderr.read(1 << 16):
                        complaint = (complaint + more)[-1000:]
                    self._last_words = (
                        complaint.decode(errors="replace").strip() or self._last_words
                    )
                    await self._process.wait()
        finally:
            self._input.close()
            if self._process.returncode is None:
                self._kill()
            if self._deadline:
                self._deadline.cancel()
            await self._clean_up(self._process.returncode == 0)
            for number, reply in self._replies.items():
                self._listeners.pop(number, None)
                if not reply.done():
                    reply.set_exception(SandboxEnded(self._last_words))
            self._replies.clear()
            failure = wire.failure(SandboxEnded(self._last_words))
            for number in list(self._listeners):
                self._deliver(wire.EXITED, number, [b"-9", b"", failure])

    async def _receive(self) -> None:
        kind, number, size = wire.parse_header(await self._output.readexactly(wire.HEADER_BYTES))
        if size > _LARGEST_MESSAGE:
            raise ValueError
        body = await self._output.readexactly(size)
        self._deliver(kind, number, wire.parse_body(body, _MOST_FIELDS))

    def _deliver(self, kind: int, number: int, fields: list[bytes]) -> None:
        if kind in (wire.REPLY, wire.FAILED):
            # What is garbled raises while its caller is still listed, and so is told of the end.
            failure = wire.parse_failure(fields[0]) if kind == wire.FAILED else None
            reply = self._replies.pop(number, None)
            if failure:
                self._listeners.pop(number, None)
            if reply and not reply.done():
                if failure:
                    reply.set_exception(failure)
                else:
                    reply.set_result(fields)
        elif listener := self._listeners.get(number):
            listener(kind, fields)
            if kind == wire.EXITED:
                del self._listeners[number]
