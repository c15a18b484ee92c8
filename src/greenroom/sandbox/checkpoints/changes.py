"""What changed between two checkpoints."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from greenroom.sandbox.checkpoints.store import (
    MAX_AGE_DAYS,
    CheckpointError,
    CheckpointNotes,
    CheckpointStore,
    lineage,
)
from greenroom.sandbox.git import split_paths

# Why taking a change back could lose somebody's work. `edited`: it was changed again, in the same
# place. `shared`: others may have made it. `moved`: it may be an unrecorded file in a new place.
Doubt = Literal["edited", "shared", "moved"]


class Entry(NamedTuple):
    """What a path holds."""

    mode: int  # as `stat` gives it, with the kind
    blob: str = ""


ABSENT = Entry(0)
UNRECORDED = Entry(0, "?")
EMPTY_FOLDER = Entry(stat.S_IFDIR)


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    before: Entry
    after: Entry
    doubt: Doubt | None = None

    @property
    def of_folder(self) -> bool:
        return EMPTY_FOLDER in (self.before, self.after)


async def changes(
    store: CheckpointStore, before: str, after: str, only: Collection[str] | None = None
) -> list[Change]:
    """Lists the changes to all paths, or `only` to some and to the empty folders above them."""
    if not (store.has(before) and store.has(after)):
        raise CheckpointError(
            f"Those checkpoints are gone: they are kept for {MAX_AGE_DAYS} days, and less "
            "when their store is full."
        )
    old, new = await store.notes(before, after)
    found: dict[str, Change] = {}
    words = split_paths(await store.git("diff-tree", "-r", "-z", before, after))
    for row, path in zip(words[::2], words[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = row[1:].split()
        was, now = _entry(old, path, old_mode, old_blob), _entry(new, path, new_mode, new_blob)
        if was != UNRECORDED:  # It only came into view, as when an ignore rule goes.
            found[path] = Change(path, was, now)
    if modes := {path for path, _ in old.modes.items() ^ new.modes.items()} - set(words[1::2]):
        olds, news = await entries(store, before, modes), await entries(store, after, modes)
        found.update((path, Change(path, olds[path], news[path])) for path in modes)

    folders = [Change(path, EMPTY_FOLDER, ABSENT) for path in old.empty - new.empty]
    folders += [
        Change(path, ABSENT, EMPTY_FOLDER)
        for path in new.empty - old.empty
        if not old.passes_over(path)
    ]
    if only is not None:
        around = {folder for path in only for folder in lineage(path)}
        files = [found[path] for path in found.keys() & only]
        return [*files, *(change for change in folders if change.path in around)]
    gone = (path for path in old.left_out - new.left_out if not new.passes_over(path))
    lost = [Change(path, UNRECORDED, ABSENT) for path in gone if _is_gone(store, path, found)]
    recorded = {change.before.blob for change in found.values()}  # which an undo puts back

    def may_be_moved(change: Change) -> bool:
        came = change.path in new.arrived or bool(lost and change.before == ABSENT)
        return came and change.after.blob not in recorded

    files = [replace(c, doubt="moved") if may_be_moved(c) else c for c in found.values()]
    return [*files, *lost, *folders]


async def entries(
    store: CheckpointStore, checkpoint: str, paths: Collection[str]
) -> dict[str, Entry]:
    """Returns what each of these paths held."""
    (notes,) = await store.notes(checkpoint)
    found = {path: _entry(notes, path, "0", "") for path in paths}
    for row in split_paths(await store.git("ls-tree", "-rz", checkpoint)):
        facts, _, path = row.partition("\t")
        if path in found:
            mode, _, blob = facts.split()
            found[path] = _entry(notes, path, mode, blob)
    return found


def _entry(notes: CheckpointNotes, path: str, git_mode: str, blob: str) -> Entry:
    mode = int(git_mode, 8)
    if not mode:
        return UNRECORDED if notes.passes_over(path) else ABSENT
    if stat.S_ISREG(mode):
        mode = stat.S_IFREG | notes.modes.get(path, notes.usual_mode(mode))
    return Entry(mode, blob)


def _is_gone(store: CheckpointStore, path: str, found: Collection[str]) -> bool:
    return path not in found and not os.path.lexists(store.root / path)
