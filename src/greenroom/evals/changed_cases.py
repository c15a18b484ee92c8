"""Finds the cases of one bundle that another bundle has dropped or changed."""

import hashlib
import json
from collections.abc import Iterator

from greenroom.agents.file_store import ReadFiles
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset, Fields, row_lines, with_defaults
from greenroom.threads import end_if_stopped

_Entries = dict[tuple[str, bytes], Case]  # by the prefix of its cases' names, and its digest


def changed_cases(before: Bundle, after: Bundle, read: ReadFiles) -> tuple[list[str], list[str]]:
    """Names the cases that are gone, and those that differ. Only edited datasets are read.

    A dataset is itself named as changed when one of its cases now has a lower `min_pass_rate`.
    """
    was, now = _entries(before), _entries(after)
    old, new = (
        {name: (digest, entry) for name, digest, entry in _cases(edited, read)}
        for edited in (_without(was, now), _without(now, was))
    )
    kept = [name for name in old if name in new]
    eased = {new[name][1].name for name in kept if _rate(new[name][1]) < _rate(old[name][1])}
    changed = [name for name in kept if old[name][0] != new[name][0]]
    lowered = [f"{dataset} (lower min_pass_rate)" for dataset in sorted(eased)]
    return [name for name in old if name not in new], lowered + changed


def _entries(bundle: Bundle) -> _Entries:
    return {
        ("" if member is bundle else f"{member.slug}: ", _digest(entry.document())): entry
        for member in bundle.walk()
        for entry in member.spec.cases
    }


def _without(entries: _Entries, others: _Entries) -> _Entries:
    return {key: entry for key, entry in entries.items() if key not in others}


def _cases(entries: _Entries, read: ReadFiles) -> Iterator[tuple[str, bytes, Case]]:
    for (prefix, digest), entry in entries.items():
        if not isinstance(entry, Dataset):
            yield prefix + entry.name, digest, entry
            continue
        defaults = entry.defaults()
        for row in map(json.loads, row_lines(read([entry.file])[entry.file])):
            end_if_stopped()
            yield prefix + row["name"], _digest(with_defaults(row, defaults)), entry


def _rate(entry: Case) -> float:
    return entry.min_pass_rate if isinstance(entry, Dataset) else 1


def _digest(fields: Fields) -> bytes:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).digest()
