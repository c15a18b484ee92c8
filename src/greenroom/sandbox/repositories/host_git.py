"""Git as a worker runs it: on folders of its own, with none of the machine's settings.

No sandbox has written to these folders, so they need none of the hardening of `sandbox.git`.
"""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from greenroom.atomic import write_whole
from greenroom.sandbox.process import start_process
from greenroom.sandbox.repositories.urls import RepositoryError
from greenroom.text import printable

TIMEOUT_S = 1800
_MAX_OUTPUT = 64 << 20
_KEPT_ERRORS = 1 << 16
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.packedGitLimit": "256m",
    "core.packedGitWindowSize": "32m",
    "core.bigFileThreshold": "32m",
    "pack.windowMemory": "64m",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "user.name": "Greenroom",
    "user.email": "greenroom@sandbox.invalid",
}
# A private certificate authority is all that git takes from the machine.
_AUTHORITIES = {"SSL_CERT_FILE": "GIT_SSL_CAINFO", "SSL_CERT_DIR": "GIT_SSL_CAPATH"}


class GitFailed(RepositoryError):
    def __init__(self, action: str, said: str, exit_code: int, output: bytes) -> None:
        self.said, self.exit_code, self.output = said, exit_code, output
        super().__init__(f"git {action} failed: {self.cause}")

    @property
    def cause(self) -> str:
        return printable(" ".join(self.said.split())[-500:]) or f"exit status {self.exit_code}"


class TooMuchOutput(RepositoryError):
    pass


@dataclass(frozen=True, slots=True)
class GitFolder:
    """A git directory, with the work tree that commands on it use, if any."""

    path: Path
    work_tree: Path | None = None

    def create(self, config: str = "") -> None:
        """Does what `git init` does, without the time of a process."""
        for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info"):
            (self.path / name).mkdir(parents=True)
        (self.path / "HEAD").write_text("ref: refs/heads/main\n")
        core = (
            f"[core]\n\trepositoryformatversion = 0\n\tbare = {str(not self.work_tree).lower()}\n"
        )
        (self.path / "config").write_text(core + config)

    def borrow(self, folders: Sequence[Path]) -> None:
        """Lets it read the objects of these git directories, and of no others."""
        alternates = self.path / "objects" / "info" / "alternates"
        if folders:
            write_whole(alternates, "".join(f"{each}/objects\n" for each in folders))
        else:
            alternates.unlink()

    async def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(await self.run(*args, stdin=stdin)).strip()

    async def run(
        self,
        *args: str,
        stdin: bytes | BinaryIO = b"",
        settings: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        most: int = _MAX_OUTPUT,
        largest_file: int | None = None,
    ) -> bytes:
        """Returns the output, of `most` bytes. Settings go in the environment, never in a list."""
        limit = f'ulimit -c 0; ulimit -f {(largest_file or 0) // 512}; exec "$@"'
        try:
            process = await start_process(
                *(("/bin/sh", "-c", limit, "sh") if largest_file else ()),
                *("git", *args),
                stdin=asyncio.subprocess.PIPE if isinstance(stdin, bytes) else stdin,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=self.work_tree or self.path,
                env={**self._env({**_SETTINGS, **(settings or {})}), **(env or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise RepositoryError(
                f"Cannot run git ({error.strerror}). The worker needs git 2.38 or later on PATH."
            ) from None
        assert process.stdout and process.stderr
        errors = asyncio.create_task(_last_of(process.stderr))
        output = bytearray()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if process.stdin and isinstance(stdin, bytes) and not process.stdin.is_closing():
                    process.stdin.write(stdin)
                    process.stdin.close()
                while chunk := await process.stdout.read(1 << 18):
                    output += chunk
                    if len(output) > most:
                        raise TooMuchOutput(f"git {args[0]} printed over {most:,} bytes.")
                exit_code = await process.wait()
        except BaseException as error:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await _last_of(process.stdout)  # `wait` never returns while much output lies unread
            await process.wait()
            if isinstance(error, TimeoutError):
                raise RepositoryError(f"git {args[0]} took over {TIMEOUT_S} s.") from None
            raise
        finally:
            said = await errors
        if exit_code:
            raise GitFailed(args[0], said.decode(errors="replace"), exit_code, bytes(output))
        return bytes(output)

    def _env(self, settings: Mapping[str, str]) -> dict[str, str]:
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": os.devnull,  # With none, curl would look up the account's own .netrc.
            "LC_ALL": "C",
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_CONFIG_COUNT": str(len(settings)),
        }
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if self.work_tree:
            env["GIT_WORK_TREE"] = str(self.work_tree)
        return env | {to: os.environ[name] for name, to in _AUTHORITIES.items() if os.getenv(name)}


async def _last_of(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while chunk := await stream.read(_KEPT_ERRORS):
        kept = (kept + chunk)[-_KEPT_ERRORS:]
    return kept
