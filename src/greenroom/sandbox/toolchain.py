"""The Python that runs Greenroom, with pytest and none of its other packages, for bubblewrap."""

import os
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from greenroom.sandbox.plan import Mount

VENV = Path("/opt/greenroom/python")
_PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
_PYTEST_SCRIPT = f"""\
#!{VENV}/bin/python3
import sys, pytest
sys.exit(pytest.console_main())
"""


@dataclass(frozen=True, slots=True)
class Toolchain:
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
    for name in _PYTEST:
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
