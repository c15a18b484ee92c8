"""A running command and what it prints."""

import asyncio
import codecs
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KEPT_CHARACTERS = 1_000_000
MOST_CAPTURED = 256 << 20

# Git adds the file's name, and goes on: `rebase --continue` works, and an empty commit stops.
_NO_EDITOR = "echo >&2 'No editor can open here, so this text is taken as it is:'"
# A command has no input and no terminal. These close the other ways in which it finds a person.
UNATTENDED = {
    **dict.fromkeys(("GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), _NO_EDITOR),
    **dict.fromkeys(("EDITOR", "VISUAL", "GH_EDITOR", "KUBE_EDITOR", "HGEDITOR"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "AWS_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GPG_TTY": "",  # it names the user's terminal, where the agent of GnuPG would ask
}


@dataclass(frozen=True, slots=True)
class ShellCommand:
    """A line for bash, and what it starts with."""

    text: str
    cwd: Path | None = None  # from the workspace's root
    env: Mapping[str, str] | None = None  # added to the workspace's own
    stdin: bytes | None = None
    merge_stderr: bool = False


@dataclass(frozen=True, slots=True)
class Completed:
    exit_code: int  # 128 + N after signal N, as in a shell
    stdout: str
    stderr: str
    timed_out: bool = False


class Output:
    """One stream's text that nobody has taken yet. Past the bound, the middle is dropped."""

    def __init__(self, bound: int = KEPT_CHARACTERS) -> None:
        self._half = bound // 2
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._head = self._tail = ""
        self._dropped = 0

    def feed(self, data: bytes, *, final: bool = False) -> None:
        text = self._decoder.decode(data, final)
        room = self._half - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._dropped += max(0, len(tail) - self._half)
        self._tail = tail[-self._half :]

    def take(self) -> str:
        gap = f"\n[{self._dropped:,} characters of output left out]\n" if self._dropped else ""
        text = self._head + gap + self._tail
        self._head = self._tail = ""
        self._dropped = 0
        return text


class Process(ABC):
    def __init__(self) -> None:
        self.exit_code: int | None = None
        self.stdout, self.stderr = Output(), Output()
        self.captured: bytearray | None = None  # if set, it gets the standard output, as it is
        self._ended = asyncio.Event()
        self._news = asyncio.Event()

    @abstractmethod
    async def kill(self) -> None:
        """Ends the command and all that it started, even if this call is itself cancelled."""

    async def wait(self) -> int:
        """Waits until the command exits, but not for what it left in the background."""
        await self._ended.wait()
        assert self.exit_code is not None
        return self.exit_code

    def take_output(self) -> str:
        """What was printed since the last call."""
        return self.stdout.take() + self.stderr.take()

    async def stream(self) -> AsyncIterator[str]:
        """Yields standard output as it is printed, until the command exits."""
        while True:
            self._news.clear()
            ended = self._ended.is_set()
            if text := self.stdout.take():
                yield text
            if ended:
                return
            await self._news.wait()

    async def finish(self, timeout_s: float | None = None) -> Completed:
        """Waits for the result. A timeout or a cancellation kills the command."""
        timed_out = False
        try:
            async with asyncio.timeout(timeout_s):
                await self.wait()
        except TimeoutError:
            timed_out = True
        finally:
            if self.exit_code is None:
                await self.kill()
        return Completed(await self.wait(), self.stdout.take(), self.stderr.take(), timed_out)

    async def capture(self, timeout_s: float) -> bytes | None:
        """Waits for what is `captured`. None if the command fails, or is too slow or wordy."""
        done = await self.finish(timeout_s)
        failed = done.exit_code or done.timed_out
        return None if failed or self.captured is None else bytes(self.captured)

    def printed(self, output: Output, data: bytes) -> None:
        if self.captured is not None and output is self.stdout:
            self.captured += data
            if len(self.captured) > MOST_CAPTURED:
                self.captured = None
        else:
            output.feed(data)
        self._news.set()

    def exited(self, status: int) -> None:
        if self.exit_code is None:
            self.exit_code = status if status >= 0 else 128 - status
            self.stdout.feed(b"", final=True)
            self.stderr.feed(b"", final=True)
            self._ended.set()
            self._news.set()


async def start_process(*argv: str, **options: Any) -> asyncio.subprocess.Process:
    """Starts a process. A cancellation meanwhile comes at the caller's next `await`.

    The caller can then end all that the process has started. Asyncio would kill the process
    alone, and wait for ever on the pipes that its children hold.
    """
    starting = asyncio.create_task(asyncio.create_subprocess_exec(*argv, **options))
    cancelled = False
    while not starting.done():
        try:
            await asyncio.wait([starting])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and starting.exception():
        raise asyncio.CancelledError
    if cancelled and (task := asyncio.current_task()):
        task.uncancel()
        task.cancel()
    return starting.result()
