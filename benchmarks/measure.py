"""What the benchmarks share: an empty home, the cost of a command, and a line for each ratio."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    cpu_s: float
    wall_s: float


@contextmanager
def clean_folder():
    """A temporary folder, with the environment cleared and a home inside it."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        home.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        os.environ.clear()
        path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        os.environ.update(HOME=str(home), PATH=path, LANG="C.UTF-8")
        try:
            yield Path(folder)
        finally:
            os.environ.clear()
            os.environ.update(before)


def cost_of(*argv, cwd=None):
    """Of one process, and of the children that it waited for."""
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        assert process.returncode == 0, output.read().decode()
    return Cost(usage.ru_utime + usage.ru_stime, wall_s)


def least(*jobs, rounds=9):
    """The lowest figure of each job. They take turns, so that a busy machine slows them alike."""
    figures = [[job() for job in jobs] for _ in range(rounds)]
    return [min(column) for column in zip(*figures, strict=True)]


def report(what, figure, target, unit="x", detail=""):
    verdict = "ok" if figure <= target else "OVER"
    print(f"{what}: {figure:.2f}{unit} (at most {target:g}{unit}: {verdict})  {detail}".rstrip())
