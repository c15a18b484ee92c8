"""Runs an agent's `setup` in a sandbox, and keeps what it wrote for later sandboxes."""

import asyncio
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from greenroom.agents.spec.schema import SandboxSettings
from greenroom.errors import GreenroomError
from greenroom.sandbox import backends
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.plan import Mount
from greenroom.sandbox.process import UNATTENDED
from greenroom.sandbox.sandbox import File, Files, Sandbox
from greenroom.sandbox.work_folder import WorkFolder
from greenroom.sandbox.workspace import HOME

MOST_KEPT_BYTES = 20 << 30
_SHOWN_CHARACTERS = 4000
_DRAFT_S = 3600

_TOOLS = HOME / ".tools"
INSTALLING = {
    "VIRTUAL_ENV": str(_TOOLS),
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_prefix": str(_TOOLS),
    "npm_config_update_notifier": "false",
}
# It borrows pip and pytest from the sandbox's own Python, as installing them would take seconds.
_MAKE_VENV = f"""\
import pathlib, site, sys, venv
home = pathlib.Path("{_TOOLS}")
venv.create(home, symlinks=True, system_site_packages=True)
packages = next(home.glob("lib/*/site-packages"))
(packages / "sandbox.pth").write_text("\\n".join(site.getsitepackages()))
pip, pytest = "pip._internal.cli.main import main", "pytest import main"
for name, source in ("pip", pip), ("pip3", pip), ("pytest", pytest):
    script = home / "bin" / name
    script.write_text(f"#!{{home}}/bin/python3\\nfrom {{source}}\\nraise SystemExit(main())\\n")
    script.chmod(0o755)
"""

_PACKED, _MOUNTED = ".setup.tar", Path("/opt/greenroom/setup.tar")
_NOTES = "/dev/shm/.setup"
_PRELUDE = f"""\
set -eo pipefail; export LC_ALL=C PATH=/usr/bin:/bin; mkdir -p {_NOTES}; cd {_NOTES}
list() {{ find /workspace /tmp -mindepth 1 -printf '%p\\t%i %C@\\0' | sort -z; }}
names() {{ sed -z 's/\\t[^\\t]*$//' "$@" | sort -z; }}
"""
# The pause lets the clock tick, so that every later change has a later time.
_NOTE = f"{_PRELUDE}list >before; sleep 0.02"
_PACK = f"""{_PRELUDE}trap 'rm -rf {_NOTES}' EXIT
[ "$(du -skxc /workspace /tmp | tail -1 | cut -f1)" -lt "$MOST_KB" ]
list >after
comm -z -23 <(names before) <(names after) >gone
{{ printf '%s\\0' {_NOTES}/gone; comm -z -13 before after | names; }} |
    tar --null --no-recursion --format=posix -T - -cf /tmp/{_PACKED}
"""
_UNPACK = f"""{_PRELUDE}trap 'rm -rf {_NOTES}' EXIT
tar -xOf {_MOUNTED} --occurrence {_NOTES[1:]}/gone | xargs -0r rm -rf --
tar -xpf {_MOUNTED} -C / --exclude={_NOTES[1:]}
"""


class SetupFailed(GreenroomError):
    """The agent's own `setup` failed. The sandbox is sound."""


async def allow_installing(sandbox: Sandbox) -> None:
    """Gives pip and `npm -g` a place that they can write, and that later commands look in first."""
    done = await sandbox.run("python3 -I -", stdin=_MAKE_VENV.encode(), merge_stderr=True)
    if done.exit_code:
        raise SandboxError(f"Cannot make the sandbox's Python environment: {done.stdout[-500:]}")
    for folder in (HOME / ".local", _TOOLS):
        sandbox.put_first_on_path(folder / "bin")


def setup_key(
    agent: str, env: str, settings: SandboxSettings, start: list[str], files: Files
) -> str:
    """Names all that a result depends on. `start` and `files` say what the workspace holds."""
    inputs = [agent, env, settings.setup, settings.network, backends.identity(), *start]
    digest = hashlib.sha256(ascii(inputs).encode())
    for path in sorted(files):
        file = File.of(files[path])
        digest.update(ascii((path, file.executable, file.link)).encode())
        digest.update(hashlib.sha256(file.data).digest())
    return digest.hexdigest()


class SetupCache:
    """Holds one archive for each key. Past its bound, those unused for longest go."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, key: str, command: str, folder: WorkFolder) -> AsyncIterator["SetupRun"]:
        """Gives the set-up of one sandbox. Others with that key wait for a first one's result."""
        run = SetupRun(command, self._folder / f"{key}.tar", folder)
        async with self._turns.setdefault(key, asyncio.Lock()):
            if not run.find_result():
                yield run
                return
        yield run


class SetupRun:
    def __init__(self, command: str, result: Path, folder: WorkFolder) -> None:
        self.mounts: list[Mount] = []  # what the sandbox must be started with
        self._command, self._result, self._folder = command, result, folder

    def find_result(self) -> bool:
        held = self._folder.path / _PACKED  # A link of its own outlasts an eviction.
        with suppress(OSError):
            os.link(self._result, held)
            os.utime(held)
            self.mounts = [Mount(held, _MOUNTED)]
        return bool(self.mounts)

    async def perform(self, sandbox: Sandbox) -> None:
        """Leaves the sandbox as the command does, but with none of its processes."""
        if self.mounts:
            done = await sandbox.run(_UNPACK, merge_stderr=True)
            if done.exit_code:
                self._result.unlink(missing_ok=True)
                raise SandboxError(f"Cannot restore what `setup` made: {done.stdout[-500:]}")
            return
        noted = await sandbox.run(_NOTE)
        await self._run(sandbox)
        # The archive counts toward the workspace's limit, and must not be what breaks it.
        most = {"MOST_KB": str((sandbox.enforcement.limits.workspace_mb << 10) // 3)}
        packed = self._folder.tmp / _PACKED
        if not (noted.exit_code or (await sandbox.run(_PACK, env=most)).exit_code):
            with suppress(OSError):  # It only saves time.
                await asyncio.to_thread(self._keep, packed)
        with suppress(OSError):
            packed.unlink()

    async def _run(self, sandbox: Sandbox) -> None:
        process = await sandbox.start(f"set -e; {self._command}", env=UNATTENDED, merge_stderr=True)
        try:
            done = await process.finish()
        finally:
            await process.kill()
        if done.exit_code:
            said = done.stdout.strip()[-_SHOWN_CHARACTERS:] or "It printed nothing."
            raise SetupFailed(f"`sandbox.setup` exited with {done.exit_code}:\n{said}")

    def _keep(self, packed: Path) -> None:
        """Copies it, as the sandbox could still write the file, or have put a link in its place."""
        cache = self._result.parent
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(packed, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as source:
            status = os.fstat(source.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_KEPT_BYTES:
                return
            _evict(cache, MOST_KEPT_BYTES - status.st_size)
            with tempfile.NamedTemporaryFile(dir=cache) as draft:
                shutil.copyfileobj(source, draft, 1 << 20)
                draft.flush()
                os.fchmod(draft.fileno(), 0o644)  # The sandbox may be another account.
                os.link(draft.name, self._result)


def _evict(cache: Path, room: int) -> None:
    found = []
    for path in cache.iterdir():
        with suppress(OSError):
            found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
        if path.suffix == ".tar":
            room -= status.st_size
        if room < 0 if path.suffix == ".tar" else status.st_mtime < time.time() - _DRAFT_S:
            path.unlink(missing_ok=True)
