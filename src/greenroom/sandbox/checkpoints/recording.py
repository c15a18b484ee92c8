"""Records a folder. The store's index remembers each file's status, so only changes are read."""

import asyncio
import json
import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from greenroom.atomic import write_whole
from greenroom.sandbox.checkpoints.ignoring import Ignoring
from greenroom.sandbox.checkpoints.store import (
    CheckpointError,
    CheckpointNotes,
    CheckpointStore,
    lineage,
)
from greenroom.sandbox.git import GitError, join_paths, split_paths
from greenroom.sandbox.workspace import MAX_FILE_BYTES

MAX_NEW_FILES = 200_000  # that one checkpoint adds or changes
MAX_NEW_BYTES = 1 << 30
_PACKED_FROM = 200  # files. From here one pack is quicker, and smaller, than an object for each.
_RECENT_NS = 2 * 10**9
_ARRIVED_NS = 600 * 10**9  # longer than a checkpoint may take


class TooLarge(CheckpointError):
    pass


@dataclass
class _State:
    """Says what the index holds."""

    notes: CheckpointNotes
    checkpoint: str | None = None  # None while the index is being changed
    # Git tells time in whole seconds, so it can miss a second change to these. Each has its
    # exact time of change and its size.
    recent: dict[str, list[int]] = field(default_factory=dict)


class CheckpointRecorder:
    """Makes checkpoints of a store's folder. Nothing under `private` is recorded."""

    def __init__(self, store: CheckpointStore, private: Path | None = None) -> None:
        self.store = store
        self.ignoring = Ignoring(store)
        self._private = os.path.relpath((private or store.folder).resolve(), store.root)
        self._state_file = store.git_dir / "state.json"

    async def record(self, named: Collection[str] = (), *, whole: bool = True) -> str:
        """Returns a checkpoint. The `named` paths are in it even if they are ignored.

        Unless it is `whole`, it can be believed about those paths alone.
        """
        async with self.store.locked():
            for _ in range(2):  # A file may change while git reads it.
                with suppress(GitError):
                    return await self._record(named, whole)
            self._state_file.unlink(missing_ok=True)  # The index may be damaged, so start anew.
            return await self._record(named, whole)

    async def _record(self, named: Collection[str], whole: bool) -> str:
        state = self._load()
        before = state.notes.text()
        survey = _Survey(self.store.root, state, self._private)
        if whole:
            await self._survey_all(survey)
        await asyncio.to_thread(survey.look_at, named)
        state.notes.missing = survey.missing.intersection(named)

        same = not (survey.added or survey.removed) and state.notes.text() == before
        if not (same and state.checkpoint and self.store.has(state.checkpoint)):
            state.checkpoint = None
            self._save(state)
            state.checkpoint = await self._commit(survey, state.notes)
        self.store.keep(state.checkpoint)
        self._save(state)
        return state.checkpoint

    async def _survey_all(self, survey: "_Survey") -> None:
        run, notes = self.store.git, survey.state.notes
        # With no rules given, git lists all that the index lacks, and a whole folder as one.
        touched, others = map(
            split_paths,
            await asyncio.gather(
                run("diff-files", "-z", "--name-only"),
                run("ls-files", "-z", "--others", "--directory"),
            ),
        )
        touched += await asyncio.to_thread(survey.changed_again)
        if any(path.endswith(".gitignore") for path in (*touched, *others)):
            self.ignoring.forget()
        notes.empty, notes.left_out = set(), set()
        folders = await asyncio.to_thread(survey.look_at, touched)
        # Git would stop at a nested repository, and would not stop at our limits.
        level = list({*folders, *(path.removesuffix("/") for path in others)})
        while level:
            ignored = await self.ignoring.among(level)
            notes.left_out |= ignored
            level = await asyncio.to_thread(survey.descend, set(level) - ignored)

    async def _commit(self, survey: "_Survey", notes: CheckpointNotes) -> str:
        run, update = self.store.git, ("update-index", "-z")
        if survey.removed:
            await run(*update, "--force-remove", "--stdin", stdin=join_paths(survey.removed))
        if added := sorted(survey.added):
            packed = ("-c", "core.bigFileThreshold=1") if len(added) >= _PACKED_FROM else ()
            how = ("--add", "--remove", "--replace", "--stdin")
            await run(*packed, *update, *how, stdin=join_paths(added))
        tree = (await run("write-tree")).decode().strip()
        return (await run("commit-tree", tree, stdin=notes.text().encode())).decode().strip()

    def _load(self) -> _State:
        try:
            saved = json.loads(self._state_file.read_bytes())
            return _State(
                CheckpointNotes.parse(saved["notes"]), saved["checkpoint"], saved["recent"]
            )
        except (FileNotFoundError, ValueError):
            (self.store.git_dir / "index").unlink(missing_ok=True)
            return _State(CheckpointNotes(umask=~self.store.git_dir.stat().st_mode & 0o777))

    def _save(self, state: _State) -> None:
        write_whole(self._state_file, json.dumps({**vars(state), "notes": state.notes.text()}))


class _Survey:
    """Looks at paths, brings the notes up to date, and lists what the index must take in."""

    def __init__(self, root: Path, state: _State, private: str) -> None:
        self.state = state
        self.added: set[str] = set()
        self.removed: set[str] = set()
        self.missing: set[str] = set()
        self._root = f"{root}/"
        self._private = private
        self._bytes = 0
        self._recent_from = time.time_ns() - _RECENT_NS
        self._is_folder = cache(self._is_real_folder)
        self._arrived_from = since = time.time_ns() - _ARRIVED_NS
        state.notes.arrived = {path: at for path, at in state.notes.arrived.items() if at > since}

    def changed_again(self) -> list[str]:
        """Lists the recent files that have changed, and forgets those that are old by now."""
        changed = []
        for path, (changed_ns, _) in list(self.state.recent.items()):
            status = self._status(path)
            if status is None or status.st_ctime_ns != changed_ns:
                changed.append(path)
            elif changed_ns < self._recent_from:
                del self.state.recent[path]
        return changed

    def look_at(self, paths: Iterable[str]) -> list[str]:
        """Takes in paths that the index may hold, and returns those that are folders."""
        folders, around = [], set[str]()
        for path in set(paths) - self.added:
            if self._take(path):
                folders.append(path)
            if path not in self.added:
                self.removed.add(path)
            around.update(lineage(path))
        self.state.notes.empty -= around
        for folder in filter(self._is_folder, around - self.added):
            with suppress(OSError), os.scandir(self._root + folder) as entries:
                if not any(entries):
                    self.state.notes.empty.add(folder)
        return folders

    def descend(self, paths: Iterable[str]) -> list[str]:
        """Takes in paths that the index lacks, and returns what the folders among them hold."""
        below: list[str] = []
        for folder in filter(self._take, paths):
            try:
                names = os.listdir(self._root + folder)
            except OSError:
                self.state.notes.left_out.add(folder)
                continue
            if not names:
                self.state.notes.empty.add(folder)
            below += (f"{folder}/{name}" for name in names if name != ".git")
        return below

    def _take(self, path: str) -> bool:
        """Adds a file or a link, notes why it cannot, or returns True for a folder."""
        notes, status = self.state.notes, self._status(path)
        notes.modes.pop(path, None)
        notes.arrived.pop(path, None)
        notes.left_out.discard(path)
        earlier = self.state.recent.pop(path, None)
        if path == self._private:
            notes.left_out.add(path)
        elif status is None or stat.S_ISDIR(status.st_mode):
            (self.missing if self._is_reachable(path) else notes.left_out).add(path)
            return status is not None
        elif stat.S_ISLNK(status.st_mode) or self._is_recordable(path, status):
            mode = stat.S_IMODE(status.st_mode)
            if stat.S_ISREG(status.st_mode) and mode != notes.usual_mode(mode):
                notes.modes[path] = mode
            if status.st_ctime_ns > max(self._arrived_from, status.st_mtime_ns + _RECENT_NS):
                notes.arrived[path] = status.st_ctime_ns
            if status.st_ctime_ns >= self._recent_from:
                self.state.recent[path] = [status.st_ctime_ns, status.st_size]
            if earlier and earlier[0] != status.st_ctime_ns and earlier[1] == status.st_size:
                self.removed.add(path)  # so that git reads it again
            self._add(path, status.st_size)
        else:
            notes.left_out.add(path)
        return False

    def _add(self, path: str, size: int) -> None:
        self.added.add(path)
        self._bytes += size
        if len(self.added) > MAX_NEW_FILES or self._bytes > MAX_NEW_BYTES:
            raise TooLarge(
                f"it has over {MAX_NEW_FILES:,} files or {MAX_NEW_BYTES >> 20:,} MiB "
                "that no .gitignore names"
            )

    def _is_recordable(self, path: str, status: os.stat_result) -> bool:
        fits = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
        return fits and os.access(self._root + path, os.R_OK)

    def _is_reachable(self, path: str) -> bool:
        """Says whether every folder above a path can be entered.

        A file in a folder that cannot be entered is not gone.
        """
        closed = (
            self._is_folder(folder) and not os.access(self._root + folder, os.X_OK)
            for folder in lineage(path.rpartition("/")[0])
        )
        return not any(closed)

    def _is_real_folder(self, path: str) -> bool:
        status = self._status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def _status(self, path: str) -> os.stat_result | None:
        """Returns None for what is missing, or lies beyond a link."""
        folder = path.rpartition("/")[0]
        try:
            return None if folder and not self._is_folder(folder) else os.lstat(self._root + path)
        except OSError:
            return None
