"""A checkpoint of 20,000 files against `git status`, and what the first one costs the model."""

import asyncio
import os
import resource
import shutil
import subprocess
import time
from functools import partial
from itertools import count

from benchmarks.measure import clean_folder, cost_of, least, report
from greenroom.folders import state_dir
from greenroom.sandbox.checkpoints.recording import CheckpointRecorder
from greenroom.sandbox.checkpoints.store import CheckpointStore
from tests.support.command import until
from tests.support.model_server import ModelServer, say
from tests.support.sessions import Person, opened

FILES = 20_000


def project(root):
    """A committed tree of 1,000 folders, a tenth of them with something that git ignores."""
    for number in range(FILES):
        folder = root / f"package{number // 500}" / f"part{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module{number}.py").write_text(f"value = {number}\n" * 100)
        if number % 200 == 0:
            (folder / "__pycache__").mkdir()
            (folder / "__pycache__" / "module.pyc").write_bytes(b"\0")
    (root / ".gitignore").write_text("__pycache__/\n")
    for command in ("init -q", "add -A", "-c gc.auto=0 commit -qm start"):
        subprocess.run(["git", *command.split()], cwd=root, check=True)
    time.sleep(2)  # Git looks harder at files that are as young as its index.
    subprocess.run(["git", "status", "-s"], cwd=root, check=True)
    return root


def cpu_s():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def one_change(root, folder):
    recorder, edits = CheckpointRecorder(CheckpointStore(root, folder)), count()

    def checkpoint(clock):
        (root / "package0" / "part0" / "module0.py").write_text(f"value = {next(edits)}\n")
        started = clock()
        runner.run(recorder.record())
        return clock() - started

    def status(figure):
        return getattr(cost_of("git", "status", cwd=root), figure)

    with asyncio.Runner() as runner:
        print(f"The first checkpoint of {FILES:,} files: {checkpoint(time.monotonic):.1f} s")
        for what, clock, figure in (("time", time.monotonic, "wall_s"), ("CPU", cpu_s, "cpu_s")):
            ours, gits = least(partial(checkpoint, clock), partial(status, figure), rounds=15)
            detail = f"{ours * 1000:.0f} ms against {gits * 1000:.0f} ms"
            report(
                f"A checkpoint with one change, {what} against git status",
                ours / gits,
                3,
                detail=detail,
            )


def first_call(root):
    """From a prompt to its request's arrival, in a session that records at once and in one not."""

    async def delay_s(user):
        shutil.rmtree(state_dir(), ignore_errors=True)
        async with opened(root, user) as session:
            started = time.monotonic()
            await session.run("go")
            await until(lambda: (state_dir() / "checkpoints").exists() == bool(user))
            return arrivals.pop() - started

    with ModelServer() as server:
        arrivals = []
        os.environ.update(server.env())
        server.respond(lambda seen: arrivals.append(time.monotonic()) or say("ok"))
        jobs = (lambda user=user: asyncio.run(delay_s(user)) for user in (Person(), None))
        recording, plain = least(*jobs, rounds=15)
    detail = f"{recording * 1000:.1f} ms against {plain * 1000:.1f} ms"
    report(
        "Wait for the first model call, beside the first checkpoint",
        recording / plain,
        1.25,
        detail=detail,
    )


def main():
    with clean_folder() as folder:
        root = project(folder / "project")
        one_change(root, folder / "store")
        first_call(root)


if __name__ == "__main__":
    main()
