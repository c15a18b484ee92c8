"""The back end for Docker and Podman."""

import asyncio
import os
import shlex
import shutil
from importlib.resources import files
from pathlib import Path

from greenroom.sandbox.channel import Channel
from greenroom.sandbox.errors import SandboxError, SandboxUnavailable
from greenroom.sandbox.guest import wire
from greenroom.sandbox.limits import SandboxLimits
from greenroom.sandbox.local import LocalWorkspace
from greenroom.sandbox.plan import SYSTEM_PATH, Backend, Launched, Plan
from greenroom.sandbox.process import Completed

_IMAGE = "harness-base"
_START_S = 120


class Container(Backend):
    def __init__(self, engine: str) -> None:
        self.name = engine
        self.image = os.environ.get("GREENROOM_SANDBOX_IMAGE") or _IMAGE

    async def launch(self, plan: Plan) -> Launched:
        self._require_engine()
        limits = plan.limits
        memory = f"{limits.memory_mb}m"
        quotas = [f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={limits.pids}"]
        cores = f"--cpus={min(limits.cpus, os.cpu_count() or 1)}"
        # A rootless engine refuses to start with a controller that it was not given.
        for flags in ([*quotas, cores], quotas, []):
            try:
                async with asyncio.timeout(_START_S):
                    channel = await self._open(plan, flags)
            except OSError as error:
                cause = error.strerror or f"no answer in {_START_S} s"
                if any(word in cause.lower() for word in ("cgroup", "controller", "nanocpus")):
                    continue
                break
            try:
                cgroups = await _controllers_in_force(channel, limits)
            except BaseException:
                await channel.aclose()
                raise
            return Launched(channel, cgroups, plan.account()[0] == 0, SYSTEM_PATH)
        raise SandboxUnavailable(
            f"{self.name} cannot start the image {self.image} ({cause}). Check that {self.name} "
            "is running, and build the image with `greenroom sandbox install`."
        )

    async def install(self) -> str:
        self._require_engine()
        if (await self._engine("image", "inspect", self.image)).exit_code == 0:
            return f"The image {self.image} is already there. Remove it to build it again."
        recipe = files("greenroom.sandbox").joinpath("Containerfile").read_bytes()
        built = await self._engine("build", "--tag", self.image, "-", stdin=recipe)
        if built.exit_code:
            raise SandboxError(f"{self.name} could not build {self.image}:\n{built.stdout[-2000:]}")
        return f"Built the image {self.image}."

    def _require_engine(self) -> None:
        if not shutil.which(self.name):
            raise SandboxUnavailable(
                f"There is no sandbox: GREENROOM_SANDBOX is {self.name}, which is not on PATH. "
                f"Install {self.name} and run `greenroom sandbox install`."
            )

    async def _engine(
        self, *arguments: str, stdin: bytes | None = None, timeout_s: float | None = None
    ) -> Completed:
        # Never closed, as that would kill the helpers that the engine means to leave running.
        return await LocalWorkspace(Path("/")).run(
            shlex.join([self.name, *arguments]), stdin=stdin, merge_stderr=True, timeout_s=timeout_s
        )

    async def _open(self, plan: Plan, quotas: list[str]) -> Channel:
        name = f"greenroom-{os.urandom(6).hex()}"

        async def clean_up(ended_well: bool) -> None:
            if not ended_well:
                await self._engine("rm", "--force", name, timeout_s=30)

        return await Channel.open(
            [*self.command(plan, name, quotas), "-i", f"PATH={SYSTEM_PATH}", "python3"],
            same_python=False,
            env=os.environ,  # for the engine's client; none of it goes in
            clean_up=clean_up,
            ports=plan.ports,
        )

    def command(self, plan: Plan, name: str, quotas: list[str]) -> list[str]:
        user, group = plan.account()
        options = [
            *("--rm", "--interactive", "--pull=never", "--log-driver=none", f"--name={name}"),
            *("--network=none", "--read-only", "--cap-drop=ALL", "--init=false"),
            *("--security-opt=no-new-privileges", f"--user={user}:{group}", "--workdir=/"),
            *("--hostname=sandbox", "--entrypoint=env", *quotas),
        ]
        if self.name == "podman":
            options += ["--read-only-tmpfs=false", "--http-proxy=false"]
            options += (
                ["--userns=keep-id"] if (plan.checkout or plan.folder) and os.geteuid() else []
            )
        for folder in plan.scratch:
            options.append(f"--tmpfs={folder}:rw,exec,mode=1777,size={plan.limits.disk_mb}m")
        mounts = {mount.target or mount.source: mount for mount in plan.all_mounts}
        for target, mount in mounts.items():
            parts = ["type=bind", f"source={mount.source}", f"target={target}"]
            parts += [] if mount.writable else ["readonly"]
            # The engines read this as a row of CSV.
            options.append("--mount=" + ",".join('"' + p.replace('"', '""') + '"' for p in parts))
        return [self.name, "run", *options, self.image]


async def _controllers_in_force(channel: Channel, limits: SandboxLimits) -> frozenset[str]:
    """Asks a container which of its limits are in force, as an engine may ignore one."""
    expected = {
        "memory": (("memory.max", "memory/memory.limit_in_bytes"), limits.memory_mb << 20),
        "pids": (("pids.max", "pids/pids.max"), limits.pids),
        "cpu": (("cpu.max", "cpu/cpu.cfs_quota_us"), limits.cpus * 100_000),
    }
    found = set()
    for controller, (names, most) in expected.items():
        fields = await channel.ask(wire.READ, 100, 0, *(f"/sys/fs/cgroup/{n}" for n in names))
        values = [word for content in fields[1::2] for word in content.split()[:1]]
        if any(value.isdigit() and int(value) <= most for value in values):
            found.add(controller)
    return frozenset(found)
