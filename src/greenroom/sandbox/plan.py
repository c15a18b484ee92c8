"""What a sandbox is to hold, and what a back end must do to start one."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from greenroom.sandbox.bridging import Handler
from greenroom.sandbox.channel import Channel
from greenroom.sandbox.limits import SandboxLimits
from greenroom.sandbox.work_folder import WorkFolder
from greenroom.sandbox.workspace import WORKSPACE

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True, slots=True)
class Mount:
    source: Path
    target: Path | None = None  # by default the same path as on the host
    writable: bool = False


@dataclass(frozen=True, slots=True)
class Bridge:
    """Connections to 127.0.0.1:`port` inside reach a socket, which is not mounted, or a handler."""

    target: Path | Handler
    port: int


@dataclass(frozen=True, slots=True)
class Plan:
    limits: SandboxLimits
    mounts: tuple[Mount, ...] = ()  # later ones go on top
    env: dict[str, str] = field(default_factory=dict)
    bridges: tuple[Bridge, ...] = ()
    checkout: Path | None = None  # a mounted folder as the workspace, in place of an empty one
    folder: WorkFolder | None = None  # holds the workspace and /tmp, in place of memory
    # From a range that systems leave unused; drawn anew, as processes are counted by user.
    spare_account: int = field(default_factory=lambda: 60600 + int.from_bytes(os.urandom(2)) % 500)

    @property
    def root(self) -> Path:
        return self.checkout or WORKSPACE

    @property
    def scratch(self) -> list[str]:
        """The folders that are empty, writable and of limited size."""
        if self.folder:
            return ["/dev/shm"]
        return ["/tmp", "/dev/shm", *([] if self.checkout else [str(WORKSPACE)])]

    @property
    def all_mounts(self) -> tuple[Mount, ...]:
        if not (folder := self.folder):
            return self.mounts
        own = Mount(folder.tmp, Path("/tmp"), True), Mount(folder.workspace, WORKSPACE, True)
        return (*own, *self.mounts)

    @property
    def ports(self) -> list[int]:
        return [bridge.port for bridge in self.bridges]

    def account(self) -> tuple[int, int]:
        """The user and group to run as, for a back end that may choose."""
        if (self.checkout or self.folder) and os.geteuid() != 0:
            return os.geteuid(), os.getegid()
        if self.checkout:
            status = self.checkout.stat()
            return status.st_uid, status.st_gid
        return self.spare_account, self.spare_account


@dataclass(frozen=True, slots=True)
class Launched:
    channel: Channel
    cgroups: frozenset[str]
    host_root: bool
    path: str  # PATH inside


class Backend(ABC):
    name: str

    @abstractmethod
    async def launch(self, plan: Plan) -> Launched:
        """Starts the supervisor. Raises `SandboxUnavailable`, saying what to do."""

    @abstractmethod
    async def install(self) -> str:
        """Adds what `greenroom sandbox install` promises, and says what it did."""
