"""Reads a unified diff, for whoever draws one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class Line(NamedTuple):
    kind: str  # added, removed, same, note, or gap where a hunk begins
    text: str = ""
    old: int | None = None  # its number on each side; for a gap, that of the line after it
    new: int | None = None


def read_diff(diff: str) -> Iterator[Line]:
    """Hunks are counted off, since a changed line may start with `---`."""
    old = new = old_left = new_left = 0
    for line in diff.removesuffix("\n").split("\n"):
        sign, text = line[:1], line[1:]
        if (old_left > 0 or new_left > 0) and sign in ("+", "-", " "):
            if sign == "+":
                yield Line("added", text, new=new)
            elif sign == "-":
                yield Line("removed", text, old=old)
            else:
                yield Line("same", text, old, new)
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = map(int, hunk.groups("1"))
            yield Line("gap", old=old, new=new)
        elif not line.startswith(("--- ", "+++ ", "index ")):
            yield Line("note", line)
