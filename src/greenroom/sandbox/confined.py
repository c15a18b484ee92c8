"""The user's own checkout, worked on from inside a sandbox."""

import asyncio
import errno
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from greenroom.errors import ConfigError
from greenroom.folders import login_file, sign_ins_dir
from greenroom.sandbox.backends import git_settings, open_planned
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.git_guard import GitGuard
from greenroom.sandbox.git_sweep import Sweep
from greenroom.sandbox.limits import SandboxLimits
from greenroom.sandbox.local import LocalWorkspace
from greenroom.sandbox.plan import Mount, Plan
from greenroom.sandbox.process import Process, ShellCommand
from greenroom.sandbox.sandbox import Sandbox
from greenroom.sandbox.workspace import Entries, Workspace
from greenroom.text import printable

MOUNTS_VARIABLE = "GREENROOM_SANDBOX_MOUNTS"
_WATCH_S = 0.2
_GIT_NAMES = {".git", "head", "refs", "commondir"}  # what can make a folder a repository
_unswept: set[Sweep] = set()  # of this process's sandboxes that have acted since their last sweep


async def confined_workspace(
    root: Path, *, readable: Iterable[Path] = (), host_files: Iterable[Path] = ()
) -> Workspace:
    """Opens a folder of this machine as a workspace whose commands run in a sandbox.

    `readable` folders are mounted read-only. `host_files` stay the file tools' alone.
    """
    root = root.resolve()
    if Path.home().resolve().is_relative_to(root):
        raise ConfigError(f"--sandbox would expose all of {root}. Start in a project's folder.")
    named = [part for part in os.environ.get(MOUNTS_VARIABLE, "").split(os.pathsep) if part]
    folders = list(filter(Path.is_dir, readable))
    folders += [Path(os.path.abspath(os.path.expanduser(part))) for part in named]
    shown = [folder for folder in dict.fromkeys(folders) if not folder.is_relative_to(root)]
    workspace = _Confined(root, shown, set(host_files))
    await workspace.sandbox()
    return workspace


def confined_limits() -> SandboxLimits:
    """Returns limits with room for real builds, under which the machine stays usable."""
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 21
    cpus = os.cpu_count() or 1
    roomy = SandboxLimits(
        memory_mb, cpus, cpu_s=86_400, pids=2048, disk_mb=memory_mb // 2, output_mb=256
    )
    return roomy.configured()


def _over_sign_ins(shown: list[Path]) -> tuple[Mount, ...]:
    """Covers the tokens for MCP servers, later ones too, and the key to a Greenroom server."""
    tokens, login = sign_ins_dir().resolve(), login_file().resolve()
    blanks = {tokens: tokens / "empty"}
    if os.path.exists(login):
        blanks[login] = tokens / "blank"
    covers = tuple(
        Mount(blank, folder / hidden.relative_to(folder.resolve()))
        for hidden, blank in blanks.items()
        for folder in shown
        if hidden.is_relative_to(folder.resolve())
    )
    if covers:
        try:
            (tokens / "empty").mkdir(parents=True, exist_ok=True)
            (tokens / "blank").touch()
        except OSError as error:
            raise SandboxError(f"Cannot hide {tokens}: {error.strerror}.") from None
    return covers


class _Confined(Workspace):
    def __init__(self, root: Path, shown: list[Path], host_files: set[Path]) -> None:
        self.root = root
        self._shown, self._host_files = shown, host_files
        self._host = LocalWorkspace(root)
        self._open: tuple[Sandbox, GitGuard] | None = None
        self._changing = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        self._followers: set[asyncio.Task[None]] = set()

    async def sandbox(self, *, acting: bool = False) -> Sandbox:
        """Returns the sandbox, or a new one if it has ended or leaves a repository unguarded."""
        async with self._changing:
            if self._open and await self._is_stale(*self._open, acting):
                await self._retire()
            if not self._open:
                self._open = await self._launch()
                self._watcher = asyncio.create_task(_watch(*self._open))
            if acting:
                _unswept.add(self._open[1].sweep)
            return self._open[0]

    async def _is_stale(self, sandbox: Sandbox, guard: GitGuard, acting: bool) -> bool:
        # When nothing has acted inside since the last sweep, whatever is new came from outside.
        swept = guard.sweep not in _unswept
        added = await asyncio.to_thread(guard.sweep.findings) if acting and swept else []
        return bool(added) or sandbox.closed or not guard.intact()

    async def _launch(self) -> tuple[Sandbox, GitGuard]:
        try:
            guard = await GitGuard.open(self.root)
        except OSError as error:
            raise SandboxError(f"Cannot protect the repository at {self.root}: {error}.") from None
        try:
            guard.sweep.doubt_links(_unswept)
            mounts = (*map(Mount, self._shown), *guard.mounts)
            mounts += _over_sign_ins([self.root, *self._shown])
            settings = guard.repository.settings if guard.repository else []
            plan = Plan(confined_limits(), mounts, checkout=self.root)
            return await open_planned(plan, git_settings({k: v for _, k, v in settings})), guard
        except BaseException:
            guard.close()
            raise

    async def _retire(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if self._open:
            (sandbox, guard), self._open = self._open, None
            try:
                await sandbox.aclose()
            finally:
                for notice in guard.sweep.run() if guard.sweep in _unswept else ():
                    logging.getLogger(__name__).warning(printable(notice))
                _unswept.discard(guard.sweep)
                guard.close()

    async def _inside(self, *, acting: bool = False) -> Sandbox:
        try:
            return await self.sandbox(acting=acting)
        except SandboxError as error:
            raise OSError(errno.EIO, str(error)) from None

    async def _sweep(self) -> list[str]:
        async with self._changing:
            if not self._open:
                return []
            idle = await self._open[0].is_idle()
            notices = await asyncio.to_thread(self._open[1].sweep.run)
            if idle:
                _unswept.discard(self._open[1].sweep)
            return notices

    async def read_each(
        self, paths: Sequence[Path], size: int, offset: int = 0
    ) -> list[bytes | OSError]:
        place = self._host if self._host_files.issuperset(paths) else await self._inside()
        return await place.read_each(paths, size, offset)

    async def list_each(self, folders: Sequence[Path | str]) -> list[Entries | OSError]:
        return await (await self._inside()).list_each(folders)

    async def write(self, path: Path, data: bytes) -> None:
        if path in self._host_files:
            await self._host.write(path, data)
            return
        target = Path(os.path.realpath(self.root / path))
        for_git = any(part.lower() in _GIT_NAMES for part in target.parts)
        await (await self._inside(acting=for_git)).write(path, data)
        if for_git and (notices := await self._sweep()):
            raise PermissionError(errno.EPERM, " ".join(notices))

    async def spawn(self, command: ShellCommand) -> Process:
        sandbox = await self._inside(acting=True)
        # The user's own choice of programs comes first, as far as it can be seen from inside.
        own = [
            entry
            for entry in os.environ.get("PATH", "").split(os.pathsep)
            if any(Path(entry).is_relative_to(folder) for folder in (self.root, *self._shown))
        ]
        env = {"PATH": ":".join([*own, sandbox.path]), **(command.env or {})}
        inner = await sandbox.spawn(replace(command, env=env))
        outer = _Followed(inner)
        follower = asyncio.create_task(self._follow(inner, outer, command.merge_stderr))
        self._followers.add(follower)
        follower.add_done_callback(self._followers.discard)
        return outer

    async def query(
        self, command: str, cwd: Path, *, stdin: bytes | None = None, timeout_s: float
    ) -> bytes | None:
        # No sweep follows it, so it gets the system's PATH, with none of the checkout's programs.
        return await (await self._inside()).query(command, cwd, stdin=stdin, timeout_s=timeout_s)

    async def _follow(self, inner: Process, outer: Process, merge_stderr: bool) -> None:
        status = -9
        try:
            status = await inner.wait()
            for notice in await self._sweep():
                line = os.fsencode(f"\n{notice}\n")
                outer.printed(outer.stdout if merge_stderr else outer.stderr, line)
        finally:
            outer.exited(status)

    async def aclose(self) -> None:
        async with self._changing:
            await self._retire()
        await asyncio.gather(*self._followers, return_exceptions=True)


class _Followed(Process):
    """The same command, which counts as ended only once the sweep after it is done."""

    def __init__(self, inner: Process) -> None:
        super().__init__()
        self._inner = inner
        self.stdout, self.stderr, self._news = inner.stdout, inner.stderr, inner._news

    async def kill(self) -> None:
        await self._inner.kill()
        await self.wait()


async def _watch(sandbox: Sandbox, guard: GitGuard) -> None:
    while guard.intact():
        await asyncio.sleep(_WATCH_S)
    await sandbox.aclose("git's settings were changed from outside, so run the command again")
