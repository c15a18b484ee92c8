"""The commands that an agent has left running, and what they have printed."""

import asyncio
from typing import Literal

from greenroom.sandbox.process import Output, Process
from greenroom.tools.tool import ToolError

_TAIL_CHARACTERS = 30_000


class BackgroundCommand:
    def __init__(self, id: str, text: str, process: Process, timeout_s: float | None) -> None:
        self.id = id
        self.text = text
        self.process = process
        self.stopped_by: Literal["agent", "user"] | None = None
        self._timed_out = False
        self._unread = Output()
        self._tail = ""
        self.finished = asyncio.create_task(self._finish(timeout_s))

    @property
    def running(self) -> bool:
        return not self.finished.done()

    @property
    def state(self) -> str:
        """Says how it stands, in words that follow its id."""
        if self.running:
            return "is running"
        if self.stopped_by:
            return "was stopped by the user" if self.stopped_by == "user" else "was killed"
        if self._timed_out:
            return "timed out"
        return f"ended with exit status {self.process.exit_code}"

    def take_output(self) -> str:
        """Returns what it has printed since the last call, for the model."""
        self._keep(self.process.take_output())
        return self._unread.take()

    def tail(self) -> str:
        """Returns the end of its output, for a person. The model still gets all of it."""
        self._keep(self.process.take_output())
        return self._tail

    async def stop(self, by: Literal["agent", "user"]) -> None:
        """Ends it, and whatever it left running."""
        if self.process.exit_code is None:
            self.stopped_by = by
        await self.process.kill()
        await asyncio.wait([self.finished])

    async def _finish(self, timeout_s: float | None) -> None:
        done = await self.process.finish(timeout_s)
        self._timed_out = done.timed_out
        self._keep(done.stdout)

    def _keep(self, printed: str) -> None:
        self._unread.feed(printed.encode())
        self._tail = (self._tail + printed)[-_TAIL_CHARACTERS:]


class BackgroundCommands(dict[str, BackgroundCommand]):
    """Holds one agent's commands by their ids, so that no other agent can see or end them."""

    @property
    def running(self) -> list[BackgroundCommand]:
        return [command for command in self.values() if command.running]

    def add(self, text: str, process: Process, timeout_s: float | None) -> BackgroundCommand:
        id = f"bash_{len(self) + 1}"
        command = self[id] = BackgroundCommand(id, text, process, timeout_s)
        command.finished.add_done_callback(lambda _: self.ended(command))
        return command

    def find(self, id: str) -> BackgroundCommand:
        if id not in self:
            known = ", ".join(self) or "none"
            raise ToolError(f"there is no background command {id!r}. Yours are: {known}.")
        return self[id]

    def ended(self, command: BackgroundCommand) -> None:
        """Lets a subclass act when a command ends. It is called once for each."""

    def end_seen(self, command: BackgroundCommand) -> None:
        """Is called when a tool's result tells the model that a command has ended."""

    async def aclose(self) -> None:
        await asyncio.gather(*(command.stop("agent") for command in self.values()))
