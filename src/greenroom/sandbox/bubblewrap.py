"""The default back end: Linux namespaces over the host's own system folders."""

import errno
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from greenroom.sandbox import node
from greenroom.sandbox.cgroups import Cgroups
from greenroom.sandbox.channel import Channel
from greenroom.sandbox.errors import SandboxEnded, SandboxUnavailable
from greenroom.sandbox.plan import SYSTEM_PATH, Backend, Launched, Mount, Plan
from greenroom.sandbox.workspace import HOME

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SYSTEM_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache")
_NOT_SYSTEM = ("/usr/src", "/usr/local/src", "/usr/local/etc")  # where people keep their own files
_NODE = Path("/opt/greenroom/node")
USE_A_CONTAINER = "set GREENROOM_SANDBOX to docker or podman and run `greenroom sandbox install`"

_PACKAGED = "/usr/bin/bwrap"  # the only path that Ubuntu's profile covers
_TOO_OLD = """\
It needs version 0.7 or later, as Ubuntu 24.04 and Debian 12 have. On an older system, such as \
Ubuntu 22.04, put conda-forge's build first on PATH:
  micromamba create --yes --prefix ~/.local/bubblewrap --channel conda-forge bubblewrap
  export PATH=~/.local/bubblewrap/bin:$PATH"""
_APPARMOR = "On Ubuntu 24.04 and later, AppArmor blocks it until a profile allows it."
_UBUNTUS_PROFILE = """\
Load Ubuntu's own:
  sudo apt install apparmor-profiles
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
From 25.04 that file is already in place, and only the last command is needed."""
_NO_NAMESPACES = """\
This system lets you make no user namespace. Allow them with the setting that it has:
  sudo sysctl -w user.max_user_namespaces=15000
  sudo sysctl -w kernel.unprivileged_userns_clone=1
Inside a container, it is the container's own security options that forbid them."""
_ROOT = "Root may not change to another account here, so run Greenroom as an ordinary user."
VENV = Path("/opt/greenroom/python")
_PACKAGES = ("pip", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
_PYTEST_SCRIPT = f"""\
#!{VENV}/bin/python3
import sys, pytest
sys.exit(pytest.main())
"""


class Bubblewrap(Backend):
    name = "bubblewrap"

    async def launch(self, plan: Plan) -> Launched:
        command = [_executable()]
        user, group = plan.account() if os.geteuid() == 0 else (os.geteuid(), os.getegid())
        # Root can become a user that owns nothing on the host, which beats only looking like one.
        become = (user, group) if os.geteuid() == 0 and user else None
        command += [f"--unshare-{space}" for space in ("ipc", "pid", "net", "uts", "cgroup-try")]
        command += ["--hostname", "sandbox", "--as-pid-1", "--new-session", "--die-with-parent"]
        command += ["--cap-drop", "ALL"]
        if become:
            for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_CHOWN"):
                command += ["--cap-add", capability]
        inside = become or (user or 1000, group or 1000)
        if not become:
            command += ["--unshare-user", "--uid", str(inside[0]), "--gid", str(inside[1])]

        toolchain = python_toolchain()
        with ExitStack() as stack:
            pipes = {
                path: stack.enter_context(_holding(text)).fileno()
                for path, text in {**toolchain.files, **_identity(*inside)}.items()
            }
            command += _file_system(plan, pipes)
            cgroups = Cgroups(plan.limits)
            try:
                channel = await Channel.open(
                    [*cgroups.entering(), *command, "--", str(toolchain.interpreter)],
                    same_python=True,
                    env={},
                    clean_up=lambda _: cgroups.remove(),
                    ports=plan.ports,
                    become=become,
                    owned=plan.scratch,
                    pass_fds=list(pipes.values()),
                )
            except OSError as error:
                raise SandboxUnavailable(explain(command[0], error)) from None
        path = f"{VENV}/bin:{_NODE}/bin:{SYSTEM_PATH}"
        return Launched(channel, frozenset(cgroups.folders), host_root=user == 0, path=path)

    async def install(self) -> str:
        _executable()
        return await node.install()


def _executable() -> str:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            "There is no sandbox: bubblewrap needs Linux. Install Docker or Podman, set "
            "GREENROOM_SANDBOX to docker or podman, and run `greenroom sandbox install`."
        )
    if not (path := shutil.which("bwrap")):
        raise SandboxUnavailable(
            "There is no sandbox. Install bubblewrap (`apt install bubblewrap` or "
            f"`dnf install bubblewrap`), or {USE_A_CONTAINER}."
        )
    return path


def _file_system(plan: Plan, files: dict[Path, int]) -> list[str]:
    toolchain = python_toolchain()
    options = ["--proc", "/proc", "--dev", "/dev"]
    for path in (*_SYSTEM, *_SYSTEM_SETTINGS):
        if path in _SYSTEM and os.path.islink(path):
            options += ["--symlink", os.readlink(path), path]
        else:
            options += [*_parents(Path(path)), "--ro-bind-try", path, path]
    for path in _NOT_SYSTEM:
        if os.path.isdir(path) and (not os.access(path, os.R_OK) or os.listdir(path)):
            options += _hiding(path)
    for path in plan.scratch:
        options += ["--size", str(plan.limits.disk_mb << 20), "--tmpfs", path]
    for link, target in toolchain.links.items():
        options += [*_parents(link), "--symlink", str(target), str(link)]
    for file, pipe in files.items():
        options += [*_parents(file), "--perms", "0755", "--file", str(pipe), str(file)]
    options += _binding(toolchain.mounts)
    for folder in toolchain.hidden:
        options += _hiding(str(folder))
    if os.path.isdir(node.folder()):
        options += _binding([Mount(node.folder(), _NODE)])
    # Both are tmpfs of no set size.
    return [*options, *_binding(plan.all_mounts), "--remount-ro", "/dev", "--remount-ro", "/"]


def _binding(mounts: Iterable[Mount]) -> list[str]:
    options = []
    for mount in mounts:
        target = mount.target or mount.source
        option = "--bind" if mount.writable else "--ro-bind"
        options += [*_parents(target), option, str(mount.source), str(target)]
    return options


def _parents(path: Path) -> list[str]:
    """Returns the options that make a path's parent folders.

    Left to itself, bubblewrap makes them private to whoever starts it.
    """
    return ["--dir", str(path.parent)]


def _hiding(folder: str) -> list[str]:
    return ["--tmpfs", folder, "--remount-ro", folder]


def _identity(user: int, group: int) -> dict[Path, str]:
    return {
        Path("/etc/passwd"): f"agent:x:{user}:{group}::{HOME}:/bin/bash\n",
        Path("/etc/group"): f"agent:x:{group}:\n",
        Path("/etc/hosts"): "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }


def _holding(text: str) -> BinaryIO:
    source, sink = os.pipe()
    with open(sink, "w", encoding="utf-8") as file:
        file.write(text)
    return open(source, "rb")


def explain(executable: str, error: OSError) -> str:
    """Turns what bubblewrap says when it cannot start into a message with the fix."""
    said = error.cause if isinstance(error, SandboxEnded) else error.strerror or ""
    if "Unknown option" in said:
        fix = _TOO_OLD
    elif re.search("RTM_NEWADDR|setting up [ug]id map", said):  # a namespace, with no rights in it
        fix = f"{_APPARMOR} {_profile_for(os.path.realpath(executable))}"
    elif re.search("(?i)creat(e|ing) (a )?new namespace", said):
        fix = _NO_NAMESPACES
    elif error.errno == errno.EPERM and os.geteuid() == 0:
        fix = _ROOT
    else:
        fix = "It needs version 0.7 or later, and the right to make user namespaces."
    return f"bubblewrap cannot start ({said}).\n{fix}\nOr {USE_A_CONTAINER}."


def _profile_for(executable: str) -> str:
    if executable == _PACKAGED:
        return _UBUNTUS_PROFILE
    rule = f'profile greenroom-bwrap "{executable}" flags=(unconfined) {{ userns, }}'
    return (
        f"Ubuntu's own covers only {_PACKAGED}, so add one for this build:\n"
        f"  printf '%s\\n' 'abi <abi/4.0>,' {shlex.quote(rule)} "
        "| sudo tee /etc/apparmor.d/greenroom-bwrap\n"
        "  sudo apparmor_parser -r /etc/apparmor.d/greenroom-bwrap"
    )


@dataclass(frozen=True, slots=True)
class Toolchain:
    """The Python that runs Greenroom, with pip, pytest and none of its other packages."""

    interpreter: Path
    mounts: list[Mount]
    hidden: list[Path]
    links: dict[Path, Path]
    files: dict[Path, str]


@cache
def python_toolchain() -> Toolchain:
    """The interpreter stays at its own path, which it may have compiled in; pytest gets a venv."""
    interpreter = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(os.__file__).resolve().parent
    mounts, hidden = [], []
    if not interpreter.is_relative_to("/usr"):
        if (Path(sys.base_prefix) / "conda-meta").is_dir():
            mounts = [Mount(interpreter), Mount(library.parent)]  # it links to its neighbours
        else:
            shared = library.parent / (sysconfig.get_config_var("INSTSONAME") or "none")
            mounts = [Mount(path) for path in (interpreter, library, shared) if path.exists()]
    if (library / "site-packages").is_dir():
        hidden.append(library / "site-packages")
    for name in _PACKAGES:
        if (spec := find_spec(name)) and spec.origin:
            origin = Path(spec.origin)
            source = origin.parent if spec.submodule_search_locations else origin
            target = VENV / "lib" / library.name / "site-packages" / source.name
            mounts.append(Mount(source, target))
            if name == "pluggy":  # pytest's header shows its version, which is in its metadata
                found = source.parent.glob("pluggy-*.dist-info")
                mounts += [Mount(folder, target.parent / folder.name) for folder in found]
    return Toolchain(
        interpreter,
        mounts,
        hidden,
        links={VENV / "bin" / name: interpreter for name in ("python", "python3")},
        files={
            VENV
            / "pyvenv.cfg": f"home = {interpreter.parent}\ninclude-system-site-packages = false\n",
            VENV / "bin" / "pytest": _PYTEST_SCRIPT,
        },
    )
