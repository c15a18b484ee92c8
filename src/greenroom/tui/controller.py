"""Holds the open session and acts on it for the person. It knows no widget."""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from greenroom.errors import GreenroomError
from greenroom.local.host import read_project
from greenroom.local.images import HeldImages
from greenroom.local.mcp_input import is_mcp_prompt
from greenroom.local.opening import open_session
from greenroom.local.options import SessionOptions
from greenroom.local.roster import MAIN
from greenroom.local.session import Session
from greenroom.models.messages import ToolCall, UserMessage
from greenroom.policy.modes import Mode
from greenroom.runtime.history import clip
from greenroom.sandbox.process import UNATTENDED
from greenroom.tools.tool import RESULT_LIMIT
from greenroom.tools.workspace.screen import as_shown
from greenroom.tui.drawing.calls import SHELL
from greenroom.tui.drawing.status import banner, welcome
from greenroom.tui.prompts.person import Person
from greenroom.tui.prompts.prompt import Ask
from greenroom.tui.state.command_names import hidden_skills
from greenroom.tui.state.conversations import Conversations
from greenroom.tui.state.entries import Conversation, Entry, Note, ToolUse

_log = logging.getLogger(__name__)


class Controller:
    session: Session  # once `opened`
    put_in_input: Callable[[str], None]  # a text that was sent earlier

    def __init__(
        self, options: SessionOptions, ask: Ask, leave: Callable[[GreenroomError | None], None]
    ) -> None:
        self.options = replace(options, root=options.root.resolve(), wait_for_tasks=False)
        self.ask = ask
        self.leave = leave
        self.changed = asyncio.Event()
        self.conversations = Conversations(self.changed)
        self.show(banner(self.options.root))
        self.opened = False
        self.images = HeldImages()
        self.viewing: str | None = None  # a task's id, or None for the main agent
        # What Shift+Tab goes through. Running subagents follow each step, so bypass is among
        # them only after the person has chosen it.
        self.modes = [Mode.ACCEPT_EDITS, Mode.PLAN, Mode.READ_ONLY]
        self.in_order = asyncio.Lock()  # held to open a session, and to hand it a message
        self.jobs: set[asyncio.Task[None]] = set()
        self._interruptible: set[asyncio.Task[Any]] = set()

    @property
    def name(self) -> str:
        return self.session.agent.name if self.opened else MAIN

    @property
    def conversation(self) -> Conversation:
        return self.conversations.of(self.viewing)

    @property
    def busy(self) -> bool:
        return bool(self._interruptible) or (self.opened and self.session.busy)

    def view(self, task: str | None) -> None:
        self.viewing = task
        self.changed.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs it in the background. A failure shows in the transcript, and ends nothing."""
        job = asyncio.create_task(work)
        self.jobs.add(job)
        job.add_done_callback(self._job_ended)
        self.changed.set()

    def show(self, *entries: Entry) -> None:
        self.conversations.show(*entries)

    async def open(self, options: SessionOptions) -> None:
        conversations = Conversations(self.changed)
        session = await open_session(options, conversations.hear, Person(self), conversations.hear)
        conversations.end_replay()
        conversations.main.entries[:0] = welcome(session)
        conversations.show(
            *(Note(text, "warning") for text in hidden_skills(session.project.skills))
        )
        self.session, self.conversations, self.opened = session, conversations, True
        self.offer_mode(session.host.policy.mode)
        self.view(None)

    async def switch(self, *, resume: str | None) -> None:
        """Opens a saved session, which may be this one, or a new one like this one.

        This one ends first, with its agents, servers and hooks. If the other cannot open, it is
        resumed.
        """
        async with self.in_order:
            old = self.session
            await read_project(old.host.options)  # Broken settings must not end anything.
            await old.host.reload()  # Its warnings are for a session that goes on.
            old.main.follow_edits()
            own_id = old.id if old.host.store.resumable else None
            same = replace(old.host.options, agent=old.agent, model=old.model.id, resume=own_id)
            other = resume not in (None, old.id)
            wanted = replace(same, resume=resume and own_id, after_clear=not resume)
            if other:  # It comes back with its own agent and model.
                wanted = replace(self.options, resume=resume, agent=None, model=None)
            await old.aclose("resume" if resume else "clear")
            self.opened = False
            try:
                await self.open(wanted)
            except GreenroomError as error:
                other = False
                with suppress(GreenroomError):
                    await self.open(same)
                if not self.opened:
                    self.leave(error)
                raise
            finally:
                if self.opened and not other:
                    self.session.set_mode(old.host.policy.mode)

    def offer_mode(self, mode: Mode) -> None:
        if mode not in self.modes:
            self.modes.append(mode)

    def set_mode(self, mode: Mode) -> str:
        """Returns why it is not in force, if it is not."""
        self.offer_mode(mode)
        self.session.set_mode(mode)
        self.changed.set()
        if self.session.mode is mode:
            return ""
        off = self.session.host.policy.why_mode_is_off
        return off or f"{self.name}'s definition does not allow {mode}"

    def cycle_mode(self) -> str:
        chosen = self.session.host.policy.mode
        return self.set_mode(self.modes[(self.modes.index(chosen) + 1) % len(self.modes)])

    def message(self, text: str) -> UserMessage:
        """Puts the text together with the images that were pasted into it."""
        if self.images.lacks_some(text):
            self.show(Note("An image from an earlier start is gone: paste it again.", "warning"))
        return self.images.message(text)

    async def say(self, text: str, task: str | None = None, *, command: bool = False) -> None:
        """Sends a message. Only as a `command` can it invoke a skill."""
        self._allow_interrupt()  # It may wait for a hook, or a skill's shell block.
        async with self.in_order:
            if task:
                self.session.follow_up(task, self.message(text))
            else:
                await self.session.submit(self.message(text), command=command)

    async def shell(self, command: str) -> None:
        """Runs the user's own command. The model reads it, and its output, at its next turn."""
        self._allow_interrupt()
        session, entry = (
            self.session,
            ToolUse(ToolCall("", SHELL, json.dumps({"command": command}))),
        )
        process = await session.host.workspace.start(command, env=UNATTENDED, merge_stderr=True)
        self.show(entry)
        kept = ""
        try:
            async for printed in process.stream():
                kept = (kept + printed)[-RESULT_LIMIT:]
                entry.output = as_shown(kept)
                self.changed.set()
        finally:
            if process.exit_code is None:
                await process.kill()
            code = entry.detail["exit_code"] = await process.wait()
            entry.state = "failed" if code else "done"
            said = f"The user ran a command, which ended with status {code}.\n\n$ {command}\n"
            session.tell(clip(said + entry.output, RESULT_LIMIT))

    async def interrupt(self) -> None:
        for job in self._interruptible:
            job.cancel()
        if self.opened:
            await self.session.interrupt()

    def take_back_queued(self) -> str:
        """What the person sent and the model has not read. A skill stays with its instructions."""
        session, inbox = self.session, self.session.thread.inbox

        def invokes(text: str) -> bool:
            name = text[1:].partition(" ")[0]
            known = name in session.project.skills or is_mcp_prompt(
                name, session.host.servers.shared
            )
            return text.startswith("/") and known

        typed = [mail for mail in inbox if not (mail.automatic or invokes(mail.text))]
        inbox[:] = [mail for mail in inbox if mail not in typed]
        return "\n".join(mail.text for mail in typed)

    async def aclose(self) -> None:
        for job in self.jobs:
            job.cancel()
        await asyncio.gather(*self.jobs, return_exceptions=True)
        if self.opened:
            await self.session.aclose("prompt_input_exit")

    def _allow_interrupt(self) -> None:
        if (job := asyncio.current_task()) in self.jobs and job:
            self._interruptible.add(job)

    def _job_ended(self, job: asyncio.Task[None]) -> None:
        self.jobs.discard(job)
        self._interruptible.discard(job)
        self.changed.set()
        if not job.cancelled() and (error := job.exception()):
            _log.debug("a job failed", exc_info=error)
            known = isinstance(error, GreenroomError | OSError)
            self.show(Note(str(error) if known else f"internal error: {error!r}", "error"))
            self.view(None)
