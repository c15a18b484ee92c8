"""Version 1 control groups below our own, where we may make them. Usually that takes root."""

import asyncio
import errno
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from greenroom.sandbox.limits import SandboxLimits

_PREFIX = "greenroom-sandbox-"
_PERIOD_US = 100_000  # the kernel's default


class Cgroups:
    def __init__(self, limits: SandboxLimits) -> None:
        settings = {
            "memory": ("memory.limit_in_bytes", limits.memory_mb << 20),
            "pids": ("pids.max", limits.pids),
            "cpu": ("cpu.cfs_quota_us", limits.cpus * _PERIOD_US),
        }
        self.folders: dict[str, Path] = {}
        for controller, parent in _own_groups().items():
            folder = parent / f"{_PREFIX}{os.urandom(6).hex()}"
            name, value = settings[controller]
            try:
                folder.mkdir()
                (folder / name).write_text(str(value))
            except OSError:
                with suppress(OSError):
                    folder.rmdir()
                continue
            self.folders[controller] = folder
            if controller == "memory":
                with suppress(OSError):  # absent unless the kernel counts swap
                    (folder / "memory.memsw.limit_in_bytes").write_text(str(value))

    def entering(self) -> list[str]:
        """What to put before a command. A thread that moves itself takes no global lock."""
        script = (
            'while [ "$1" != -- ]; do echo 0 >"$1/tasks" || exit; shift; done; shift; exec "$@"'
        )
        folders = [str(folder) for folder in self.folders.values()]
        return ["/bin/sh", "-c", script, "sh", *folders, "--"] if folders else []

    async def remove(self) -> None:
        for folder in self.folders.values():
            for _ in range(500):
                try:
                    folder.rmdir()
                except OSError as error:
                    if error.errno == errno.EBUSY:  # its last processes are still dying
                        await asyncio.sleep(0.01)
                        continue
                break


@cache
def _own_groups() -> dict[str, Path]:
    groups = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in {"memory", "pids", "cpu"}.intersection(controllers.split(",")):
            folder = Path("/sys/fs/cgroup", controller, path.lstrip("/"))
            if os.access(folder / "tasks", os.W_OK):
                groups[controller] = folder
                _remove_abandoned(folder)
    return groups


def _remove_abandoned(parent: Path) -> None:
    """Removes the groups that a killed Greenroom left. The kernel keeps one that is in use."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - 600:
                folder.rmdir()
