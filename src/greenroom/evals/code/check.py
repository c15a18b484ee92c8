"""Runs a case's `check`, and reads the test runner's own report of it."""

import os
import re
import time
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

from greenroom.evals.results import CheckRun, Counts, FileCounts
from greenroom.sandbox.errors import SandboxError
from greenroom.sandbox.sandbox import File, Sandbox

TAIL_CHARACTERS = 4000

_FOLDER = Path("/tmp/check")
_REPORT_BYTES = 1 << 20
# The runner and its process. When it ends, also how many tests ran, failed and were skipped.
_LINE = re.compile(r"^(unittest|pytest|node) (\d+)(?: (\d{1,9}) (\d{1,9}) (\d{1,9}))?$", re.M)
_FILE_LINE = re.compile(r"^file (\d{1,9}) (\d{1,9}) (.+)$", re.M)
_NODE_REPORTERS = ("spec", _FOLDER / "node.mjs")


async def run_check(
    sandbox: Sandbox, command: str, timeout_s: float, passed_over: Iterable[str] = ()
) -> CheckRun:
    """Runs a case's check in the sandbox, and counts its tests.

    Python's runners look for no test in the files and folders that are `passed_over`.
    """
    listed = os.fsencode("\0".join(str(sandbox.root / path) for path in passed_over))
    await sandbox.place({**_reporters(), f"{_FOLDER}/passed-over": File(listed)})
    reporters = (f"--test-reporter={r} --test-reporter-destination=stdout" for r in _NODE_REPORTERS)
    env = {
        "PATH": f"{_FOLDER}/bin:{sandbox.path}",
        "PYTHONPATH": str(_FOLDER),
        "NODE_OPTIONS": " ".join([f"--require={_FOLDER}/exits.cjs", *reporters]),
    }
    started = time.monotonic()
    try:
        done = await sandbox.run(command, env=env, merge_stderr=True, timeout_s=timeout_s)
        duration_s = time.monotonic() - started
        (report,) = await sandbox.read_each([_FOLDER / "report"], _REPORT_BYTES)
    except OSError as error:
        raise SandboxError(f"The check could not run: {error.strerror}.") from None
    text = "" if isinstance(report, OSError) else report.decode(errors="replace")
    return CheckRun(
        exit_code=done.exit_code,
        timed_out=done.timed_out,
        tail=done.stdout[-TAIL_CHARACTERS:],
        duration_s=round(duration_s, 4),
        counts=_counts(text.replace(f" {sandbox.root}/", " ")),
    )


def _counts(report: str) -> Counts | None:
    """Adds up the counts of all the test runs that the check started."""
    if not (lines := _LINE.findall(report)):
        return None
    finished = {(runner, process): bool(ran) for runner, process, ran, _, _ in lines}
    ran, failed, skipped = (sum(int(line[at] or 0) for line in lines) for at in (2, 3, 4))
    by_file: dict[str, FileCounts] = {}
    for tests, marked, path in _FILE_LINE.findall(report):
        counts = by_file.setdefault(path, FileCounts())
        counts.ran += int(tests)
        counts.marked += int(marked)
    return Counts(
        runner=" and ".join(dict.fromkeys(runner for runner, _ in finished)),
        finished=all(finished.values()),
        ran=ran,
        failed=failed,
        skipped=skipped,
        files=by_file,
    )


@cache
def _reporters() -> dict[str, File]:
    source = files("greenroom.evals.code.reporters")
    shim = File((source / "shim.sh").read_bytes(), executable=True)
    return {
        **{f"{_FOLDER}/bin/{name}": shim for name in ("python", "python3", "pytest", "node")},
        **{
            f"{_FOLDER}/{name}": File((source / name).read_bytes())
            for name in ("sitecustomize.py", "node.mjs", "exits.cjs")
        },
    }
