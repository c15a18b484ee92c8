"""Root gets cgroups and a spare account; anybody else gets a user namespace and rlimits."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.parts import ROOT

USER = "60599"


def showing(folders):
    """A private view in which Python and the checkout can be reached, should they lie in /root."""
    closed = {p for folder in folders for p in folder.parents if not p.stat().st_mode & 0o001}
    options = ["--dev-bind", "/", "/"]
    for parent in sorted(closed):
        options += ["--tmpfs", parent]
    for folder in sorted(folders):
        options += ["--dir", folder.parent, "--ro-bind", folder, folder]
    return ["bwrap", "--die-with-parent", *options]


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already ran as an ordinary user")
@pytest.mark.timeout(600)
def test_the_same_tests_pass_without_root(bubblewrap):
    files = [f"tests/sandbox/test_{n}.py" for n in ("workspace", "limits", "isolation", "confined")]
    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, int(USER), int(USER))
        done = subprocess.run(
            [
                *showing({Path(sys.base_prefix), Path(sys.prefix), ROOT}),
                *("setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"),
                *(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"),
                *(f"--basetemp={scratch}/tests", "-k", "not podman", *files),
            ],
            cwd=ROOT,
            env={
                "PATH": os.environ["PATH"],
                "HOME": scratch,
                "HYPOTHESIS_STORAGE_DIRECTORY": scratch,
            },
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
