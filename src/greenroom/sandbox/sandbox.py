"""A workspace whose every read, write and command happens inside a sandbox."""

import asyncio
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet

from greenroom.sandbox.bridging import carry_connections
from greenroom.sandbox.channel import Channel
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.guest import wire
from greenroom.sandbox.limits import Enforcement
from greenroom.sandbox.plan import Launched, Plan
from greenroom.sandbox.process import Process, ShellCommand
from greenroom.sandbox.sandbox_disk import SandboxDisk, Status
from greenroom.sandbox.work_folder import WorkFolder
from greenroom.sandbox.workspace import HOME, Entries, Workspace


@dataclass(frozen=True, slots=True)
class File:
    data: bytes  # for a link, where it points
    executable: bool = False
    link: bool = False

    @staticmethod
    def of(content: "str | bytes | File") -> "File":
        data = content.encode(errors="replace") if isinstance(content, str) else content
        return File(data) if isinstance(data, bytes) else data


Files = Mapping[str, str | bytes | File]


class Sandbox(Workspace):
    """Holds a workspace and runs its commands in isolation. `open_sandbox` makes one."""

    def __init__(self, backend: str, plan: Plan, launched: Launched) -> None:
        self.root = plan.root
        self.disk = SandboxDisk(self._itself)
        self.backend = backend
        self.enforcement = Enforcement(
            plan.limits, launched.cgroups, launched.host_root, not plan.checkout, bool(plan.folder)
        )
        self.path = launched.path
        self._channel = launched.channel
        self._env = {
            "PATH": launched.path,
            "HOME": str(HOME),
            "USER": "agent",
            "LANG": "C.UTF-8",
            **plan.env,
        }
        self.outgrown = ""  # why it was ended, if its folder on disk grew too large
        self._running: WeakSet[_SandboxProcess] = WeakSet()
        self._attending = [
            asyncio.create_task(carry_connections(self._channel, bridge.port, bridge.target))
            for bridge in plan.bridges
        ]
        if plan.folder:
            self._attending.append(asyncio.create_task(self._hold_to_size(plan.folder)))

    async def _hold_to_size(self, folder: WorkFolder) -> None:
        self.outgrown = await folder.until_over(self.enforcement.limits.workspace_mb)
        await self._channel.aclose(self.outgrown)

    def put_first_on_path(self, folder: Path) -> None:
        self.path = self._env["PATH"] = f"{folder}:{self.path}"

    def tell(self, text: str) -> None:
        """Adds a line to the output of each command that is running, once."""
        for process in self._running:
            process.tell(text)

    async def _itself(self) -> "Sandbox":
        return self

    @property
    def closed(self) -> bool:
        return self._channel.closed

    async def read_each(
        self, paths: Sequence[Path], size: int, offset: int = 0
    ) -> list[bytes | OSError]:
        fields = await self._channel.ask(wire.READ, size, offset, *(self.root / p for p in paths))
        return _results(fields)

    async def list_each(self, folders: Sequence[Path | str]) -> list[Entries | OSError]:
        fields = await self._channel.ask(wire.LIST, *(self.root / folder for folder in folders))
        return [
            result
            if isinstance(result, OSError)
            else [(entry[1:], entry[0]) for entry in os.fsdecode(result).split("/") if entry]
            for result in _results(fields)
        ]

    async def status(self, path: str) -> Status:
        exists, is_folder, link = await self._channel.ask(
            wire.STATUS, os.path.join(self.root, path)
        )
        return Status(bool(exists), bool(is_folder), os.fsdecode(link) or None)

    async def write(self, path: Path, data: bytes) -> None:
        await self._channel.ask(wire.WRITE, self.root / path, data)

    async def place(self, files: Files) -> None:
        """Creates many files in one step."""
        fields: list[object] = []
        for name, content in files.items():
            file = File.of(content)
            kind = wire.LINK if file.link else wire.EXECUTABLE if file.executable else wire.PLAIN
            fields += [self.root / name, kind, file.data]
        try:
            await self._channel.ask(wire.PLACE, *fields)
        except OSError as error:
            raise SandboxError(f"Cannot put the files in the sandbox: {error.strerror}.") from None

    async def snapshot(
        self, *, skip: Iterable[str] = (), most_bytes: int = 32 << 20, most_files: int = 10_000
    ) -> dict[str, File]:
        """The workspace's files and links, ignored ones too, but for the names and the absolute
        paths in `skip`.

        Another sandbox can start from the result. Links are recorded, never followed.
        """
        try:
            fields = await self._channel.ask(
                wire.SNAPSHOT, self.root, most_bytes, most_files, *skip
            )
        except OSError as error:
            raise SandboxError(f"Cannot copy the sandbox's files: {error.strerror}.") from None
        return {
            os.fsdecode(name): File(data, kind == wire.EXECUTABLE, kind == wire.LINK)
            for name, kind, data in sorted(
                zip(fields[::3], fields[1::3], fields[2::3], strict=True)
            )
        }

    async def spawn(self, command: ShellCommand) -> Process:
        process = _SandboxProcess(self._channel, self.enforcement, command.merge_stderr)
        self._running.add(process)
        await self._launch(process, command)
        return process

    async def query(
        self, command: str, cwd: Path, *, stdin: bytes | None = None, timeout_s: float
    ) -> bytes | None:
        process = _SandboxProcess(self._channel, self.enforcement, merge_stderr=False)
        process.captured = bytearray()
        try:
            await self._launch(process, ShellCommand(command, cwd, stdin=stdin))
        except OSError:
            return None
        return await process.capture(timeout_s)

    async def _launch(self, process: "_SandboxProcess", command: ShellCommand) -> None:
        process.number, started = self._channel.send(
            wire.START,
            self.enforcement.launcher(),
            command.text,
            self.root / (command.cwd or ""),
            command.stdin or b"",
            "1" if command.merge_stderr else "",
            self.enforcement.limits.output_mb << 20,
            self.enforcement.watched_memory_kb,
            *(part for pair in {**self._env, **(command.env or {})}.items() for part in pair),
            listener=process.hear,
        )
        try:
            await started
        except asyncio.CancelledError:
            process.signal(signal.SIGKILL)
            raise

    async def is_idle(self) -> bool:
        """Whether no process runs, in the background either."""
        try:
            return not await self._channel.ask(wire.BUSY)
        except OSError:  # it has ended
            return True

    async def aclose(self, reason: str | None = None) -> None:
        """Commands that still run are told the `reason`."""
        for task in self._attending:
            task.cancel()
        await self._channel.aclose(reason)
        if self._attending:
            await asyncio.wait(self._attending)


class _SandboxProcess(Process):
    number: int

    def __init__(self, channel: Channel, enforcement: Enforcement, merge_stderr: bool) -> None:
        super().__init__()
        self._channel, self._enforcement = channel, enforcement
        self._notices = self.stdout if merge_stderr else self.stderr
        self._signalled = False
        self._told: set[str] = set()

    def tell(self, text: str) -> None:
        if self.exit_code is None and text not in self._told:
            self._told.add(text)
            self.printed(self._notices, f"[{text}]\n".encode())

    def hear(self, kind: int, fields: list[bytes]) -> None:
        if kind != wire.EXITED:
            self.printed(self.stdout if kind == wire.STDOUT else self.stderr, fields[0])
            return
        status, flooded, ended = int(fields[0]), bool(fields[1]), fields[2:]
        cause = wire.parse_failure(ended[0]).strerror if ended else self._cause(status, flooded)
        if cause and not self._signalled:
            self.printed(self._notices, f"\n[Stopped: {cause}.]\n".encode())
        self.exited(status)

    def _cause(self, status: int, flooded: bool) -> str | None:
        limits, file_mb = self._enforcement.limits, self._enforcement.file_mb
        if flooded:
            return f"it reached the output limit of {limits.output_mb} MiB"
        causes: dict[int, str] = {
            signal.SIGKILL: f"killed, as happens at the memory limit of {limits.memory_mb} MiB",
            signal.SIGXCPU: f"it reached the CPU limit of {limits.cpu_s} s",
            signal.SIGXFSZ: f"a file reached the disk limit of {file_mb} MiB",
        }
        return causes.get(-status if status < 0 else status - 128)

    def signal(self, number: int) -> None:
        self._signalled = True
        with suppress(OSError):  # the sandbox has ended, and the command with it
            self._channel.send(wire.SIGNAL, self.number, int(number))[1].cancel()

    async def kill(self) -> None:
        try:
            self.signal(signal.SIGTERM)  # lets git remove its lock files
            await self._exits_within(0.5)
        finally:
            self.signal(signal.SIGKILL)
        if not await self._exits_within(30):
            await self._channel.aclose()

    async def _exits_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()
        return self.exit_code is not None


def _results(fields: list[bytes]) -> list[bytes | OSError]:
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [wire.parse_failure(failure) if failure else data for failure, data in pairs]
