"""A unified diff as the rows of a table."""

from collections.abc import Iterator

from greenroom.diffs import Line, read_diff


def diff_lines(diff: str) -> Iterator[Line]:
    for line in read_diff(diff):
        if line.kind != "gap":
            yield line
        elif max(line.old or 0, line.new or 0) > 1:  # nothing is left out above a first line
            yield Line("gap")
