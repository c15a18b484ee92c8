"""A selection made with the mouse, which the terminal leaves to a full-screen program."""

from dataclasses import dataclass
from textwrap import dedent

from rich.style import Style
from textual.geometry import Offset
from textual.strip import Strip

from greenroom.tui.drawing.lines import Rows


@dataclass
class Drag:
    rows: Rows
    start: Offset
    end: Offset

    def highlighted(self) -> Rows:
        rows = list(self.rows)
        for y, left, right in self._spans() if self.start != self.end else ():
            chosen = rows[y].crop(left, right).apply_style(Style(reverse=True))
            rows[y] = Strip.join([rows[y].crop(0, left), chosen, rows[y].crop(right)])
        return rows

    def text(self) -> str:
        """Without the transcript's own margin, so that code pastes as it was written."""
        lines = [
            " " * left + self.rows[y].crop(left, right).text for y, left, right in self._spans()
        ]
        return dedent("\n".join(line.rstrip() for line in lines))

    def _spans(self) -> list[tuple[int, int, int]]:
        first, last = sorted((self.start, self.end), key=lambda point: point.transpose)
        return [
            (
                y,
                max(0, first.x) if y == first.y else 0,
                last.x + 1 if y == last.y else self.rows[y].cell_length,
            )
            for y in range(max(0, first.y), min(last.y + 1, len(self.rows)))
        ]
