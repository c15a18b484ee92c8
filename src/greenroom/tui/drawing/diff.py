"""A unified diff, with line numbers and colour."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from greenroom.diffs import read_diff
from greenroom.tui.drawing.lines import MOST_LINES, Rows, more, wrapped

_SIGNS = {"added": "+", "removed": "-", "same": " "}
_STYLES = {"+": "green", "-": "red", " ": "dim"}


@lru_cache(64)
def diff_rows(width: int, diff: str, most: int | None = None) -> Rows:
    lines = list(_lines(diff))
    rows = [
        line
        for gutter, text, style in islice(lines, most or MOST_LINES)
        for line in wrapped(width, text, style, (gutter, _STYLES.get(gutter[-2:-1], "dim")))
    ]
    if not most and len(lines) > MOST_LINES:
        rows += wrapped(width, f"[{len(lines) - MOST_LINES:,} more lines are not shown]", "bold")
    return [*rows, more(width, len(lines) - most)] if most and len(lines) > most else rows


@lru_cache(64)
def diff_counts(diff: str) -> tuple[int, int]:
    kinds = [line.kind for line in read_diff(diff)]
    return kinds.count("added"), kinds.count("removed")


def _lines(diff: str) -> Iterator[tuple[str, str, str]]:
    """Yields the gutter, the text and the style of each line of a diff."""
    hunks = 0
    for kind, text, old, new in read_diff(diff):
        if sign := _SIGNS.get(kind):
            number = old if sign == "-" else new
            yield f"{number:>5} {sign} ", text.removesuffix("\r"), _STYLES[sign]
        elif kind == "gap":
            if hunks:
                yield "    ⋮   ", "", ""
            hunks += 1
        elif text.startswith("diff --git "):
            hunks = 0
            yield "  ", text.rpartition(" b/")[2], "bold"
        else:
            yield " " * 8, text, "dim"
