"""Chooses a back end and opens sandboxes on it. There is no falling back to the host."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from greenroom.errors import ConfigError
from greenroom.sandbox.bubblewrap import Bubblewrap, python_toolchain
from greenroom.sandbox.container import Container
from greenroom.sandbox.errors import SandboxError, SandboxUnavailable
from greenroom.sandbox.limits import SandboxLimits
from greenroom.sandbox.plan import Backend, Bridge, Mount, Plan
from greenroom.sandbox.sandbox import Files, Sandbox
from greenroom.sandbox.work_folder import WorkFolder
from greenroom.sandbox.workspace import HOME

_VERSIONS = {
    "python": "python3 -c 'import platform; print(platform.python_version())'",
    "pytest": "python3 -c 'import pytest; print(pytest.__version__)'",
    "git": "git --version",
    "node": "node --version",
}


def chosen_backend() -> Backend:
    name = os.environ.get("GREENROOM_SANDBOX", "").strip().lower()
    if name in ("", "bubblewrap", "bwrap"):
        return Bubblewrap()
    if name in ("docker", "podman"):
        return Container(name)
    raise ConfigError(f"GREENROOM_SANDBOX is {name!r}. Set it to bubblewrap, docker or podman.")


def identity() -> str:
    """Names the programs that a sandbox has, which whatever is installed in one depends on."""
    backend = chosen_backend()
    if isinstance(backend, Container):
        return f"{backend.name} {backend.image}"
    return f"{backend.name} {python_toolchain().interpreter} {sys.version}"


async def open_sandbox(
    files: Files | None = None,
    *,
    limits: SandboxLimits | None = None,
    mounts: Iterable[Mount] = (),
    env: Mapping[str, str] | None = None,
    bridges: Iterable[Bridge] = (),
    folder: WorkFolder | None = None,
) -> Sandbox:
    """Starts a throwaway sandbox with `files` in /workspace. Close it, or use `async with`.

    With `folder`, the workspace is on disk and starts as what that holds. The caller removes it.
    """
    for name in files or ():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise SandboxError(f"{name!r} is not a file inside the workspace. Use a relative path.")
    limits = limits or SandboxLimits().configured()
    plan = Plan(limits, tuple(mounts), dict(env or {}), tuple(bridges), folder=folder)
    if folder:
        await folder.give_to(*plan.account())
    return await open_planned(plan, {**git_settings({}), **(files or {})})


def git_settings(host: Mapping[str, str]) -> Files:
    """Writes enough of a .gitconfig to commit. Of the host's settings only the author goes in."""
    name = json.dumps(host.get("user.name", "Agent"), ensure_ascii=False)
    email = json.dumps(host.get("user.email", "agent@sandbox.invalid"), ensure_ascii=False)
    settings = f"[safe]\ndirectory = *\n[gc]\nauto = 0\n[user]\nname = {name}\nemail = {email}\n"
    return {f"{HOME}/.gitconfig": settings}


async def open_planned(plan: Plan, files: Files) -> Sandbox:
    for mount in plan.mounts:
        try:
            mount.source.stat()
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            cause = "it does not exist" if missing else error.strerror
            raise SandboxError(f"Cannot mount {mount.source} in the sandbox: {cause}.") from None
    backend = chosen_backend()
    sandbox = Sandbox(backend.name, plan, await backend.launch(plan))
    try:
        await sandbox.place(files)
    except BaseException:
        await sandbox.aclose()
        raise
    return sandbox


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What a sandbox on this machine really has, found by starting one."""

    backend: str
    limits: dict[str, str]
    programs: dict[str, str | None]  # None for one that is missing


async def diagnose() -> Diagnosis:
    """Starts a sandbox and reports what it has, or raises `SandboxUnavailable`."""
    async with await open_sandbox() as sandbox:
        programs = {}
        for name, command in _VERSIONS.items():
            try:
                done = await sandbox.run(command, timeout_s=60)
            except OSError as error:
                raise SandboxUnavailable(
                    f"{sandbox.backend} starts, but runs no command ({error.strerror})."
                ) from None
            version = done.stdout.strip().removeprefix("git version ")
            programs[name] = version if done.exit_code == 0 else None
        return Diagnosis(sandbox.backend, sandbox.enforcement.report(), programs)
