"""Shows a prompt in the input's place, so the transcript and the subagents stay in view."""

import asyncio
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalGroup
from textual.strip import Strip
from textual.widgets import Input

from greenroom.text import folded, one_line
from greenroom.tui.drawing.entries import spaced_rows
from greenroom.tui.drawing.lines import ACCENT, BLANK, POINTER, Rows, joined, row, window, wrapped
from greenroom.tui.keyboard import typed_text
from greenroom.tui.prompts.prompt import Option, Prompt, Response
from greenroom.tui.state.draft import Pastes
from greenroom.tui.widgets.canvas import Panel

_MOST_OPTIONS = 9
_FRAME_ROWS = 11  # the rule, title, gaps, input and status line, and a glimpse of the transcript


class _Line(Input):
    """One line of text. A paste of several is folded, where Textual would keep only the first."""

    def __init__(self, text: str, secret: bool) -> None:
        super().__init__(text, password=secret, compact=True)
        self._pastes = Pastes()

    @property
    def whole_text(self) -> str:
        return self._pastes.unfold(self.value).strip()

    def paste(self, text: str) -> None:
        self.replace(self._pastes.fold(text.strip("\r\n"), 1), *self.selection)

    def on_key(self, event: events.Key) -> None:
        if text := typed_text(event):
            event.prevent_default()
            event.stop()
            self.replace(text, *self.selection)

    def on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        self.paste(event.text)


class Dialog(VerticalGroup, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down,tab", "move(1)"),
        Binding("enter", "choose"),
        Binding("space", "tick"),
    ]

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self.prompt = prompt
        self.reply: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
        self._options = list(prompt.options)
        self._column = max((n for o in prompt.options if (n := len(o.label)) < 30), default=0)
        self._index = prompt.start
        self._ticked: set[Option] = set()
        self._scroll = self._page = self._overflow = 0  # of the body, in rows
        self._body: tuple[int, list[Strip]] = (0, [])  # with the width that it was drawn for
        self._sheet = Panel(self._draw)
        self._line = _Line(prompt.text, prompt.kind == "secret")
        self._line.cursor_blink = self._line.select_on_focus = False
        self._line.display = prompt.kind not in ("one", "many")
        self._line.placeholder = "Type to search" if prompt.kind == "search" else ""

    def compose(self) -> ComposeResult:
        yield self._sheet
        yield self._line

    def on_mount(self) -> None:
        self._sheet.redraw()
        if self.screen.focused is None:  # Keys meant for the switcher must not answer it.
            self.take_focus()

    def take_focus(self) -> None:
        self.screen.set_focus(self._line if self._line.display else self)

    @property
    def hint(self) -> str:
        if self._following_up:
            return "enter send · esc back"
        moves = "↑↓ move" if self._options else ""
        ticks = "space tick" if self.prompt.kind == "many" else ""
        return joined(moves, ticks, "enter confirm", f"esc {self.prompt.escape}")

    def escape(self) -> None:
        if self._following_up:
            self._show_line(False)
        else:
            self._answer(None)

    def write(self, text: str) -> bool:
        """Puts the text in a written answer, which allows nothing. False if there is none."""
        written = [index for index, option in enumerate(self._options) if option.follow_up]
        if written and not self._line.display:
            self._index = written[0]
            self.action_choose()
        if self._line.display:
            self._line.paste(text)
        return self._line.display

    def scroll_rows(self, by: int) -> bool:
        """Scrolls the body, and returns False when it is all in view."""
        by = max(-self._page, min(by, self._page))
        self._scroll = max(0, min(self._scroll + by, self._overflow))
        self._sheet.redraw()
        return self._overflow > 0

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(3)

    def on_key(self, event: events.Key) -> None:
        numbers = [str(number) for number in range(1, len(self._options) + 1)]
        if self._line.display:
            return
        if event.key in numbers:
            self._index = numbers.index(event.key)
            if self.prompt.kind == "many" and not self._options[self._index].follow_up:
                self.action_tick()
            else:
                self.action_choose()
        elif (typed := typed_text(event)).strip() and not typed.isdigit():
            self.write(typed)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.prompt.kind == "search":
            words, self._index = folded(self._line.whole_text).split(), 0
            self._options = [
                option
                for option in self.prompt.options
                if all(word in folded(f"{option.label} {option.detail}") for word in words)
            ]
            self._sheet.redraw()

    def on_input_submitted(self) -> None:
        self.action_choose()

    def action_move(self, by: int) -> None:
        if self._options and not self._following_up:
            self._index = (self._index + by) % len(self._options)
            self._sheet.redraw()

    def action_tick(self) -> None:
        if self.prompt.kind == "many" and not self._options[self._index].follow_up:
            self._ticked ^= {self._options[self._index]}
            self._sheet.redraw()

    def action_choose(self) -> None:
        here = self._options[self._index : self._index + 1]
        if here and here[0].follow_up and not self._line.display:
            self._line.placeholder = here[0].follow_up
            self._show_line(True)
            return
        chosen = [option for option in self._options if option in self._ticked] or here
        text = self._line.whole_text if self._line.display else ""
        self._answer(Response(tuple(option.value for option in chosen), text))

    @property
    def _following_up(self) -> bool:
        return self._line.display and self.prompt.kind in ("one", "many")

    def _show_line(self, shown: bool) -> None:
        self._line.display = shown
        self._sheet.redraw()
        self.take_focus()

    def _answer(self, reply: Response | None) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)

    def _draw(self, width: int) -> Rows:
        prompt = self.prompt
        title = ((prompt.title, "bold"),) if isinstance(prompt.title, str) else prompt.title
        shown = window(len(self._options), _MOST_OPTIONS, self._index)
        options = [line for index in shown for line in self._option_rows(width, index)]
        if len(shown) < len(self._options):
            options.append(row(width, (f"  {self._index + 1} of {len(self._options)}", "dim")))
        body = self._body_rows(width, max(3, self.app.size.height - len(options) - _FRAME_ROWS))
        head = [row(width, ("━" * width, prompt.color)), row(width, *title)]
        return [*head, BLANK, *body, BLANK, *options] if body else [*head, BLANK, *options]

    def _body_rows(self, width: int, room: int) -> Rows:
        if self._body[0] != width:
            pairs = zip(self.prompt.body, (None, *self.prompt.body), strict=False)
            self._body = width, [line for pair in pairs for line in spaced_rows(width, *pair)]
        rows, self._page = self._body[1], room - 1
        self._overflow = len(rows) - self._page if len(rows) > room else 0
        if not self._overflow:
            return rows
        start = min(self._scroll, self._overflow)
        place = f"  lines {start + 1}-{start + self._page} of {len(rows)} · pgup, pgdn for the rest"
        return [*rows[start : start + self._page], row(width, (place, "bold yellow"))]

    def _option_rows(self, width: int, index: int) -> Rows:
        option, here = self._options[index], index == self._index
        style = f"bold {ACCENT}" if here else ""
        lead = POINTER if here else "  "
        if self.prompt.kind == "search":
            return [row(width, (lead + option.label, style), right=((option.detail, "dim"),))]
        lead += f"{index + 1}. "
        if self.prompt.kind == "many" and not option.follow_up:
            lead += "[x] " if option in self._ticked else "[ ] "
        label = (lead + option.label).ljust(len(lead) + self._column)
        detail = option.detail and f"  {option.detail}"
        if not here or cell_len(label + detail) <= width:
            return [row(width, (label, style), (detail, "dim"))]
        # Only the chosen one wraps, and not far, so that the body keeps its room.
        text = one_line(f"{option.label}: {option.detail}".removesuffix(": "), width * 3)
        return wrapped(width, text, ACCENT, (lead, style))
