"""A window on one conversation. Only entries in view are drawn, so its length costs nothing."""

from dataclasses import dataclass

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip

from greenroom.tui.drawing.entries import spaced_rows
from greenroom.tui.drawing.lines import Rows, row
from greenroom.tui.state.board import Conversation
from greenroom.tui.state.entries import Ended, Entry, TaskBlock
from greenroom.tui.widgets.canvas import Canvas

Place = tuple[int, int]  # an entry's index, and a row of it
_WHEEL_ROWS = 3


class Transcript(Canvas):
    ALLOW_SELECT = True
    fills = True

    @dataclass
    class TaskClicked(Message):
        task: str

    def __init__(self) -> None:
        super().__init__()
        self.conversation = Conversation()
        self.details = False
        self._top: Place | None = None  # None follows the end
        self._owners: list[Entry] = []  # of each row in view

    def show(self, conversation: Conversation) -> None:
        if conversation is not self.conversation:
            self.conversation, self._top = conversation, None

    def scroll_rows(self, by: int) -> None:
        index, offset = self._top or self._last_page()
        place = self._moved(index, offset + by)
        self._top = place if place < self._last_page() else None
        self.redraw()

    def jump(self, *, to_end: bool) -> None:
        self._top = None if to_end else (0, 0)
        self.scroll_rows(0)

    def draw(self, width: int) -> Rows:
        entries, height = self.conversation.entries, self.size.height
        if self._top and self._top >= self._last_page():
            self._top = None
        index, offset = self._top or self._last_page()
        rows: list[Strip] = []
        self._owners = []
        while len(rows) < height and index < len(entries):
            own = self._rows_of(index)[offset : offset + height - len(rows)]
            rows += own
            self._owners += [entries[index]] * len(own)
            index, offset = index + 1, 0
        if self._top and rows:
            rows[-1] = row(width, right=((" ↓ more below · ctrl+end ", "reverse dim"),))
        return rows

    def render_line(self, y: int) -> Strip:
        line = super().render_line(y)
        if self.text_selection and (span := self.text_selection.get_span(y)):
            text = line.text
            start, end = (
                cell_len(text[: span[0]]),
                cell_len(text[: span[1]] if span[1] >= 0 else text),
            )
            chosen = line.crop(start, end).apply_style(Style(reverse=True))
            line = Strip.join([line.crop(0, start), chosen, line.crop(end)])
        return line.apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        lines = [line.text.rstrip() for line in self.rows]
        lines += [""] * (self.size.height - len(lines))
        return selection.extract("\n".join(lines) + "\n"), "\n"

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(_WHEEL_ROWS)

    def on_click(self, event: events.Click) -> None:
        if event.y >= len(self._owners) or self.text_selection:
            return
        entry = self._owners[event.y]
        if isinstance(entry, TaskBlock | Ended):
            self.post_message(self.TaskClicked(entry.info.id))
        else:
            self._top = self._top or self._last_page()  # What was clicked stays where it is.
            entry.toggled = not entry.toggled
            self.redraw()

    def _rows_of(self, index: int) -> Rows:
        entries = self.conversation.entries
        entry, previous = entries[index], entries[index - 1] if index else None
        return spaced_rows(self.size.width, entry, previous, self.details != entry.toggled)

    def _last_page(self) -> Place:
        return self._moved(len(self.conversation.entries), -self.size.height)

    def _moved(self, index: int, offset: int) -> Place:
        """The same place, named by the entry that it falls in."""
        while offset < 0 and index > 0:
            index -= 1
            offset += len(self._rows_of(index))
        while index < len(self.conversation.entries) and offset >= len(self._rows_of(index)):
            offset -= len(self._rows_of(index))
            index += 1
        return index, max(0, offset)
