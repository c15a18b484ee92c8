"""Fetches a CLI from its maker's package, with the machine's own client and index."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from greenroom.errors import GreenroomError
from greenroom.folders import data_dir
from greenroom.runtime.harness.cli import INSTALLED, Cli
from greenroom.sandbox import node
from greenroom.sandbox.backends import open_sandbox
from greenroom.sandbox.limits import job_limits
from greenroom.sandbox.local import LocalWorkspace
from greenroom.sandbox.plan import Mount

_DESCRIBE = "import platform as p; print('.'.join(p.python_version_tuple()[:2]), p.machine())"


def folder(cli: Cli) -> Path:
    return data_dir() / "harnesses" / f"{cli.id}-{cli.version}"


def missing(cli: Cli) -> str | None:
    """What to say when it is not installed."""
    if folder(cli).is_dir():
        return None
    return f"{cli.id} {cli.version} is not installed. Run `greenroom harness install {cli.id}`."


async def install(cli: Cli, *, again: bool = False) -> str:
    """Installs a CLI without its install scripts, and keeps it only if it starts in a sandbox."""
    target = folder(cli)
    if target.is_dir() and not again:
        return f"{cli.id} {cli.version} is already there."
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            fetched = Path(scratch) / "cli"
            await _fetch(cli, fetched)
            await _try_out(cli, fetched)
            if target.is_dir():
                target.rename(Path(scratch) / "old")
            fetched.rename(target)
    except OSError as error:
        raise GreenroomError(f"Cannot install {cli.id} in {target}: {error.strerror}.") from None
    return f"Installed {cli.id} {cli.version} in {target}."


async def _fetch(cli: Cli, into: Path) -> None:
    into.mkdir()
    # Where Node came with `greenroom sandbox install`, so did npm.
    path = os.pathsep.join(
        [os.environ.get("PATH", ""), str(Path(sys.executable).parent), f"{node.folder()}/bin"]
    )
    words = _npm(cli, into, path) if cli.registry == "npm" else await _pip(cli, into, path)
    readable = shlex.join(["chmod", "-R", "a+rX", str(into)])  # a job is another user
    async with LocalWorkspace(into) as host:
        command = f"{shlex.join(words)} && {readable}"
        done = await host.run(command, env={"PATH": path}, merge_stderr=True)
    if done.exit_code:
        raise GreenroomError(
            f"Cannot fetch {cli.package} {cli.version}. Check the network and the package index "
            f"that {Path(words[0]).name} is set to use. It said:\n{done.stdout.strip()[-2000:]}"
        )


def _npm(cli: Cli, into: Path, path: str) -> list[str]:
    if not shutil.which("npm", path=path):
        raise GreenroomError(
            f"{cli.id} comes from npm. Install Node, or run `greenroom sandbox install`."
        )
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--include=optional"]
    options += ["--os=linux", "--libc=glibc", f"--prefix={into}"]
    return ["npm", "install", *options, f"{cli.package}@{cli.version}"]


async def _pip(cli: Cli, into: Path, path: str) -> list[str]:
    """Wheels for the sandbox's Python, which in a container is not ours."""
    async with await open_sandbox() as sandbox:
        done = await sandbox.run(f'{cli.python} -c "{_DESCRIBE}"')
    if done.exit_code:
        raise GreenroomError(f"Cannot install {cli.id}: {done.stderr.strip()}")
    python, machine = done.stdout.split()
    options = [f"--target={into}", f"--python-version={python}", "--only-binary=:all:"]
    options.append(f"{cli.package}=={cli.version}")
    if shutil.which("uv", path=path):
        options += [f"--python-platform={machine}-manylinux_2_28", f"--python={sys.executable}"]
        return ["uv", "pip", "install", "--compile-bytecode", *options]
    options += [f"--platform=manylinux{tag}_{machine}" for tag in ("_2_28", "_2_17", "2014")]
    return [sys.executable, "-m", "pip", "install", *options]


async def _try_out(cli: Cli, fetched: Path) -> None:
    mounts = [Mount(fetched, INSTALLED / cli.id)]
    async with await open_sandbox(limits=job_limits(), mounts=mounts) as sandbox:
        done = await sandbox.run(f"{cli.program} --version", timeout_s=120, merge_stderr=True)
    if done.exit_code:
        raise GreenroomError(
            f"{cli.id} was fetched, but does not start in the sandbox:\n{done.stdout[-2000:]}"
        )
