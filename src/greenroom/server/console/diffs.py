"""A unified diff as the rows of a table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


class Line(NamedTuple):
    kind: str  # added, removed, same, gap or note
    text: str = ""
    old: int | None = None
    new: int | None = None


def diff_lines(diff: str) -> Iterator[Line]:
    old = new = 0
    in_hunk = False
    for line in diff.removesuffix("\n").split("\n"):
        sign, text = line[:1], line[1:]
        if hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            if max(old, new) > 1:
                yield Line("gap")
        elif not in_hunk or sign not in ("+", "-", " "):
            in_hunk = in_hunk and not line.startswith("diff ")
            if not line.startswith(("--- ", "+++ ", "index ")):
                yield Line("note", line)
        elif sign == "+":
            yield Line("added", text, new=new)
            new += 1
        elif sign == "-":
            yield Line("removed", text, old=old)
            old += 1
        else:
            yield Line("same", text, old, new)
            old, new = old + 1, new + 1
