"""The base of every part that draws rows. Only the rows that changed reach the terminal."""

from collections.abc import Callable
from itertools import zip_longest

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from greenroom.tui.drawing.lines import BLANK, Rows


class Canvas(Widget):
    """As tall as what it draws, unless it `fills` the room that it is given."""

    ALLOW_SELECT = False
    fills = False
    rows: Rows = ()

    def draw(self, width: int) -> Rows:
        raise NotImplementedError

    def redraw(self) -> None:
        width = self.size.width or self.app.size.width
        before, self.rows = self.rows, self.draw(width)
        if not self.fills and len(before) != len(self.rows):
            self.styles.height = len(self.rows)
        for y, (old, new) in enumerate(zip_longest(before, self.rows)):
            if old is not new and old != new:
                self.refresh(Region(0, y, width, 1))

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        line = self.rows[y] if y < len(self.rows) else BLANK
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)


class Panel(Canvas):
    """A canvas with no behaviour of its own."""

    def __init__(self, painter: Callable[[int], Rows], id: str | None = None) -> None:
        super().__init__(id=id)
        self._painter = painter

    def draw(self, width: int) -> Rows:
        return self._painter(width)
