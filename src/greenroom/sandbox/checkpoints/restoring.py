"""Takes changes back, and leaves what was done to the files since."""

import asyncio
import hashlib
import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from greenroom.errors import GreenroomError
from greenroom.sandbox.checkpoints.changes import (
    ABSENT,
    EMPTY_FOLDER,
    UNRECORDED,
    Change,
    Doubt,
    Entry,
    entries,
)
from greenroom.sandbox.checkpoints.recording import CheckpointRecorder
from greenroom.sandbox.checkpoints.store import CheckpointError, lineage
from greenroom.sandbox.git import GitError

_AT_ONCE = 64  # files that are held in memory


@dataclass(frozen=True, slots=True)
class Conflict:
    """A file that only a person can decide about."""

    path: str
    doubt: Doubt
    kept: Entry  # what it holds if nothing doubtful is taken back
    forced: Entry  # and if everything is


@dataclass
class Restored:
    """Tells what a restore did. The changes from `before` to `after` in `paths` are its own."""

    before: str
    after: str = ""  # empty if it could not be made
    paths: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # conflicts that were not forced
    failed: dict[str, str] = field(default_factory=dict)  # each with its cause


class Restore:
    """Takes back `changes`, which are listed in the order in which they were made."""

    def __init__(self, recorder: CheckpointRecorder, changes: Sequence[Change]) -> None:
        self._recorder = recorder
        self._store = recorder.store
        self._merged: dict[str, bytes] = {}
        self._files: dict[str, list[Change]] = defaultdict(list)
        self._folders: dict[str, bool] = {}  # whether each was there, and empty, at the start
        for change in changes:
            if change.of_folder:
                self._folders.setdefault(change.path, change.before == EMPTY_FOLDER)
                continue
            earlier = self._files[change.path]
            if earlier and (earlier[-1].after, earlier[-1].doubt) == (change.before, change.doubt):
                change = Change(change.path, earlier.pop().before, change.after, change.doubt)
            earlier.append(change)
        self._paths = sorted({*self._files, *self._folders})

    async def conflicts(self) -> list[Conflict]:
        _, now = await self._look()
        outcomes = [await self._outcome(path, entry) for path, entry in now.items()]
        return [outcome for outcome in outcomes if isinstance(outcome, Conflict)]

    async def content(self, entry: Entry) -> bytes:
        return (await self._contents([entry]))[entry.blob] if entry.mode else b""

    async def apply(
        self, forced: Collection[Conflict] = (), begin: Callable[[Restored], None] | None = None
    ) -> Restored:
        """Works from the files as they are now. One that changed since it was `forced` is kept.

        `begin` learns the way back before any file is touched.
        """
        agreed = set(forced)
        before, now = await self._look()
        done, wanted = Restored(before, paths=self._paths), {}
        for path, entry in now.items():
            outcome = await self._outcome(path, entry)
            if isinstance(outcome, Conflict):
                done.kept += [] if outcome in agreed else [path]
                outcome = outcome.forced if outcome in agreed else outcome.kept
            if UNRECORDED in (entry, outcome):
                done.failed[path] = "it is ignored, too large or unreadable, so it has no record"
            elif outcome != entry:
                wanted[path] = outcome
        if begin:
            begin(done)
        # Removals first: a file may have to make way for a folder, or a folder for a file.
        order = sorted(wanted, key=lambda path: wanted[path] != ABSENT)
        for start in range(0, len(order), _AT_ONCE):
            paths = order[start : start + _AT_ONCE]
            batch = [Change(path, now[path], wanted[path]) for path in paths]
            contents = await self._contents([change.after for change in batch])
            await asyncio.to_thread(self._make, batch, contents, done)
        await asyncio.to_thread(self._settle_folders, done.removed)
        with suppress(OSError, GreenroomError):  # What was done must be told all the same.
            done.after = await self._recorder.record(self._paths, whole=False)
        return done

    async def _look(self) -> tuple[str, dict[str, Entry]]:
        checkpoint = await self._recorder.record(self._paths, whole=False)
        return checkpoint, await entries(self._store, checkpoint, sorted(self._files))

    async def _outcome(self, path: str, now: Entry) -> Entry | Conflict:
        changes = self._files[path]
        if now == UNRECORDED:
            return now
        forced, clashed = await self._reverse(changes, now)
        doubt = "edited" if clashed else next((c.doubt for c in changes if c.doubt), None)
        if doubt is None:
            return forced
        kept, clashed = await self._reverse([c for c in changes if not c.doubt], now)
        kept = now if clashed else kept
        return forced if kept == forced else Conflict(path, doubt, kept, forced)

    async def _reverse(self, changes: list[Change], entry: Entry) -> tuple[Entry, bool]:
        """Returns the entry without these changes, and whether a later edit had to give way."""
        clashed = False
        for change in reversed(changes):
            before, after = change.before, change.after
            if entry in (before, after) or before == after:
                entry = before if entry == after else entry
            elif all(stat.S_ISREG(each.mode) for each in (entry, before, after)):
                blob, clash = await self._merge(entry, after, before)
                theirs = entry.mode ^ after.mode  # the bits that were changed since
                entry = Entry(entry.mode & theirs | before.mode & ~theirs, blob)
                clashed |= clash
            else:
                entry, clashed = before, True
        return entry, clashed

    async def _merge(self, now: Entry, base: Entry, wanted: Entry) -> tuple[str, bool]:
        if now.blob in (base.blob, wanted.blob):
            return wanted.blob, False
        if base.blob == wanted.blob:
            return now.blob, False
        contents = await self._contents([now, base, wanted])
        with tempfile.TemporaryDirectory(dir=self._store.folder) as folder:
            files = {str(Path(folder, blob)): blob for blob in (now.blob, base.blob, wanted.blob)}
            for favour in ((), ("--theirs",)):
                for file, blob in files.items():
                    Path(file).write_bytes(contents[blob])
                with suppress(GitError):  # The edits overlap, or the file is binary.
                    await self._store.git("merge-file", "--quiet", *favour, *files)
                    merged = Path(folder, now.blob).read_bytes()
                    self._merged[blob := _blob_id(merged)] = merged
                    return blob, bool(favour)
        return wanted.blob, True

    async def _contents(self, wanted: list[Entry]) -> dict[str, bytes]:
        stored = list({entry.blob for entry in wanted if entry.mode} - self._merged.keys())
        read = await self._store.read(stored) if stored else []
        return {**self._merged, **dict(zip(stored, read, strict=True))}

    def _make(self, batch: list[Change], contents: dict[str, bytes], done: Restored) -> None:
        for change in batch:
            folder, _, name = change.path.rpartition("/")
            try:
                with _entered(self._store.root, folder) as inside:
                    if _blob_at(inside, name) != change.before.blob:
                        raise CheckpointError("it changed just now")
                    if change.after == ABSENT:
                        os.unlink(name, dir_fd=inside)
                    else:
                        _put(inside, name, change.after.mode, contents[change.after.blob])
            except CheckpointError as error:
                done.failed[change.path] = str(error)
            except OSError as error:
                done.failed[change.path] = error.strerror or str(error)
            else:
                (done.removed if change.after == ABSENT else done.written).append(change.path)

    def _settle_folders(self, removed: list[str]) -> None:
        """Removes the folders that the changes made, if they are empty, and makes the others."""
        root = self._store.root
        stay = {each for path, was in self._folders.items() if was for each in lineage(path)}
        around = {each for path in (*removed, *self._folders) for each in lineage(path)}
        for path in sorted(around - stay, reverse=True):
            folder, _, name = path.rpartition("/")
            with suppress(OSError, CheckpointError), _entered(root, folder, make=False) as inside:
                os.rmdir(name, dir_fd=inside)
        for path in stay:
            with suppress(OSError, CheckpointError), _entered(root, path):
                pass


@contextmanager
def _entered(root: Path, folder: str, make: bool = True) -> Iterator[int]:
    """Opens a folder without following a link, which could lead out of the workspace."""
    inside = os.open(root, os.O_RDONLY)
    try:
        for name in filter(None, folder.split("/")):
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=inside)
            if not stat.S_ISDIR(os.lstat(name, dir_fd=inside).st_mode):
                raise CheckpointError(f"{name} is no longer a folder")
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            outside, inside = inside, os.open(name, flags, dir_fd=inside)
            os.close(outside)
        yield inside
    finally:
        os.close(inside)


def _blob_at(inside: int, name: str) -> str:
    """Identifies what has that name. Folders that hold no file are removed, to make way."""
    try:
        mode = os.lstat(name, dir_fd=inside).st_mode
    except FileNotFoundError:
        return ABSENT.blob
    if stat.S_ISLNK(mode):
        return _blob_id(os.fsencode(os.readlink(name, dir_fd=inside)))
    if not stat.S_ISDIR(mode):
        with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=inside), "rb") as file:
            return _blob_id(file.read())
    if any(files for _, _, files, _ in os.fwalk(name, dir_fd=inside)):
        raise CheckpointError("a folder with other files is in its place")
    for _, folders, _, parent in os.fwalk(name, topdown=False, dir_fd=inside):
        for folder in folders:
            os.rmdir(folder, dir_fd=parent)
    os.rmdir(name, dir_fd=inside)
    return ABSENT.blob


def _put(inside: int, name: str, mode: int, content: bytes) -> None:
    """Replaces a file or a link in one step."""
    draft = f".greenroom-{os.urandom(6).hex()}"
    try:
        if stat.S_ISLNK(mode):
            os.symlink(content, draft, dir_fd=inside)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600, dir_fd=inside), "wb") as file:
                file.write(content)
                file.flush()
                with suppress(OSError):  # Only root may give a file away, and root should.
                    old = os.lstat(name, dir_fd=inside)
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
        os.replace(draft, name, src_dir_fd=inside, dst_dir_fd=inside)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=inside)
        raise


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
