"""The mechanism alone, with no session: record, change, record, take back."""

import asyncio
import os
import shutil
import stat
import subprocess
import time

import pytest

from greenroom.sandbox.checkpoints import recording, store
from greenroom.sandbox.checkpoints.changes import changes
from greenroom.sandbox.checkpoints.recording import CheckpointRecorder, TooLarge
from greenroom.sandbox.checkpoints.restoring import Restore
from greenroom.sandbox.checkpoints.store import CheckpointError, CheckpointStore
from tests.support.repository import Repository
from tests.support.trapped_git import TRAPS, set_traps

pytestmark = pytest.mark.usefixtures("much_git")


@pytest.fixture
def recorder(repo, tmp_path):
    return CheckpointRecorder(CheckpointStore(repo.path, tmp_path / "stores" / "one"))


def sh(root, line):
    subprocess.run(["bash", "-ec", line], cwd=root, check=True)


def tree(root):
    def held(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode) if path.is_file() else "folder"

    paths = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {str(path.relative_to(root)): held(path) for path in paths}


async def step(recorder, line):
    """Returns the restore that would take the command back."""
    before = await recorder.record()
    sh(recorder.store.root, line)
    return Restore(recorder, await changes(recorder.store, before, await recorder.record()))


@pytest.mark.parametrize(
    ("start", "command"),
    [
        ("echo a > f", "rm f; mkdir -p f/g; echo b > f/g/h"),
        ("mkdir -p f/g; echo b > f/g/h", "rm -r f; echo a > f"),
        ("mkdir -p f/g", "rm -r f; echo a > f"),
        ("echo a > f", "rm f; mkdir -p f/empty"),
        ("mkdir d e; echo a > d/f; echo b > e/f", "rm -r d; ln -s e d"),
        ("mkdir e; echo b > e/f; ln -s e d", "rm d; mkdir d; echo c > d/f"),
        ("mkdir empty", "echo a > empty/f; mkdir -p new/deep"),
        ("mkdir -p a/empty; echo x > a/f", "rm -r a"),
        ("echo a > key; chmod 600 key", "rm key"),
        ("echo a > f", "chmod 640 f"),
        ("echo a > ':!f'; echo a > ':(glob)f'", "rm ./:*"),
        ("echo a > f; chmod 444 f", "rm -f f; echo b > f"),
        ("echo a > f; touch -d 2001-01-01 f", "mkdir d; mv f d/g"),
        ("echo a > f; touch -d 2001-01-01 f", "chmod +x f"),
        ("seq 250 | xargs touch; seq 9 > 7", "rm [0-9]*"),
        ("echo '*.log' > .gitignore; echo a > t.log; git add -f t.log", "echo b > t.log"),
        ("echo out > .gitignore; mkdir out; echo a > out/t; git add -f out/t", "rm out/t"),
        ("git init -q n; cd n; echo '*' > .gitignore; echo a > t; git add -f t", "rm n/t"),
        ("mkdir n; echo broken > n/.git; echo a > n/f", "echo b > n/f"),
        # What only comes into view was not made by the command, and must not be removed.
        ("printf '.env\\nout/' > .gitignore; mkdir out; touch .env out/a", "rm .gitignore"),
        ("echo .env > .git/x; git config core.excludesFile .git/x; touch .env", "git add -f .env"),
        (
            "echo '* text eol=crlf ident working-tree-encoding=UTF-16' > .gitattributes;"
            "printf 'a\\r\\n$Id: x $\\n' > f",
            "rm f",
        ),
    ],
)
async def test_a_command_is_taken_back_exactly(repo, recorder, start, command):
    sh(repo.path, start)
    before = tree(repo.path)
    restore = await step(recorder, command)
    after = tree(repo.path)
    assert not await restore.conflicts()
    done = await restore.apply()
    assert (tree(repo.path), done.failed) == (before, {})
    undone = await changes(recorder.store, done.before, done.after, done.paths)
    await Restore(recorder, undone).apply()
    assert tree(repo.path) == after


async def test_no_program_of_the_repository_runs_and_none_of_its_files_changes(repo, recorder):
    repo.write(".gitignore", "ignored\n")
    sprung = set_traps(repo, *TRAPS)
    repo.write("ignored", "")
    theirs = {path: path.read_bytes() for path in repo.path.glob(".git/**/*") if path.is_file()}
    restore = await step(recorder, "echo more >> README.md; rm touched")
    assert (await restore.apply()).written == ["README.md", "touched"]
    assert not sprung.exists()
    assert theirs == {p: p.read_bytes() for p in repo.path.glob(".git/**/*") if p.is_file()}
    assert stat.S_IMODE(recorder.store.folder.stat().st_mode) == 0o700


async def test_ignored_files_are_not_copied_wherever_the_rule_is(repo, tmp_path):
    sh(repo.path, "echo '*.a' > .gitignore; mkdir -p .git/info app; echo '*.b' > .git/info/exclude")
    sh(repo.path / "app", "echo '*.c' > .gitignore; touch 1.a 1.b 1.c 1.d")
    recorder = CheckpointRecorder(CheckpointStore(repo.path / "app", repo.path / "app" / "store"))
    listed = await recorder.store.git("ls-tree", "-r", "--name-only", await recorder.record())
    assert listed.split() == [b".gitignore", b"1.d"]


async def test_a_folder_that_its_repository_ignores_is_recorded(repo, tmp_path):
    sh(repo.path, "echo scratch > .gitignore; mkdir scratch; echo a > scratch/f")
    recorder = CheckpointRecorder(CheckpointStore(repo.path / "scratch", tmp_path / "store"))
    assert (await (await step(recorder, "rm f")).apply()).written == ["f"]


async def test_an_ignored_file_that_was_renamed_is_not_removed_unasked(repo, recorder):
    sh(repo.path, "echo .env > .gitignore; echo secret > .env")
    restore = await step(recorder, "mv .env env.txt")
    assert [(c.path, c.doubt) for c in await restore.conflicts()] == [("env.txt", "moved")]
    assert list((await restore.apply()).failed) == [".env"]
    assert repo.read("env.txt") == "secret\n"


@pytest.mark.parametrize("place", ["new", "README.md"])
@pytest.mark.parametrize("source", ["../download", ".env", "out/draft"])
async def test_the_only_copy_of_a_file_that_was_moved_in_is_asked_about(
    repo, recorder, source, place
):
    sh(repo.path, "printf '.env\\nout' > .gitignore; mkdir out; touch out/other")
    sh(repo.path, f"echo precious > {source}; touch -d yesterday {source}")
    restore = await step(recorder, f"mv {source} {place}; echo more >> .gitignore")
    assert [(c.path, c.doubt) for c in await restore.conflicts()] == [(place, "moved")]
    assert (await restore.apply()).written == [".gitignore"]
    assert repo.read(place) == "precious\n"


async def test_a_change_that_keeps_the_size_and_the_time_is_seen(repo, recorder):
    sh(repo.path, "echo a > f; touch -d 2001-01-01 f")
    restore = await step(recorder, "echo b > f; touch -d 2001-01-01 f")
    await restore.apply(await restore.conflicts())
    assert repo.read("f") == "a\n"


async def test_a_file_past_the_limit_is_never_overwritten_or_removed(repo, recorder, monkeypatch):
    monkeypatch.setattr(recording, "MAX_FILE_BYTES", 100)
    sh(repo.path, "seq 100 > shrinks; echo a > grows")
    done = await (await step(recorder, "echo a > shrinks; seq 100 > grows")).apply()
    assert list(done.failed) == ["grows"]
    assert repo.read("shrinks") == "a\n" and len(repo.read("grows")) > 100


async def test_too_many_files_are_refused_and_named_ones_still_work(repo, recorder, monkeypatch):
    monkeypatch.setattr(recording, "MAX_NEW_FILES", 5)
    sh(repo.path, "seq 9 | xargs touch")
    with pytest.raises(TooLarge):
        await recorder.record()
    assert await recorder.record(["1"], whole=False)


async def test_nothing_is_written_through_a_link_or_over_a_folder(repo, recorder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    sh(repo.path, "mkdir d; echo a > d/f; echo a > g")
    restore = await step(recorder, "rm -r d g")
    sh(repo.path, f"ln -s {outside} d; mkdir g; echo mine > g/mine")
    assert sorted((await restore.apply()).failed) == ["d/f", "g"]
    assert not any(outside.iterdir()) and repo.read("g/mine") == "mine\n"


async def test_a_file_that_changes_after_the_question_is_kept(repo, recorder):
    restore = await step(recorder, "printf 'new\\0' > README.md")
    repo.write("README.md", "mine\0")
    agreed = await restore.conflicts()
    repo.write("README.md", "mine, and more\0")
    assert (await restore.apply(agreed)).kept == ["README.md"]
    assert (await restore.apply(await restore.conflicts())).written == ["README.md"]
    assert repo.read("README.md") == "# Sample\n"


async def test_two_recorders_share_a_store_that_a_killed_git_left_locked(repo, recorder):
    await recorder.record()
    (recorder.store.git_dir / "index.lock").touch()
    repo.write("new", "a")
    other = CheckpointRecorder(CheckpointStore(repo.path, recorder.store.folder))
    assert len(set(await asyncio.gather(*(r.record() for r in (recorder, other) * 3)))) == 1


async def test_a_damaged_index_is_made_anew(recorder):
    before = await recorder.record()
    (recorder.store.git_dir / "index").write_bytes(b"torn")
    assert await recorder.record() == before


async def test_a_checkpoint_fills_another_folder(repo, recorder, tmp_path):
    sh(repo.path, "mkdir -p a/b empty; echo x > a/b/run; chmod 750 a/b/run; ln -s a link")
    saved = await recorder.record()
    shutil.copytree(recorder.store.folder, tmp_path / "copy")
    (root := tmp_path / "elsewhere").mkdir()
    there = CheckpointRecorder(CheckpointStore(root, tmp_path / "copy"))
    await Restore(there, await changes(there.store, saved, await there.record())).apply()
    assert tree(root) == tree(repo.path)


def age(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)


async def test_old_checkpoints_go_and_then_the_oldest_of_a_full_store(repo, recorder, monkeypatch):
    made, kept = [], recorder.store
    for days in (40, 3, 2, 1, 0):
        (repo.path / "noise").write_bytes(os.urandom(200_000))
        made.append(await recorder.record())
        age(kept.git_dir / "refs" / "checkpoints" / made[-1], days)
    await kept.prune()
    assert list(map(kept.has, made)) == [False, True, True, True, True]
    with pytest.raises(CheckpointError, match="30 days"):
        await changes(kept, *made[:2])
    monkeypatch.setattr(store, "MAX_STORE_BYTES", 500_000)
    await kept.prune()
    assert list(map(kept.has, made)) == [False, False, False, True, True]
    assert sum(path.stat().st_size for path in kept.folder.rglob("*") if path.is_file()) < 500_000
    assert (await Restore(recorder, await changes(kept, *made[3:])).apply()).written == ["noise"]


async def test_a_store_that_nobody_uses_is_removed(recorder, tmp_path):
    other = Repository.create(tmp_path / "other")
    unused = CheckpointStore(other.path, tmp_path / "stores" / "unused")
    await asyncio.gather(recorder.record(), CheckpointRecorder(unused).record())
    age(unused.folder, 31)
    store.remove_unused(tmp_path / "stores")
    assert list((tmp_path / "stores").iterdir()) == [recorder.store.folder]
