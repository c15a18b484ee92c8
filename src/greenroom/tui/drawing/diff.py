"""A unified diff, with line numbers and colour."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from greenroom.tui.drawing.lines import Rows, more, wrapped

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_STYLES = {"+": "green", "-": "red", " ": "dim"}


@lru_cache(64)
def diff_rows(width: int, diff: str, most: int | None = None) -> Rows:
    lines = list(_lines(diff))
    rows = [
        line
        for gutter, text, style in islice(lines, most)
        for line in wrapped(width, text, style, (gutter, _STYLES.get(gutter[-2:-1], "dim")))
    ]
    return [*rows, more(width, len(lines) - most)] if most and len(lines) > most else rows


@lru_cache(64)
def diff_counts(diff: str) -> tuple[int, int]:
    signs = [gutter[-2:-1] for gutter, _, _ in _lines(diff)]
    return signs.count("+"), signs.count("-")


def _lines(diff: str) -> Iterator[tuple[str, str, str]]:
    """Gutter, text and style. Hunks are counted off, since a changed line may start with `---`."""
    old = new = old_left = new_left = hunks = 0
    for line in diff.removesuffix("\n").split("\n"):
        sign = line[:1]
        if (old_left > 0 or new_left > 0) and sign in _STYLES:
            number = old if sign == "-" else new
            yield f"{number:>5} {sign} ", line[1:].removesuffix("\r"), _STYLES[sign]
            old, old_left = old + (sign != "+"), old_left - (sign != "+")
            new, new_left = new + (sign != "-"), new_left - (sign != "-")
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = map(int, hunk.groups("1"))
            if hunks:
                yield "    ⋮   ", "", ""
            hunks += 1
        elif line.startswith("diff --git "):
            hunks = 0
            yield "  ", line.rpartition(" b/")[2], "bold"
        elif not line.startswith(("--- ", "+++ ", "index ")):
            yield " " * 8, line, "dim"
