"""The one screen: lays the parts out, and redraws them at a measured pace."""

import asyncio
import time
from contextlib import suppress

import textual.screen
from textual import events
from textual.app import ComposeResult
from textual.containers import Container, HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Static

from greenroom.text import one_line
from greenroom.tui.controller import Controller
from greenroom.tui.drawing import status, subagents
from greenroom.tui.drawing.lines import BLANK, POINTER, SPINNER_STEP_S, Rows, joined, row
from greenroom.tui.editor import edit
from greenroom.tui.prompts.prompt import Prompt, Response
from greenroom.tui.state.history import InputHistory
from greenroom.tui.widgets.canvas import Canvas, Panel
from greenroom.tui.widgets.composer import Composer
from greenroom.tui.widgets.dialog import Dialog
from greenroom.tui.widgets.menu import Menu
from greenroom.tui.widgets.switcher import Switcher
from greenroom.tui.widgets.transcript import Transcript

_WIDE = 120  # columns from which the subagents stand beside the transcript
_FRAME_S = 1 / 20
_REST = 4  # times what a frame took, left to keys and agents before the next one
_FLASH_S = 2.5
_BELL_S = 5.0  # for which a question waits in silence, in a window that may have the focus
_SWITCHER_KEYS = "↑↓ look · enter open · x stop · esc back"

# Frames are paced here. At Textual's own 60 a second, a key would wait out the tick after each.
textual.screen.UPDATE_PERIOD = 1 / 500  # type: ignore[misc]


class MainScreen(Screen[None]):
    AUTO_FOCUS = "Composer"

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.transcript = Transcript()
        self.switcher = Switcher(controller)
        self.menu = Menu(controller)
        self.composer = Composer(
            self.menu, InputHistory(controller.options.root), controller.images
        )
        self.dialog: Dialog | None = None
        self.flashed = ""
        self.editing = False
        self._todos = Panel(self._draw_todos)
        self._input = HorizontalGroup(Static(POINTER, id="caret"), self.composer, id="input")
        self._asking = asyncio.Lock()
        self._hint = ""  # of the input, as it was last drawn
        self._canvases: list[Canvas] = []

    def compose(self) -> ComposeResult:
        yield Panel(self._draw_heading)
        with Container(id="stage"):
            yield self.transcript
            yield VerticalGroup(self._todos, self.switcher, id="aside")
        yield Panel(self._draw_activity)
        yield self._input
        yield self.menu
        yield Panel(self._draw_status, id="status")

    def on_mount(self) -> None:
        self._canvases = list(self.query(Canvas))
        self.run_worker(self._draw_frames())

    def on_resize(self) -> None:
        self.controller.changed.set()

    def on_text_area_changed(self) -> None:
        if self._hint != self.composer.hint:
            self.controller.changed.set()

    async def on_paste(self, event: events.Paste) -> None:
        """Keeps a paste that came while no input had the focus."""
        event.stop()
        if not (self.dialog and self.dialog.write(event.text)):
            await self.composer.paste(event.text)
        self.focus_input()

    async def edit_draft(self) -> None:
        """Lends the terminal to the editor. Agents go on meanwhile, and their questions wait."""
        async with self._asking:
            draft, self.editing = self.composer.draft, True
            self.menu.close()
            # Nothing may be drawn meanwhile, and an error inside `suspend` would never resume.
            with self.app.batch_update(), self.app.suspend():
                (edited,) = await asyncio.gather(edit(draft.text), return_exceptions=True)
            self.editing = False
        if isinstance(edited, BaseException):
            raise edited
        if edited == draft.text.rstrip("\n"):
            self.flash("no change; an editor with its own window needs --wait")
        else:
            self.composer.put(edited, draft.command and edited[:1] == draft.text[:1])

    async def ask(self, prompt: Prompt) -> Response | None:
        """Asks the user a question, one at a time. Cancelling withdraws the question."""
        async with self._asking:
            self.controller.changed.set()
            await self.composer.pause_in_typing()
            if not self.is_attached:
                return None
            self.menu.close()
            dialog = self.dialog = Dialog(prompt)
            self._input.display = False
            self.composer.blur()
            self.mount(dialog, before=self._input)
            # Many terminals never say that they have lost the focus.
            delay_s = _BELL_S if self.app.app_focus else 0
            bell = asyncio.get_running_loop().call_later(delay_s, self.app.bell)
            if not prompt.rings:
                bell.cancel()
            self.controller.changed.set()
            try:
                return await dialog.reply
            finally:
                bell.cancel()
                self.dialog = None
                if self.is_attached:
                    dialog.display, self._input.display = False, True
                    self.controller.changed.set()
                    if not self.switcher.has_focus:
                        self.focus_input()
                    self.call_later(dialog.remove)

    def focus_input(self) -> None:
        if self.dialog:
            self.dialog.take_focus()
        else:
            self.set_focus(self.composer)
        self.controller.changed.set()

    def flash(self, text: str) -> None:
        """Says it in the status line, for a moment."""

        def fade() -> None:
            if self.flashed == text:
                self.flashed = ""
                self.controller.changed.set()

        self.flashed = text
        self.set_timer(_FLASH_S, fade)
        self.controller.changed.set()

    def redraw(self) -> None:
        controller, (width, height) = self.controller, self.size
        block = controller.conversation.block
        beside = width >= _WIDE and bool(
            controller.conversations.agents or self._todo_rows(width, 1)
        )
        self.set_class(beside, "-beside")
        self.transcript.show(controller.conversation)
        self.switcher.tall = beside
        if beside:
            self.switcher.room = self.transcript.size.height - len(self._todos.rows)
        elif self.switcher.has_focus:
            self.switcher.room = height // 2
        else:
            self.switcher.room = 1 if self.dialog or self.menu.items else height // 5
        hint = "Ask for anything · / commands · @ files · ! shell"
        if block:
            hint = f"Message {one_line(block.info.type)} · esc goes back"
        self.composer.placeholder = Content(hint)
        for canvas in self._canvases:
            canvas.redraw()

    async def _draw_frames(self) -> None:
        """Events only mark the conversations, so any number of deltas cost one frame."""
        controller = self.controller
        while True:
            controller.changed.clear()
            started = time.process_time()
            self.redraw()
            moving = controller.busy or any(
                block.info.active for block in controller.conversations.blocks
            )
            await asyncio.sleep(max(_FRAME_S, _REST * (time.process_time() - started)))
            with suppress(TimeoutError):
                async with asyncio.timeout(SPINNER_STEP_S - _FRAME_S if moving else None):
                    await controller.changed.wait()

    def _draw_heading(self, width: int) -> Rows:
        agent = self.controller.conversation
        if not (block := agent.block):
            return []
        facts = joined(agent.model, subagents.spent(block.info))
        left = (*subagents.title(block.info), (f"  {block.info.description}", ""))
        right = (subagents.state(block), (facts and f" · {facts}", "dim"))
        return [row(width, *left, right=right), row(width, ("─" * width, left[0][1]))]

    def _draw_todos(self, width: int) -> Rows:
        height = self.size.height
        if self.has_class("-beside"):
            rows = self._todo_rows(width, height // 3)
            return [*rows, BLANK] if rows else []
        crowded = self.dialog or self.menu.items or len(self.switcher.rows) > 1
        rows = self._todo_rows(width, 1 if crowded and height < 40 else height // 4)
        return [BLANK, *rows] if rows or self.controller.conversations.agents else []

    def _todo_rows(self, width: int, most: int) -> Rows:
        return status.todo_rows(width, self.controller.conversation.todos, most)

    def _draw_activity(self, width: int) -> Rows:
        controller, agent = self.controller, self.controller.conversation
        if not controller.opened or self.dialog:
            return []
        rows: list[Strip] = []
        if agent.block.info.status == "running" if agent.block else controller.busy:
            hint = "ctrl+t, x to stop" if agent.block else "esc to interrupt"
            rows.append(status.activity_row(width, agent, hint))
        task = controller.session.tasks.get(controller.viewing or "")
        inbox = (task.thread if task else controller.session.thread).inbox
        rows += status.queued_rows(width, [mail.text for mail in inbox if not mail.automatic])
        spaced = self.has_class("-beside") or not self._todos.rows
        return [BLANK, *rows] if rows and spaced else rows

    def _draw_status(self, width: int) -> Rows:
        self._hint = self.composer.hint
        keys = self.dialog.hint if self.dialog else self._hint
        keys = _SWITCHER_KEYS if self.switcher.has_focus else keys
        if not self.controller.opened:
            return [row(width, (f"  {keys or 'Starting…'}", "dim"))]
        return [status.status_row(width, self.controller.session, self.flashed, keys)]
