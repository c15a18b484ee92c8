"""Makes a session's checkpoints: one on each side of every step in which an agent may write.

What changes during a step is the agents'. What changes between steps is the user's.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.agents.placeholders import SHELL_BLOCK
from greenroom.agents.skill import Skill
from greenroom.errors import GreenroomError, no_access
from greenroom.folders import state_dir
from greenroom.local.saving.store import Log, SessionStore
from greenroom.policy.actions import Action, Allow, Command, Edit, External, LoadSkill
from greenroom.tools.workspace.background import BackgroundCommand, BackgroundCommands

if TYPE_CHECKING:
    from greenroom.local.saving.marks import SavedCheckpoint
    from greenroom.sandbox.checkpoints.recording import CheckpointRecorder

SLOW_STEP_S = 5  # In a longer one, the user may well have saved a file too.
_HEAD_START_S = 0.05  # for the request to the model
MAX_RECORDING_S = 120


class _Step:
    def __init__(self, file: str | None = None, *, anywhere: bool = True) -> None:
        self.file = file
        self.anywhere = anywhere
        self.started = 0.0


class Checkpoints:
    """Records a session's checkpoints.

    `eager` records at each prompt too, so that the first write has less to wait for.
    """

    def __init__(
        self, root: Path, store: SessionStore, log: Log, warn: Callable[[str], None], eager: bool
    ) -> None:
        self._root = root
        self._log = store
        self._warn = warn
        self._eager = eager
        saved = (each for each in reversed(log.lines.values()) if each.type == "checkpoint")
        self._last: SavedCheckpoint | None = next(saved, None)
        self._crashed = self._at_work
        self._stepped = False  # since the latest prompt
        self._steps: list[_Step] = []
        self._background: set[BackgroundCommand] = set()
        self._restoring = False
        self._turn = asyncio.Lock()
        self._pending: set[asyncio.Task[None]] = set()
        self._ahead: asyncio.Task[None] | None = None
        self._tidy = False
        self._too_large = "it holds your home folder" if _holds_home(root) else ""
        self._said: set[str] = set()

    @property
    def _at_work(self) -> bool:
        return bool(self._last and self._last.at_work)

    @cached_property
    def recorder(self) -> "CheckpointRecorder":
        # Imported here, as many runs only read.
        from greenroom.sandbox.checkpoints.recording import CheckpointRecorder
        from greenroom.sandbox.checkpoints.store import CheckpointStore

        name = hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16]
        folder = state_dir().absolute() / "checkpoints" / name
        return CheckpointRecorder(CheckpointStore(self._root, folder), private=state_dir())

    def prompted(self) -> None:
        """Takes note of a new prompt. The model does not wait for its checkpoint."""
        self._tidy = self._stepped = False
        if self._at_work:
            self._start(self._mark())
        elif self._eager and (self._ahead is None or self._ahead.done()):
            self._ahead = self._start(self._record_ahead())

    def around_call(
        self,
        action: Action,
        allow: Allow,
        commands: BackgroundCommands | None,
        hooked: bool,
        skills: Mapping[str, Skill],
    ) -> AbstractAsyncContextManager[None]:
        """Surrounds a tool call, which may add to `commands`. A `hooked` edit may run anything."""
        match action:
            case Edit(path) if self._root in (file := Path(os.path.realpath(path))).parents:
                return self._step(_Step(str(file.relative_to(self._root)), anywhere=hooked))
            # One that only reads may still redirect its output.
            case Command(text) if not allow.because_read_only or ">" in text:
                return self._step(_Step(), commands)
            case External(read_only=False, own=False):
                return self._step(_Step())
            case LoadSkill(name) if name in skills and SHELL_BLOCK.search(skills[name].body):
                return self._step(_Step())
        return nullcontext()

    def around_stop_hooks(self) -> AbstractAsyncContextManager[None]:
        """What they do to an agent's work, such as formatting it, goes with that work."""
        return self._step(_Step()) if self._stepped else nullcontext()

    @asynccontextmanager
    async def around_restore(self) -> AsyncIterator[None]:
        """Keeps what an undo writes from passing for the work of a background command."""
        self._restoring = True
        try:
            await self._mark()
            yield
        finally:
            self._restoring = False
            await asyncio.shield(self._start(self._mark()))

    @asynccontextmanager
    async def _step(
        self, step: _Step, commands: BackgroundCommands | None = None
    ) -> AsyncIterator[None]:
        self._stepped = True
        await self._mark(begins=step)
        try:
            yield
        finally:
            for command in set(commands.running if commands else ()) - self._background:
                self._follow(command)
            await asyncio.shield(self._start(self._mark(ends=step)))

    async def settle(self) -> None:
        """Returns when the log has all that the agents have changed so far."""
        if self._ahead:
            self._ahead.cancel()
        if self._at_work:
            self._start(self._mark())
        while self._pending:
            await asyncio.wait(self._pending)

    def _follow(self, command: BackgroundCommand) -> None:
        def ended(_: object) -> None:
            self._background.discard(command)
            self._start(self._mark())

        self._background.add(command)
        command.finished.add_done_callback(ended)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._pending.add(task := asyncio.create_task(work))
        task.add_done_callback(self._pending.discard)
        return task

    async def _record_ahead(self) -> None:
        async with self._turn:
            await asyncio.sleep(_HEAD_START_S)
            with suppress(GreenroomError, OSError):  # The step that needs it will say so.
                await self._record((), whole=True)

    async def _mark(self, begins: _Step | None = None, ends: _Step | None = None) -> None:
        """Logs a checkpoint, with what is at work once that step has begun or ended."""
        from greenroom.local.saving.marks import SavedCheckpoint

        async with self._turn:
            last, started = self._last or SavedCheckpoint(), time.monotonic()
            steps = [step for step in (*self._steps, begins) if step and step is not ends]
            mark = SavedCheckpoint(
                files=tuple(sorted({step.file for step in steps if step.file})),
                running="background" if self._background and not self._restoring else None,
                after_crash=self._crashed,
            )
            if any(step.anywhere for step in steps):
                mark = replace(mark, running="foreground")
            if mark.at_work or last.at_work:
                whole = bool(mark.running or last.running)
                record = partial(self._record_or_say, {*mark.files, *last.files}, whole)
                id, whole = await record()
                # A file that is saved while a checkpoint is made may fall on either side of it.
                if whole and begins and time.monotonic() - started > SLOW_STEP_S / 2:
                    started = time.monotonic()
                    id, whole = await record()
                now = time.monotonic()
                slow = any(s.anywhere and now - s.started > SLOW_STEP_S for s in self._steps)
                self._last = replace(mark, id=id, whole=whole, slow=slow)
                self._log.append(None, self._last)
            self._steps, self._crashed = steps, False
            if begins:
                begins.started = started

    async def _record_or_say(self, files: Collection[str], whole: bool) -> tuple[str | None, bool]:
        try:
            recorded = await self._record(files, whole)
        except (GreenroomError, OSError) as error:
            cause = no_access(error) if isinstance(error, OSError) else error
            self._say_once("failed", f"/undo will miss changes, as a checkpoint failed: {cause}")
            return None, False
        if whole and self._too_large:
            self._say_once(
                "large",
                f"/undo will miss what commands change in {self._root}: {self._too_large}. "
                "The file tools' edits are still recorded.",
            )
        return recorded

    async def _record(self, files: Collection[str], whole: bool) -> tuple[str, bool]:
        """Returns a checkpoint, and whether it is whole."""
        from greenroom.sandbox.checkpoints.recording import TooLarge
        from greenroom.sandbox.checkpoints.store import remove_unused
        from greenroom.sandbox.git import GitError

        recorder = self.recorder
        if not self._tidy:
            self._tidy = True
            recorder.ignoring.forget()
            with suppress(GitError):  # It may lack the room to repack, and a checkpoint need not.
                await recorder.store.prune()
            await asyncio.to_thread(remove_unused, recorder.store.folder.parent)
        if whole and not self._too_large:
            try:
                async with asyncio.timeout(MAX_RECORDING_S):
                    return await recorder.record(files), True
            except TimeoutError:
                self._too_large = f"recording it takes over {MAX_RECORDING_S} seconds"
            except TooLarge as error:
                self._too_large = str(error)
        return await recorder.record(files, whole=False), False

    def _say_once(self, subject: str, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._warn(text)


def _holds_home(root: Path) -> bool:
    return Path.home().resolve().is_relative_to(root)
