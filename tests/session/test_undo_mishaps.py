"""Undo beside the user's git commands, on a full disk, and in a process that is killed."""

import errno
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from greenroom.errors import GreenroomError
from greenroom.local import checkpoints
from greenroom.local.rewinding import Rewinder
from greenroom.sandbox.checkpoints import recording, restoring, store
from tests.support.rewinding import (
    BYPASS,
    bash,
    names,
    no_step_is_slow,  # noqa: F401
    rewinder,
    write,
)
from tests.support.sessions import opened, run

pytestmark = pytest.mark.usefixtures("much_git")

POEM = "".join(f"line {number}\n" for number in range(1, 10))
KILLED_AT_THE_THIRD_FILE = """
import asyncio, os, pathlib, signal
from greenroom.local.rewinding import Rewinder
from greenroom.local.opening import open_session
from greenroom.local.options import SessionOptions
from greenroom.sandbox.checkpoints import restoring

def put(inside, name, *rest, put=restoring._put):
    os.kill(os.getpid(), signal.SIGKILL) if name == "c" else put(inside, name, *rest)

async def main():
    async def decide(conflicts):
        return [conflict.path for conflict in conflicts]
    session = await open_session(SessionOptions(root=pathlib.Path.cwd(), resume="latest"), print)
    await Rewinder(session, decide).undo()

restoring._put = put
asyncio.run(main())
"""


@pytest.fixture
async def edited(repo, model):
    """The agent has changed a, b and c, and then the user has changed a."""
    for name in "abc":
        repo.write(name, "old\n")
    model.script(bash("echo new | tee a b c"), "done")
    await run(repo.path, **BYPASS)
    repo.write("a", "mine\n")
    return lambda: [repo.read(name).strip() for name in "abc"]


@pytest.mark.parametrize("finish", [False, True])
async def test_an_undo_that_is_killed_can_be_finished_and_undone(repo, edited, finish):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_FILE], cwd=repo.path)
    assert (killed.returncode, edited()) == (-signal.SIGKILL, ["old", "old", "new"])
    async with opened(repo.path, resume="latest") as session:
        if finish:
            await rewinder(session).undo()
            assert edited() == ["old"] * 3
            await rewinder(session).redo()
        await rewinder(session, force=["a", "b"]).redo()
        assert edited() == ["mine", "new", "new"]
        with pytest.raises(GreenroomError, match="Nothing to redo"):
            await rewinder(session).redo()


async def test_an_undo_that_fills_the_disk_says_what_it_did_and_can_be_undone(
    repo, edited, monkeypatch
):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def put_the_last(*arguments, put=restoring._put):
        put(*arguments)
        disk.setattr(restoring, "_put", no_room)
        disk.setattr(recording, "write_whole", no_room)

    async with opened(repo.path, resume="latest") as session:
        with monkeypatch.context() as disk:
            disk.setattr(restoring, "_put", put_the_last)
            done = (await rewinder(session, force=["a"]).undo()).files
        assert (done.written, list(done.failed)) == (["a"], ["b", "c"])
        await rewinder(session, force=["a"]).redo()
    assert edited() == ["mine", "new", "new"]


async def test_no_file_is_touched_if_the_way_back_cannot_be_logged(repo, edited):
    async with opened(repo.path, resume="latest") as session:

        async def decide(conflicts):
            session.host.store.path().unlink()
            session.host.store.path().mkdir()
            return ["a"]

        with pytest.raises(GreenroomError, match="not being saved"):
            await Rewinder(session, decide).undo()
    assert edited() == ["mine", "new", "new"]


@pytest.mark.parametrize(
    ("agents", "users", "left_commit"),
    [
        ("", "git merge -q theirs", False),
        ("", "git commit -qam x; git merge -q --no-edit theirs", True),
        ("git commit -qam x", "git merge -q --no-edit theirs", True),
        ("git commit -qam x", "git rebase -q theirs", True),
        ("git stash -q", "git checkout -q theirs; git stash pop -q", False),
    ],
)
async def test_what_the_user_brings_in_with_git_stays(repo, model, agents, users, left_commit):
    repo.write("poem", POEM)
    repo.commit()
    repo.git("checkout", "-qb", "theirs")
    repo.write("pulled", POEM)
    repo.commit()
    repo.git("checkout", "-q", "-")
    model.script(bash("sed -i 's/line 1/one/' poem"), bash(agents or "true"), "done")
    async with opened(repo.path, **BYPASS) as session:
        await session.run("go")
        subprocess.run(["sh", "-ec", users], cwd=repo.path, check=True)
        head = repo.git("rev-parse", "HEAD")
        done = await rewinder(session).undo()
    # What the agent stashed and the user brought back is the user's.
    assert repo.read("poem") == (POEM.replace("line 1", "one") if "stash" in agents else POEM)
    assert (repo.read("pulled"), repo.git("rev-parse", "HEAD")) == (POEM, head)
    assert done.left_commit == left_commit


@pytest.mark.parametrize("command", ["git stash -u", "git reset --hard; git clean -fd"])
async def test_uncommitted_work_that_the_agent_cleared_away_comes_back(repo, model, command):
    repo.write("README.md", "mine\n")
    repo.write("notes/draft", "mine\n")
    model.script(bash(command), "done")
    async with opened(repo.path, **BYPASS) as session:
        await session.run("go")
        assert names(repo.path) == ["README.md"]
        await rewinder(session).undo()
    assert repo.read("README.md") == repo.read("notes/draft") == "mine\n"


async def test_a_file_that_is_ignored_by_now_is_not_overwritten_unasked(repo, model):
    repo.write("config", "sample\n")
    model.script(bash("rm config; echo config > .gitignore"), "done")
    async with opened(repo.path, **BYPASS) as session:
        await session.run("go")
        repo.write("config", "secret\n")
        assert (await rewinder(session, force=[]).undo()).files.kept == ["config"]
    assert repo.read("config") == "secret\n"


async def test_what_is_saved_during_a_long_first_checkpoint_is_the_users(repo, model, monkeypatch):
    lost_s = []

    async def slow_at_first(
        self, *arguments, record=recording.CheckpointRecorder.record, **options
    ):
        checkpoint = await record(self, *arguments, **options)
        if not lost_s:
            lost_s.append(3000)
            repo.write("mine", "")
        return checkpoint

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(lost_s))
    monkeypatch.setattr(checkpoints, "time", clock)
    monkeypatch.setattr(recording.CheckpointRecorder, "record", slow_at_first)
    model.script(bash("touch theirs"), "done")
    async with opened(repo.path, **BYPASS) as session:
        await session.run("go")
        assert (await rewinder(session).undo()).files.removed == ["theirs"]


async def test_a_session_goes_on_after_another_has_pruned_its_checkpoints(repo, model, monkeypatch):
    model.script(bash("touch a"), "done", write("b"), "done", bash("touch c"), "done")
    async with opened(repo.path, **BYPASS) as first, opened(repo.path, **BYPASS) as second:
        await first.run("go")
        with monkeypatch.context() as limits:
            limits.setattr(store, "MAX_STORE_BYTES", 0)
            await second.run("go")
        await first.run("again")
        assert (await rewinder(first).undo()).files.removed == ["c"]
        with pytest.raises(GreenroomError, match="checkpoints are gone"):
            await rewinder(first).undo()
        assert (await rewinder(second).undo()).files.removed == ["b"]
    assert names(repo.path) == ["README.md", "a"]
