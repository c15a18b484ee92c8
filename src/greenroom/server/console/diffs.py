"""A unified diff as the rows of a table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from greenroom.diffs import Line, read_diff

_FILE = re.compile(r"^diff --git (.*)\n", re.MULTILINE)
_BODY = re.compile(r"^(?=@@ |GIT binary patch$)", re.MULTILINE)


class FileChange(NamedTuple):
    path: str
    change: str
    diff: str  # empty when there is no text to show


def file_changes(patch: str) -> Iterator[FileChange]:
    """Of a patch that git wrote. A changed line has a sign first, so none looks like a header."""
    parts = _FILE.split(patch)[1:]
    for names, rest in zip(parts[::2], parts[1::2], strict=True):
        header, body, *_ = (*_BODY.split(rest, maxsplit=1), "")
        moved = re.search(r"^(?:rename|copy) to (.*)", header, re.MULTILINE)
        path = moved[1] if moved else names[len(names) // 2 + 1 :].replace("b/", "", 1)
        kinds = {"new file": "added", "deleted file": "deleted", "similarity": "renamed"}
        change = next(
            (word for start, word in kinds.items() if header.startswith(start)), "modified"
        )
        binary = body.startswith("GIT")
        yield FileChange(path, f"{change}, binary" if binary else change, "" if binary else body)


def diff_lines(diff: str) -> Iterator[Line]:
    for line in read_diff(diff):
        if line.kind != "gap":
            yield line
        elif max(line.old or 0, line.new or 0) > 1:  # nothing is left out above a first line
            yield Line("gap")
