"""The input: several lines, history, folded pastes, images and completion."""

import asyncio
import time
from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.widgets import TextArea
from textual.widgets.text_area import Edit, EditResult

from greenroom.errors import GreenroomError
from greenroom.local.images import HeldImages
from greenroom.text import printable
from greenroom.tui.commands.table import reads_as_command
from greenroom.tui.keyboard import typed_text
from greenroom.tui.state.completion import word_to_complete
from greenroom.tui.state.draft import Draft, Pastes
from greenroom.tui.state.history import InputHistory
from greenroom.tui.widgets.menu import Menu

_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")
_PASTE_LINES = 10  # a longer paste is folded
_RECALL_LINES = 100
_PAUSE_S = 1.0
_START = (0, 0)
_NO_IMAGE = "The clipboard has no image. Paste text with your terminal's own key."


class Composer(TextArea):
    @dataclass
    class Sent(Message):
        draft: Draft

    @dataclass
    class Failed(Message):
        reason: str

    class LeftDownwards(Message):
        pass

    def __init__(self, menu: Menu, history: InputHistory, images: HeldImages) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self._menu = menu
        self._sent = history
        self._images = images
        self._pastes = Pastes()
        # Typing `!` or `/` at the start sets it, and any other edit there ends it.
        self._command = False
        self._after_backslash = False
        self._typed_at = 0.0

    @property
    def draft(self) -> Draft:
        return Draft(self._pastes.unfold(self.text), self._command)

    @property
    def hint(self) -> str:
        """Says what Enter will do, where the text alone does not tell."""
        if self._is_shell:
            return "enter runs this in the shell"
        if not self._command and reads_as_command(self.document[0]):
            return "a message: only a typed ! or / starts a command"
        return ""

    def put(self, text: str, command: bool = False) -> None:
        lead = text[:1] if command else ""
        self.text = lead + self._pastes.fold(text[len(lead) :], _RECALL_LINES)
        self._command = command
        self.move_cursor(self.document.end)

    def put_back(self, text: str) -> None:
        """Returns a sent text to the input, as a command only if it was sent as one."""
        self.put(*self._sent.as_sent(text))

    def type(self, text: str) -> None:
        """Inserts what was typed, which alone can start a command."""
        starts = min(self.selection) == _START
        self._insert(text)
        if starts and text:
            self._command = text.startswith(("!", "/"))
        self._complete()

    async def paste(self, text: str) -> None:
        """Inserts a paste or, for no text or for the paths of images, the images."""
        self._typed_at, self._after_backslash = time.monotonic(), False
        labels: list[str] = []
        try:
            if text and not self._is_shell:
                labels = self._images.hold_dropped(text)
            elif not text and (copied := await self._images.hold_copied()):
                labels = [copied]
            elif not (text := text or self.app.clipboard):
                self.post_message(self.Failed(_NO_IMAGE))
        except GreenroomError as error:
            self.post_message(self.Failed(str(error)))
            text = text or self.app.clipboard
        most_lines = _RECALL_LINES if self._is_shell else _PASTE_LINES  # What will run is in sight.
        self._insert(" ".join([*labels, ""]) or self._pastes.fold(text, most_lines))

    def edit(self, edit: Edit) -> EditResult:
        if edit.top == _START and (edit.text or edit.bottom != _START):
            self._command = False
        return super().edit(edit)

    def undo(self) -> None:
        self._end_command_at(self.history.undo_stack)
        super().undo()

    def redo(self) -> None:
        self._end_command_at(self.history.redo_stack)
        super().redo()

    def action_delete_left(self) -> None:
        """Deletes a label whole, as a part of one stands for nothing."""
        line, column = self.cursor_location
        before = self.document[line][:column]
        label = next(filter(before.endswith, (*self._pastes, *self._images)), None)
        if label and self.selection.is_empty:
            self.delete((line, column - len(label)), (line, column))
        else:
            super().action_delete_left()

    async def pause_in_typing(self) -> None:
        """Waits until typing pauses, so that the next key does not answer a new question."""
        while self.text and time.monotonic() < self._typed_at + _PAUSE_S:
            await asyncio.sleep(0.05)

    async def on_key(self, event: events.Key) -> None:
        self._typed_at = time.monotonic()
        event.prevent_default()
        if text := typed_text(event):
            event.stop()
            self.type(text)
        elif event.key == "ctrl+v":
            event.stop()
            await self.paste("")
        elif self._menu_key(event.key) or self._own_key(event.key):
            event.stop()
        self._after_backslash = event.character == "\\"

    async def on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        await self.paste(event.text)

    @property
    def _is_shell(self) -> bool:
        return self._command and self.document[0].startswith("!")

    def on_text_area_selection_changed(self) -> None:
        if self._menu.word:
            self._complete()

    def on_text_area_changed(self) -> None:
        if self._menu.word:
            self._complete()

    def _end_command_at(self, stack: list[list[Edit]]) -> None:
        """Treats the stack's last edits, which are about to be replayed, as `edit` does."""
        if stack and any(edit.top == _START for edit in stack[-1]):
            self._command = False

    def _complete(self) -> None:
        word = word_to_complete(self.get_text_range(_START, self.cursor_location))
        self._menu.offer(word if self._command or not word.startswith("/") else "")

    def _menu_key(self, key: str) -> bool:
        menu = self._menu
        if not menu.items or key not in ("up", "down", "tab", "enter"):
            return False
        if key in ("up", "down"):
            menu.move(-1 if key == "up" else 1)
            return True
        (line, column), chosen = self.cursor_location, menu.chosen.text
        whole = chosen == menu.word or chosen.startswith("/")
        self.replace(f"{printable(chosen)} ", (line, column - len(menu.word)), (line, column))
        self._command |= chosen.startswith("/")
        menu.close()
        if key == "enter" and whole:
            self._send()
        return True

    def _own_key(self, key: str) -> bool:
        line, column = self.cursor_location
        if key == "enter" and self._after_backslash and self.document[line][:column].endswith("\\"):
            self.replace("\n", (line, column - 1), (line, column))
        elif key == "enter":
            self._send()
        elif key in _NEW_LINE_KEYS:
            self._insert("\n")
        elif key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            if not self._sent.browsing and not self.text:
                self.post_message(self.LeftDownwards())
            self._recall(1)
        else:
            return key == "tab"  # It would move the focus.
        return True

    def _insert(self, text: str) -> None:
        self.move_cursor(self.replace(text, *self.selection).end_location)

    def _recall(self, by: int) -> None:
        if (draft := self._sent.step(by, self.draft)) is not None:
            self.put(*draft)

    def _send(self) -> None:
        draft = Draft(self.draft.text.strip("\n").rstrip(), self._command)
        if draft.text:
            self._sent.add(draft)
            self.put("")
            self._menu.close()
            self.post_message(self.Sent(draft))
