"""Workspaces with no repository: saved, restored and compared."""

import gzip

import pytest

from greenroom.sandbox.repositories import survey, trees
from greenroom.sandbox.repositories.urls import RepositoryError
from tests.support.workspaces import LISTING, MemoryStore, Worker, applied, files_of

GIVEN = {
    ".gitignore": "*.log\nout/\n",
    ".gitattributes": "* text\n",
    "out/given.log": "kept, as it was given\n",
    "latin.txt": b"caf\xe9\n",
    "dos.txt": "one\r\n",
    "same-size": "aaa\n",
    "gone": "x\n",
    "to-folder": "x\n",
    "to-link/inner": "x\n",
    "to-file/inner": "x\n",
    "tool": "x\n",
}
WORK = r"""
printf 'th\351\n' >>latin.txt; printf 'two\r\n' >dos.txt; echo bbb >same-size; rm gone
echo more >>out/given.log; printf '\0\377' >new.bin; chmod 750 tool; mkdir -p empty/inside
rm -r to-*; mkdir to-folder; echo y >to-folder/inner; ln -s /etc to-link; echo y >to-file
echo odd >$'new\nline "\xff'; echo odd >:-é; touch nothing; ln -s $'\xe9' dangling
git init -q nested; echo mine >nested/file; git -C nested add file; git -C nested commit -qm Nested
"""
IGNORED = "mkdir -p fresh/__pycache__; touch a.log out/new fresh/{b.log,kept,__pycache__/c}"


@pytest.fixture
async def worker(tmp_path):
    async with Worker(tmp_path / "worker") as worker:
        yield worker


async def test_another_worker_gets_the_files_whole_and_the_diff_applies(backend, worker, tmp_path):
    store = MemoryStore()
    tracked, run = await worker.start(store=store, files=GIVEN)
    assert not worker.folder.exists()  # Until it saves, a call costs nothing.
    await run(f"{WORK}\nmkdir fresh; touch fresh/kept")
    listing, files = await run(LISTING), await files_of(run.sandbox)
    await run(IGNORED)

    changes = await tracked.changes()

    async with Worker(tmp_path / "other") as other:
        restored, again = await other.start(store=store)
        assert await again(LISTING) == listing
        assert await again("git -C nested log --format=%s") == "Nested"
        assert await restored.changes() == changes and len(store.stored) == 1
    for name, content in GIVEN.items():
        (file := tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    assert applied(changes.diff, tmp_path / "copy") == files
    assert "+bbb\n" in changes.diff and "nested/file" in changes.paths


async def test_a_save_holds_only_what_changed_since_the_last(bubblewrap, worker, monkeypatch):
    monkeypatch.setattr(survey, "_BATCH_BYTES", 40_000)
    store = MemoryStore()
    setup = "echo made >by-setup; echo set >>lock"
    tracked, run = await worker.start(setup, store=store, files={"lock": "", "a": "a\n"})
    await run("head -c 100000 /dev/urandom >large; mkdir built; touch built/x; echo b >a")
    await tracked.save()
    await run("touch large a lock; rm by-setup; echo made >by-setup")
    await tracked.save()
    assert len(store.stored) == 1

    await run("echo a >a; echo built >.gitignore")
    assert (await tracked.changes()).paths == (".gitignore", "large")
    assert len(store.stored[1]) < 500

    await run("rm -r built")
    _, again = await worker.start(setup, store=store)
    assert await again(LISTING) == await run(LISTING)


async def test_what_a_failed_save_held_goes_into_the_next(bubblewrap, worker, monkeypatch):
    async def fail(save):
        raise ConnectionError("The database is away")

    store = MemoryStore()
    tracked, run = await worker.start(store=store)
    await run("echo a >a")
    with monkeypatch.context() as patch, pytest.raises(RepositoryError, match="is away"):
        patch.setattr(store, "append", fail)
        await tracked.save()

    await tracked.save()

    assert (await (await worker.open(store=store)).changes()).paths == ("a",)


async def test_limits_and_unreadable_saves_are_named(bubblewrap, worker, monkeypatch):
    store = MemoryStore()
    tracked, run = await worker.start(store=store)
    await run("seq 1000 >a; mkdir d; touch d/b; mkfifo pipe")
    monkeypatch.setattr(trees, "MAX_DIFF_BYTES", 1000)
    await tracked.save()
    await run("chmod 0 d")
    changes = await tracked.changes()
    assert (changes.paths, changes.diff) == (("a", "d/b"), None)
    assert worker.notes == ["d cannot be read, so its changes are not saved."]

    await run("truncate -s 200M x y z")
    with pytest.raises(RepositoryError, match=r"600 MiB.*512 MiB.*\.gitignore"):
        await tracked.save()

    for save, words in (store.stored[0][:-9], "damaged"), (gzip.compress(b'{"format": 2}'), "Upg"):
        store.stored = [save]
        with pytest.raises(RepositoryError, match=words):
            await worker.open(store=store)


async def test_a_folder_that_is_too_deep_is_named(bubblewrap, worker):
    tracked, run = await worker.start(store=MemoryStore(), files={})
    await run(f"mkdir -p {'a/' * 202}")
    with pytest.raises(RepositoryError, match="over 200 folders deep"):
        await tracked.save()


async def test_too_many_touched_files_are_refused(bubblewrap, worker, monkeypatch):
    tracked, run = await worker.start(store=MemoryStore(), files={})
    await run("touch $(seq 100)")
    monkeypatch.setattr(survey, "_MAX_ANSWER_VALUES", 100)
    with pytest.raises(RepositoryError, match="files have been touched"):
        await tracked.save()
