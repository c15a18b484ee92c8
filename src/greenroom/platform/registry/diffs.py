"""Shows how two versions differ: their specs, and the files that those name by hash."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from greenroom.agents.file_store import Member, read_manifest
from greenroom.agents.problems import Problem
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.paths import PathField, path_fields
from greenroom.agents.yaml_text import write_yaml
from greenroom.diffs import write_diff
from greenroom.platform.core.operations import Tx
from greenroom.platform.storage.files import contents_of
from greenroom.tools.workspace.edits import unified_diff

_MOST_CHARACTERS = 200_000
_MOST_FILES = 200
_MOST_COMPARED = 64 << 20  # bytes of files, in one request

_Change = tuple[str, Member | None, Member | None]  # a file's name, and what it was and is


def yaml_diff(tx: Tx, before: Any, after: Any, names: tuple[str, str] = ("", "")) -> str:
    """Returns a unified diff of two documents as YAML. An empty one has no lines."""
    return tx.apart(_yaml_diff, before, after, names, meanwhile="")


def _yaml_diff(before: Any, after: Any, names: tuple[str, str]) -> str:
    old, new = (write_yaml(each) if each else "" for each in (before, after))
    return "".join(write_diff(old.splitlines(True), new.splitlines(True), names))


def files_diff(tx: Tx, before: Section, after: Section) -> str:
    """Returns a unified diff of each file that changed, named by its field and its path."""
    changes = [
        change
        for old, new in _pairs(path_fields(before), path_fields(after))
        for change in _changes(tx, old, new)
    ]
    contents: dict[str, bytes] = {}
    for _, *members in changes[:_MOST_FILES]:
        if tx.loaded["compared"] > _MOST_COMPARED:
            break
        found = contents_of(tx.db, (member.ref for member in members if member))
        tx.loaded["compared"] += sum(map(len, found.values()))
        contents |= found
    return tx.apart(_files_diff, changes, contents, meanwhile="") if changes else ""


def _files_diff(changes: list[_Change], contents: dict[str, bytes]) -> str:
    text = ""
    for shown, (name, old, new) in enumerate(changes):
        loaded = all(member.ref in contents for member in (old, new) if member)
        if shown == _MOST_FILES or len(text) > _MOST_CHARACTERS or not loaded:
            return f"{text}Files that changed and are not shown: {len(changes) - shown:,}.\n"
        sides = (contents[member.ref] if member else b"" for member in (old, new))
        text += f"{name}: {_what_changed(old, new)}\n{unified_diff(name, *sides)}"
    return text


def _pairs(
    before: list[PathField], after: list[PathField]
) -> Iterator[tuple[PathField, PathField]]:
    """Pairs each new hash with one that is gone, so that a case that only moved shows nothing."""
    was, now = ({field.value for field in fields} for fields in (before, after))
    gone = was - now
    at = {(field.content, field.location): field for field in before}
    alike = defaultdict(list)
    for field in reversed(before):
        alike[field.content].append(field)
    for field in after:
        others = alike[field.content]
        while others and others[-1].value not in gone:
            others.pop()
        if field.value in was or not others:
            continue
        was.add(field.value)  # several cases may share it
        same = at.get((field.content, field.location))
        earlier = same if same and same.value in gone else others[-1]
        gone.remove(earlier.value)
        yield earlier, field


def _changes(tx: Tx, before: PathField, after: PathField) -> list[_Change]:
    """Lists the files that differ. A folder that is past the request's limit counts as one."""
    label = Problem.at(after.location, "").path
    if not after.content.folder or tx.loaded["compared"] > _MOST_COMPARED:
        return [(label, Member(before.value, False), Member(after.value, False))]
    found = contents_of(tx.db, (before.value, after.value))
    tx.loaded["compared"] += sum(map(len, found.values()))
    listings = found[before.value], found[after.value]
    return tx.apart(_changes_in_folder, label, *listings, meanwhile=[])


def _changes_in_folder(label: str, before: bytes, after: bytes) -> list[_Change]:
    old, new = read_manifest(before), read_manifest(after)
    paths = (path for path in sorted({*old, *new}) if old.get(path) != new.get(path))
    return [(f"{label}/{path}", old.get(path), new.get(path)) for path in paths]


def _what_changed(old: Member | None, new: Member | None) -> str:
    if old is None or new is None:
        return "added" if new else "deleted"
    if old.executable != new.executable:
        return "now executable" if new.executable else "no longer executable"
    return "modified"
