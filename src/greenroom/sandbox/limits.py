"""What a sandbox may use, and how each limit is really enforced."""

import os
from dataclasses import dataclass, fields, replace

from greenroom.errors import ConfigError

VARIABLE = "GREENROOM_SANDBOX_LIMITS"


@dataclass(frozen=True, slots=True)
class SandboxLimits:
    memory_mb: int = 1024
    cpus: int = 2
    cpu_s: int = 600  # for each process
    pids: int = 256  # threads count too
    disk_mb: int = 256  # for each of the workspace, /tmp and /dev/shm
    output_mb: int = 16  # for each command
    workspace_mb: int = 10_240  # for the workspace and /tmp together, where they are on disk

    def configured(self) -> "SandboxLimits":
        """Applies the operator's changes, written as `memory_mb=2048,pids=512`."""
        names = [field.name for field in fields(self)]
        changes = {}
        for entry in filter(str.strip, os.environ.get(VARIABLE, "").split(",")):
            name, _, value = (part.strip() for part in entry.partition("="))
            if name not in names or not value.isdecimal() or not 0 < int(value[:10]) < 10**9:
                raise ConfigError(
                    f"{VARIABLE} cannot hold {entry.strip()!r}. Write NAME=NUMBER, with a whole "
                    f"number above 0 for any of {', '.join(names)}."
                )
            changes[name] = int(value)
        return replace(self, **changes)


def job_limits() -> SandboxLimits:
    """Returns limits with room for a harness CLI, or for a repository's build."""
    return SandboxLimits(memory_mb=2048, pids=512, cpu_s=3600, disk_mb=512).configured()


@dataclass(frozen=True, slots=True)
class Enforcement:
    """Says how each limit is really enforced in one sandbox."""

    limits: SandboxLimits
    cgroups: frozenset[str]  # the controllers that hold: memory, pids, cpu
    host_root: bool  # the kernel exempts root from the limit on processes
    own_disk: bool  # false when the workspace is the user's checkout
    on_disk: bool = False  # whether it is a `WorkFolder`

    @property
    def file_mb(self) -> int:
        return self.limits.workspace_mb if self.on_disk else self.limits.disk_mb

    @property
    def watched_memory_kb(self) -> int:
        return 0 if "memory" in self.cgroups else self.limits.memory_mb << 10

    def launcher(self) -> str:
        """Writes Bash that limits itself and becomes the command in $1. A lower limit stays."""
        limits = self.limits
        settings = ["-c 0", f"-t {limits.cpu_s + 2}", f"-St {limits.cpu_s}"]
        if self.own_disk:
            settings.append(f"-f {self.file_mb << 10}")
        if "memory" not in self.cgroups:
            settings.append(f"-d {limits.memory_mb << 10}")  # -v would crash Node
        if "pids" not in self.cgroups:
            settings.append(f"-u {limits.pids}")
        steps = "".join(f"ulimit {setting}; " for setting in settings)
        first_to_go = "echo 1000 >/proc/self/oom_score_adj"  # before the supervisor
        return f'{{ {steps}{first_to_go}; }} 2>/dev/null; exec bash -c "$1"'

    def report(self) -> dict[str, str]:
        limits, cgroups = self.limits, self.cgroups
        memory = "cgroup" if "memory" in cgroups else "rlimit for each process; the total is polled"
        cores = f"{limits.cpus} cores (cgroup)" if "cpu" in cgroups else "cores not limited"
        processes = f"{limits.pids} ({'cgroup' if 'pids' in cgroups else 'rlimit'})"
        if "pids" not in cgroups and self.host_root:
            processes = "not limited (no cgroup, and root is exempt from the rlimit)"
        places = "the workspace, /tmp and /dev/shm" if self.own_disk else "/tmp and /dev/shm"
        return {
            "memory": f"{limits.memory_mb} MiB ({memory})",
            "cpu": f"{limits.cpu_s} s for each process (rlimit); {cores}",
            "processes": processes,
            "disk": f"{limits.disk_mb} MiB for each of {places} (tmpfs)",
            "workspace": f"{limits.workspace_mb} MiB on disk, for a job or a repository (polled)",
            "output": f"{limits.output_mb} MiB for each command",
        }
